// A job's page: what it is, where its time went, and one of its stages in detail.

import { badge, card, figures, html, stageTitle, table } from "./elements.js";
import { exchange } from "./exchange.js";
import { findings } from "./findings.js";
import { bytes, count, duration, exact, moment, most, plural, sum } from "./formats.js";
import { graph } from "./graph.js";
import { operators } from "./operators.js";
import { taskCards } from "./tasks.js";
import { phases, timeline } from "./timeline.js";

const LISTED_TASKS = 20;

export function jobPage(id, stageId) {
  const element = html("div", { class: "stack" });
  return {
    job: id,
    element,
    path: () => `jobs/${id}`,
    settled: (job) => job.state !== "running",
    draw: (job) => element.replaceChildren(...sections(measured(job), stageId).filter(Boolean)),
  };
}

// Adds what several charts need. A task's `start` counts from the job's submission.
function measured(job) {
  const stages = job.stages.map((stage) => {
    const running = job.running
      .filter((task) => task.stage === stage.id && job.state === "running")
      .map((task) => ({ ...task, running: true, seconds: job.now - task.started_at, phases: {} }));
    const attempts = [...stage.tasks, ...running].map((task) => ({
      ...task,
      stage: stage.id,
      start: Math.max(0, task.started_at - job.submitted_at),
    }));
    return {
      ...stage,
      attempts,
      work: sum(attempts, (task) => task.seconds),
      link: `#/jobs/${job.job_id}/${stage.id}`,
      heading: `Stage ${stage.id} → ${stage.destination}`,
      plan: stage.outline.split("\n").slice(1).map((line) => line.slice(2)),
    };
  });
  return { ...job, stages, attempts: stages.flatMap((stage) => stage.attempts), work: sum(stages, (s) => s.work) };
}

function sections(job, stageId) {
  if (!job.stages.length) return [summary(job), html("p", { class: "empty" }, "This job ran no stage.")];
  const longest = most(job.stages, (stage) => stage.work);
  const chosen = job.stages.find((stage) => stage.id === stageId) ?? job.stages.find((s) => s.work === longest);
  const exchanges = job.stages.filter((stage) => stage.output === "range" || stage.output === "hash");
  return [
    summary(job),
    ...taskCards(job),
    html(
      "div",
      { class: job.stages.length > 3 ? "stack" : "pair" },
      card("Stages", "choose one for its operators and tasks", graph(job, chosen)),
      card("Where the time went", "", phases(job.attempts), findings(job)),
    ),
    card("Timeline", "a bar for each task, coloured by stage", timeline(job)),
    exchanges.length > 0 && html("div", { class: "pair" }, exchanges.map((stage) => exchange(stage, job))),
    details(chosen),
  ];
}

function summary(job) {
  const tasks = job.stages.flatMap((stage) => stage.tasks);
  const shuffled = sum(job.stages, (stage) => (stage.output === "result" ? 0 : stage.bytes));
  return html(
    "section",
    { class: "card" },
    figures([
      ["State", badge(job.state)],
      ["Time", duration(job.seconds)],
      ["Task time", duration(job.work)],
      ["Tasks", exact(tasks.length)],
      ["Rows", exact(job.rows)],
      ["Shuffled", bytes(shuffled)],
      ["Spilled", bytes(sum(tasks, (task) => task.bytes_spilled))],
      ["Submitted", moment(job.submitted_at)],
    ]),
    html("pre", { class: "sql" }, job.sql.trim()),
    job.error && html("pre", { class: "error" }, job.error),
  );
}

function details(stage) {
  const slowest = stage.tasks.toSorted((a, b) => b.seconds - a.seconds).slice(0, LISTED_TASKS);
  const steps = (task) =>
    Object.entries(task.phases)
      .sort((a, b) => b[1] - a[1])
      .slice(0, 3)
      .map(([name, seconds]) => `${name} ${duration(seconds)}`);
  const columns = [
    ["Task", (task) => `${task.task + 1}${task.attempt ? ` (attempt ${task.attempt + 1})` : ""}`],
    ["Executor", (task) => task.executor],
    ["Time", (task) => duration(task.seconds), "number"],
    ["Rows in", (task) => count(task.rows_in), "number"],
    ["Borrowed", (task) => count(task.rows_borrowed), "number"],
    ["Rows out", (task) => count(task.rows_out), "number"],
    ["Bytes out", (task) => bytes(task.bytes_out), "number"],
    ["Spilled", (task) => bytes(task.bytes_spilled), "number"],
    ["Longest phases", (task) => steps(task).join(" · "), "wide"],
  ];
  const which = slowest.length < stage.tasks.length ? `the ${slowest.length} slowest` : "slowest first";
  return card(
    stageTitle(stage),
    `${plural(stage.tasks.length, "task")}, ${which}`,
    operators(stage),
    table("tasks", columns, slowest, "No task of this stage has finished."),
  );
}
