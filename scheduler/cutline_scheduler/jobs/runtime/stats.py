"""What a job's tasks reported, and what follows from it: statistics, task specs, contexts, log lines and the report."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cutline_common.config.settings import Settings
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.keys.rows import decode_rows, plain
from cutline_common.plan.reports import INLINE_TASKS, Run, Written
from cutline_common.plan.stages import Hashed, Plain, ReadMode, Shuffle
from cutline_common.plan.tasks import Source, StageContext, TaskSpec
from cutline_common.proto import cluster_pb2 as pb
from cutline_common.rpc.wire import encode_context
from cutline_scheduler.exchange import Exchange, JobCuts, SketchSummary, merge_tasks, size_stage
from cutline_scheduler.jobs.machine.commands import Accept, Log, Prepare
from cutline_scheduler.jobs.machine.graph import planned_inputs
from cutline_scheduler.jobs.runtime.profiles import StageProfile, profile_every
from cutline_scheduler.plans import Capacity, PlannedStage, StageStats, Step

# Work on the reports of this many tasks takes about as long as handing it to a thread and back.
LIGHT_TASKS = 16
# A task's log line lists no more of its runs, so that a task costs the scheduler the same however much it wrote.
LOGGED_RUNS = 8


@dataclass(frozen=True)
class Preparation:
    parts: tuple[TaskSpec, ...]
    context: pb.StageContext
    lines: list[Log]


@dataclass
class _StageRecord:
    planned: PlannedStage
    exchange: Exchange
    specs: tuple[TaskSpec, ...] = ()
    tasks: dict[int, dict[str, Any]] = field(default_factory=dict)  # Of the accepted attempts.
    readers: list[tuple[ReadMode, "_StageRecord"]] = field(default_factory=list)
    inline: dict[tuple[int, int], bytes] = field(default_factory=dict)  # By task and attempt.
    written: dict[int, Written] = field(default_factory=dict)  # By task, if the stage may end early.
    profile: StageProfile = field(default_factory=StageProfile)
    skipped: int = 0
    logged: bool = False

    @property
    def task_count(self) -> int:
        return len(self.specs) - self.skipped

    def source(self, span: tuple[int, int], task: int, attempt: int, address: str) -> Source:
        return Source(attempt, address, *span, self.inline.get((task, attempt)), self.exchange.blocks.get(task, ()))

    @property
    def output(self) -> str:
        match self.planned.stage.output:
            case Plain(purpose):
                return purpose
            case Hashed() if {reading for reading, _ in self.readers} == {ReadMode.WHOLE}:
                return "broadcast" if any(len(reader.specs) > 1 for _, reader in self.readers) else "gather"
            case Hashed():
                return "hash"
        return "range"

    def summary(self) -> dict[str, Any]:
        tasks, in_place = self.tasks.values(), self.planned.stage.in_place is not None
        return {
            "output": self.output,
            "in_place": in_place,
            "rows": 0 if in_place else self.exchange.rows,
            "bytes": sum(task["bytes_out"] for task in tasks),
            "cuts": self.exchange.cuts,
            "sizes": self.exchange.sizes,
            "tasks_skipped": self.skipped,
            "serial_reason": self.planned.serial_reason,
        }


class JobStats:
    """One thread at a time may call, except for `is_light`."""

    def __init__(self, job: str, settings: Settings) -> None:
        self.measures: dict[int, StageStats] = {}
        self._job = job
        self._settings = settings
        self._entries: dict[int, _StageRecord] = {}
        self._cuts = JobCuts()
        self._epoch = time.time() - time.monotonic()

    def is_light(self, sources: Iterable[int], stage: int | None = None) -> bool:
        """Whether measuring these stages, or preparing `stage` from them, is quick enough for the event loop."""
        entries = [self._entries.get(id) for id in sources]
        tasks = self._settings.partitions + sum(len(entry.specs) for entry in entries if entry)
        if stage is not None and (own := self._entries.get(stage)):
            tasks += own.planned.scan_tasks
        return tasks <= LIGHT_TASKS

    def extend(self, step: Step) -> None:
        for planned in step.stages:
            self._entries[planned.stage.id] = _StageRecord(planned, Exchange(planned.stage))
            for each in planned.stage.inputs:
                if isinstance(each.source, Shuffle):
                    self._entries[each.source.stage].readers.append(
                        (each.source.reading, self._entries[planned.stage.id])
                    )

    def measure(self, ended: frozenset[int], capacity: Capacity) -> Mapping[int, StageStats]:
        for id in ended - self.measures.keys():
            exchange = self._entries[id].exchange
            stats = exchange.measure(self._settings, capacity)
            self.measures[id] = replace(stats, merge_tasks=merge_tasks(exchange, self._settings, capacity))
        return dict(self.measures)

    def prepare(self, command: Prepare, capacity: Capacity) -> Preparation:
        entry = self._entries[command.stage]
        exchanges = {id: self._entries[id].exchange for id in command.sources}
        entry.specs = entry.specs or size_stage(entry.planned, exchanges, self._cuts, self._settings, capacity)
        if not entry.specs:
            raise QueryError(f"Stage {command.stage} was sized to no tasks", ErrorKind.INTERNAL)
        sources = {
            id: tuple(
                self._entries[id].source(self._cuts.span(command.stage, exchanges[id], task), task, *place)
                for task, place in enumerate(places)
            )
            for id, places in command.sources.items()
        }
        every = profile_every(entry.planned, len(entry.specs), sum(e.rows for e in exchanges.values()), self._settings)
        context = encode_context(StageContext(entry.planned.stage, self._settings, sources, every))
        return Preparation(entry.specs, context, self._stage_lines(command.sources))

    def accept(self, command: Accept) -> Callable[[], Log]:
        """Returns a maker of the task's log line, which can wait until nothing more urgent is to be done."""
        id, report, written = command.id, command.report, command.report.written
        entry = self._entries[id.stage]
        try:
            sketch = entry.exchange.accept(id.task, written)
        except QueryError as error:
            origin = f"It came from task {id.task + 1} of stage {id.stage}, on {command.executor}"
            raise QueryError(f"{error} {origin}", error.kind) from None
        entry.profile.add(entry.planned, id.task, report.operators)
        if entry.planned.enough_rows is not None:
            entry.written[id.task] = written
        if written.inline is not None and len(entry.specs) <= INLINE_TASKS and entry.output != "result":
            entry.inline[id.task, id.attempt] = written.inline
        task = entry.tasks[id.task] = {
            "task": id.task,
            "executor": command.executor,
            "attempt": id.attempt,
            "rows_in": report.rows_in,
            "rows_out": written.rows,
            "rows_borrowed": report.rows_borrowed,
            "bytes_in": report.bytes_in,
            "bytes_out": written.bytes_out,
            "bytes_spilled": report.bytes_spilled,
            "sketch_bytes": len(written.sketch),
            "started_at": round(self._epoch + command.started, 6),
            "seconds": round(report.seconds, 6),
            "phases": {name: round(seconds, 6) for name, seconds in report.phases.items()},
        }
        return lambda: self._task_line(id.stage, task, written.runs, sketch)

    def truncate(self, stage: int, count: int) -> None:
        entry = self._entries[stage]
        entry.skipped = len(entry.specs) - count
        if max(entry.written) >= count:
            entry.written = {task: written for task, written in entry.written.items() if task < count}
            entry.tasks = {task: entry.tasks[task] for task in entry.written}
            before, entry.exchange = entry.exchange, Exchange(entry.planned.stage)
            entry.exchange.cuts, entry.exchange.sizes = before.cuts, before.sizes
            for task, written in entry.written.items():
                entry.exchange.accept(task, written)

    def finish(self) -> list[Log]:
        for entry in self._entries.values():
            entry.inline.clear()
        return self._stage_lines(id for id, entry in self._entries.items() if entry.tasks)

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "id": id,
                "title": entry.planned.title,
                "inputs": planned_inputs(entry.planned),
                "outline": entry.planned.outline(),
                "destination": entry.planned.destination(),
                "operators": entry.profile.describe(),
                "tasks_profiled": entry.profile.tasks,
                "hot_keys": entry.exchange.hot_keys(),
                **entry.summary(),
                "distribution": entry.exchange.distribution(),
                "nulls": entry.exchange.nulls,
                "nulls_first": entry.exchange.nulls_first,
                "task_count": entry.task_count,
                "tasks": [entry.tasks[task] for task in sorted(entry.tasks)],
            }
            for id, entry in self._entries.items()
        ]

    def _task_line(self, stage: int, task: dict[str, Any], runs: tuple[Run, ...], sketch: SketchSummary | None) -> Log:
        entry = self._entries[stage]
        fields: dict[str, Any] = {
            "job_id": self._job,
            "stage": stage,
            "title": entry.planned.title,
            "output": entry.output,
        }
        fields |= {"task_count": len(entry.specs), **task, "run_count": len(runs)}
        fields |= {"runs": _runs(runs[:LOGGED_RUNS]), "sketch": sketch and vars(sketch)}
        del fields["started_at"], fields["sketch_bytes"]
        return Log("info", "task_finished", fields)

    def _stage_lines(self, stages: Iterable[int]) -> list[Log]:
        """A stage's line waits for its cuts, which are fixed when its first reader is sized."""
        lines = []
        for id in stages:
            if not (entry := self._entries[id]).logged:
                entry.logged = True
                fields: dict[str, Any] = {
                    "job_id": self._job,
                    "stage": id,
                    "title": entry.planned.title,
                    "tasks": entry.task_count,
                }
                fields |= entry.summary()
                lines.append(Log("info", "stage_finished", fields))
        return lines


def _runs(runs: tuple[Run, ...]) -> list[dict[str, Any]]:
    keys = iter(plain(decode_rows([key for run in runs for key in (run.least, run.greatest) if key is not None])))
    return [
        {"rows": run.rows, "nulls": run.nulls, "keys": None if run.least is None else [next(keys), next(keys)]}
        for run in runs
    ]
