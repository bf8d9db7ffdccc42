// The stages from left to right, each just before the first that reads it.

import { chart, colour, html, label, svg, tip } from "./elements.js";
import { bytes, clip, count, duration, most, plural } from "./formats.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [176, 86, 62, 12, 2];

export function graph(job, chosen) {
  const places = layOut(job.stages);
  const width = most([...places.values()], (place) => place.x) + WIDTH + MARGIN;
  const height = most([...places.values()], (place) => place.y) + HEIGHT + MARGIN;
  const byId = new Map(job.stages.map((stage) => [stage.id, stage]));
  const drawing = chart(
    "graph",
    width,
    height,
    job.stages.map((stage) => stage.inputs.map((id) => edge(byId.get(id), places.get(id), places.get(stage.id)))),
    job.stages.map((stage) => node(stage, places.get(stage.id), job, stage === chosen)),
  );
  Object.assign(drawing.style, { maxWidth: `${width}px`, minWidth: `${0.75 * width}px` });
  return html("div", { class: "scroll" }, drawing);
}

// A stage takes the row of its reader if that is free all the way there, so that edges seldom pass behind a stage.
function layOut(stages) {
  const cells = new Map();
  const taken = new Set();
  const levels = new Map();
  for (const stage of stages) levels.set(stage.id, most(stage.inputs, (id) => levels.get(id) + 1));
  const deepest = most([...levels.values()]);
  for (const stage of stages.toReversed()) {
    const readers = stages.filter((each) => each.inputs.includes(stage.id)).map((each) => cells.get(each.id));
    // One with no reader, such as a sample for the planner, stands as early as it can.
    const depth = readers.length ? most(readers, (cell) => cell.depth + 1) : deepest - levels.get(stage.id);
    const nearest = Math.min(depth, ...readers.map((cell) => cell.depth + 1));
    const way = (row) => Array.from({ length: depth - nearest + 1 }, (_, step) => `${nearest + step} ${row}`);
    let row = readers.at(-1)?.row ?? 0;
    while (way(row).some((cell) => taken.has(cell))) row += 1;
    for (const cell of way(row)) taken.add(cell);
    cells.set(stage.id, { depth, row });
  }
  const place = ({ depth, row }) => ({
    x: MARGIN + (deepest - depth) * (WIDTH + GAP_X),
    y: MARGIN + row * (HEIGHT + GAP_Y),
  });
  return new Map([...cells].map(([id, cell]) => [id, place(cell)]));
}

function edge(source, from, to) {
  const [x, y, endX, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = endX - GAP_X / 2;
  return [
    svg("path", { class: "edge", d: `M${x} ${y}H${endX - GAP_X}C${bend} ${y} ${bend} ${endY} ${endX - 6} ${endY}` }),
    svg("path", { class: "arrow", d: `M${endX} ${endY}l-7 -4v8z` }),
    label(x + 4, y + (endY < y ? 15 : -7), bytes(source.bytes)),
  ];
}

function node(stage, { x, y }, job, isChosen) {
  const done = stage.tasks.length;
  const tasks = done < stage.task_count ? `${done} of ${stage.task_count} tasks` : plural(done, "task");
  const bar = { x: 10, y: HEIGHT - 13, height: 5, rx: 2.5 };
  return svg(
    "a",
    { href: stage.link, class: `stage ${colour(stage.id)}${isChosen ? " chosen" : ""}` },
    tip(stage.heading, ...stage.plan),
    svg(
      "g",
      { transform: `translate(${x} ${y})` },
      svg("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: 7 }),
      label(10, 20, `Stage ${stage.id}`, "strong"),
      label(WIDTH - 10, 20, stage.in_place ? "in place" : stage.output, "end tinted"),
      label(10, 37, clip(stage.title, 25), "plain"),
      label(10, 52, stage.task_count ? `${tasks} · ${count(stage.rows)} rows` : "not started"),
      label(10, 66, `${duration(stage.work)} of task time`),
      svg("rect", { ...bar, class: "track", width: WIDTH - 20 }),
      svg("rect", { ...bar, class: "solid", width: ((WIDTH - 20) * stage.work) / (job.work || 1) }),
    ),
  );
}
