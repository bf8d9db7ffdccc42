// What a stage does: its operators with their rows and time if its tasks were profiled, and otherwise its plan.

import { html, meter, table } from "./elements.js";
import { count, duration, exact, plural, sum } from "./formats.js";

export function operators(stage) {
  if (!stage.operators.length) {
    return [
      stage.plan.length > 0 && html("pre", { class: "outline" }, stage.plan.join("\n")),
      stage.plan.length > 1 && html("p", { class: "sampled" }, "No task was profiled. EXPLAIN ANALYZE profiles them."),
    ];
  }
  const seconds = sum(stage.operators, (each) => each.seconds);
  const rows = (each) => html("span", { title: exact(each.rows) }, count(each.rows));
  const columns = [
    ["Operator", (each) => html("span", { title: each.operator }, "  ".repeat(each.depth), each.operator), "wide"],
    ["", (each) => each.multiplies && html("b", { class: "multiplies" }, `×${exact(each.multiplies)}`), "number"],
    ["Rows out", rows, "number"],
    ["Time", (each) => meter(each.seconds, seconds, duration(each.seconds))],
  ];
  const sampled = `These are the figures of ${stage.tasks_profiled} of ${plural(stage.tasks.length, "task")}.`;
  return [
    table("operators", columns, stage.operators),
    stage.tasks_profiled < stage.tasks.length &&
      html("p", { class: "sampled" }, `${sampled} EXPLAIN ANALYZE measures them all.`),
  ];
}
