// The usual reasons for a slow job, in words, where the report shows them.

import { html } from "./elements.js";
import { bytes, count, duration, exact, hotKey, percent, plural, sum } from "./formats.js";

const NOTABLE_SHARE = 0.2; // Of the job's time.

export function findings(job) {
  const warnings = [...job.warnings, ...job.stages.flatMap((stage) => [...troubles(stage, job)]), ...idleness(job)];
  const heaviest = job.stages.reduce((a, b) => (b.work > a.work ? b : a));
  const share = job.stages.length > 1 && job.work > 0 && percent(heaviest.work / job.work);
  return html(
    "ul",
    { class: "findings" },
    share && html("li", {}, name(heaviest), ` took ${share} of the task time.`),
    warnings.map((words) => html("li", { class: "warning" }, words)),
  );
}

function name(stage) {
  return html("a", { href: stage.link }, `Stage ${stage.id}`);
}

function* troubles(stage, job) {
  const { tasks } = stage;
  const notable = (seconds) => seconds > NOTABLE_SHARE * job.seconds;
  if (stage.serial_reason && notable(stage.work)) yield [name(stage), ` ran as one task: ${stage.serial_reason}.`];

  if (tasks.length > 1) {
    const slowest = tasks.reduce((a, b) => (b.seconds > a.seconds ? b : a));
    const others = tasks.filter((task) => task !== slowest);
    const seconds = sum(others, (task) => task.seconds) / others.length;
    const rows = sum(others, (task) => task.rows_in) / others.length;
    if (slowest.seconds > 2 * seconds && notable(slowest.seconds - seconds)) {
      const times = `task ${slowest.task + 1} took ${duration(slowest.seconds)} against a mean of ${duration(seconds)}`;
      yield slowest.rows_in > 1.5 * rows
        ? [name(stage), ` is skewed: ${times}, and read ${count(slowest.rows_in)} rows against ${count(rows)}.`]
        : [name(stage), ` had a straggler on ${slowest.executor}: ${times}, on a usual number of rows.`];
    }
  }
  // A key with less than a partition's share of the rows holds nothing up.
  const partitions = stage.sizes.length || (stage.output === "hash" ? stage.task_count : 1);
  const hot = stage.hot_keys.filter((each) => each.share * partitions > 1);
  for (const each of hot) yield [name(stage), ` has a hot key: ${hotKey(each)}.`];
  for (const each of stage.operators.filter((operator) => operator.multiplies)) {
    yield [name(stage), ` multiplies its rows by ${exact(each.multiplies)} in the ${each.operator}.`];
  }
  const spilled = sum(tasks, (task) => task.bytes_spilled);
  if (spilled) yield [name(stage), ` spilled ${bytes(spilled)}. More memory or more partitions may avoid that.`];
  const repeated = tasks.filter((task) => task.attempt > 0).length;
  if (repeated) yield [name(stage), ` needed another attempt at ${plural(repeated, "task")}.`];
}

function* idleness(job) {
  let [reached, busy] = [0, 0];
  for (const task of job.attempts.toSorted((a, b) => a.start - b.start)) {
    busy += Math.max(0, task.start + task.seconds - Math.max(reached, task.start));
    reached = Math.max(reached, task.start + task.seconds);
  }
  const idle = job.seconds - busy;
  // A job that failed has no record of its last attempts.
  if (!job.error && idle > Math.max(0.5, NOTABLE_SHARE * job.seconds)) {
    const causes = "waiting for slots, planning, committing, or doing work that was later lost";
    yield `For ${duration(idle)} none of these tasks ran: the job was ${causes}.`;
  }
}
