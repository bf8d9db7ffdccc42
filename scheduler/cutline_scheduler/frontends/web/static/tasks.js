// The task that failed a job, and how far its long tasks have got.

import { card, figures, html, meter, table } from "./elements.js";
import { count, duration, percent, plural } from "./formats.js";

const LISTED_TASKS = 20;

export function taskCards(job) {
  const long = job.attempts.filter((task) => task.running && task.progress);
  return [job.failed_task && failed(job.failed_task, job), long.length > 0 && running(long, job)];
}

function stageLink(id, job) {
  const stage = job.stages.find((each) => each.id === id);
  return stage ? html("a", { href: stage.link }, `${id}: ${stage.title}`) : id;
}

function failed(task, job) {
  const place = figures([
    ["Stage", stageLink(task.stage, job)],
    ["Task", `${task.task + 1} of ${task.task_count}`],
    ["Attempt", task.attempt + 1],
    ["Executor", task.executor],
  ]);
  // The job's error is shown just above.
  const error = task.error !== job.error && html("pre", { class: "error" }, task.error);
  return card("Failed task", "", html("div", { class: "failed-task" }, place, error));
}

function running(tasks, job) {
  const done = ({ share }) => (share === null ? "not known" : meter(share, 1, percent(share)));
  const columns = [
    ["Stage", (task) => stageLink(task.stage, job), "wide"],
    ["Task", (task) => task.task + 1],
    ["Executor", (task) => task.executor],
    ["Done", (task) => done(task.progress)],
    ["Rows in", (task) => count(task.progress.rows_in), "number"],
    ["Rows out", (task) => count(task.progress.rows_out), "number"],
    ["Time", (task) => duration(task.seconds), "number"],
  ];
  const longest = tasks.toSorted((a, b) => b.seconds - a.seconds).slice(0, LISTED_TASKS);
  return card("Running tasks", `${plural(tasks.length, "long task")}, longest first`, table("running-tasks", columns, longest));
}
