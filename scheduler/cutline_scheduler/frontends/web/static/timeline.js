// When and where each task ran, and what the tasks spent their time on.

import { chart, colour, html, label, svg, tip } from "./elements.js";
import { clip, duration, exact, most, percent, sum, ticks } from "./formats.js";

const [WIDTH, LEFT, RIGHT, GAP] = [1140, 110, 24, 6];
const PHASES = 5;

export function timeline(job) {
  if (!job.attempts.length) return html("p", { class: "empty" }, "No task is running or has finished.");
  const end = most([job.seconds, 1e-3, most(job.attempts, (task) => task.start + task.seconds)]);
  const x = (seconds) => LEFT + (seconds / end) * (WIDTH - LEFT - RIGHT);
  const executors = [...Map.groupBy(job.attempts, (task) => task.executor)]
    .sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }))
    .map(([name, tasks]) => [name, lanes(tasks)]);
  const step = Math.max(5, Math.min(24, 480 / sum(executors, ([, own]) => own.length)));
  const links = new Map(job.stages.map((stage) => [stage.id, stage.link]));

  let top = 0;
  const rows = executors.map(([name, own]) => {
    const [y, height] = [top, Math.max(12, own.length * step)];
    top += height + GAP;
    return [
      svg("g", {}, tip(name), label(LEFT - 10, y + height / 2 + 3, clip(name, 16), "end plain")),
      own.map((lane, at) => lane.map((task) => bar(task, x, y + at * step, step - 2, links.get(task.stage)))),
    ];
  });
  const grid = ticks(0, end, 10).map((seconds) => [
    svg("path", { class: "grid", d: `M${x(seconds)} 0V${top}` }),
    label(x(seconds), top + 12, seconds ? duration(seconds) : "0", "middle"),
  ]);
  return chart("timeline", WIDTH, top + 16, grid, rows);
}

// A report does not say which slot ran a task, so tasks that overlap are put in separate lanes. Starts are by the
// scheduler's clock, a little late, so a slight overlap is none.
function lanes(tasks) {
  const found = [];
  for (const task of tasks.toSorted((a, b) => a.start - b.start)) {
    const overlap = (lane) => lane.at(-1).start + lane.at(-1).seconds - task.start;
    const [freest] = found.toSorted((a, b) => overlap(a) - overlap(b));
    if (freest && overlap(freest) <= Math.min(0.1, freest.at(-1).seconds / 4)) freest.push(task);
    else found.push([task]);
  }
  return found;
}

function bar(task, x, y, height, link) {
  const width = Math.max(2, x(task.start + task.seconds) - x(task.start));
  return svg(
    "a",
    { href: link, class: `task ${colour(task.stage)}${task.running ? " unfinished" : ""}`, tabindex: -1 },
    tip(
      `Stage ${task.stage}, task ${task.task + 1}: ${duration(task.seconds)}${task.running ? " so far" : ""}`,
      !task.running && `${exact(task.rows_in)} rows in, ${exact(task.rows_out)} out`,
      task.progress?.share && `${percent(task.progress.share)} done`,
      ...Object.entries(task.phases).map(([name, seconds]) => `${name}: ${duration(seconds)}`),
    ),
    svg("rect", { class: "solid", x: x(task.start), y, width, height, rx: 2 }),
    width > 30 && height > 13 && label(x(task.start) + 5, y + height / 2 + 4, `${task.stage}.${task.task + 1}`, "inside"),
  );
}

export function phases(tasks) {
  const finished = tasks.filter((task) => !task.running);
  const total = sum(finished, (task) => task.seconds);
  if (!total) return null;
  const shares = [...Map.groupBy(finished.flatMap((task) => Object.entries(task.phases)), ([name]) => name)]
    .map(([name, entries]) => [name, sum(entries, ([, seconds]) => seconds) / total])
    .sort((a, b) => b[1] - a[1])
    .slice(0, PHASES);
  shares.push(["other", Math.max(0, 1 - sum(shares, ([, share]) => share))]);
  const pieces = shares.map(([name, share], rank) => {
    const piece = html("i", { class: `shade-${name === "other" ? PHASES : rank}`, title: duration(share * total) });
    piece.style.flexGrow = 1000 * share;
    return piece;
  });
  const entry = ([name, share], rank) =>
    html("span", {}, html("i", { class: `swatch ${pieces[rank].className}` }), `${name} ${percent(share)}`);
  return [html("div", { class: "phases" }, pieces), html("p", { class: "legend" }, shares.map(entry))];
}
