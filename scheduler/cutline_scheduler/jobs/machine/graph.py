"""A job's stages and tasks, and their attempts on executors: which have an output, are needed, or can run."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import structs

from cutline_common.config.settings import Settings
from cutline_common.plan.reports import TaskProgress, Written
from cutline_common.plan.stages import ReadMode, Shuffle
from cutline_common.plan.tasks import ProducerPartition, TaskId, TaskSpec
from cutline_scheduler.jobs.requests import FailedTask
from cutline_scheduler.plans import PlannedStage, Step


@dataclass(eq=False, slots=True)
class Attempt:
    id: TaskId
    task: TaskState
    executor: ExecutorState
    version: int  # Of the context that it was given.
    launched: float
    started: float | None = None  # None while it is queued behind the executor's slots.
    progress: TaskProgress | None = None
    logged_seconds: float = 0.0  # How long it had run when its progress was last logged.

    @property
    def live(self) -> bool:
        return self in self.task.attempts

    def failure(self, error: str) -> FailedTask:
        id = self.id
        return FailedTask(id.stage, id.task, self.task.stage.task_count, id.attempt, self.executor.name, error)

    def retire(self) -> None:
        """From now on nothing that this attempt reports counts. It holds its slot until it does report."""
        self.task.attempts.remove(self)
        del self.task.stage.job.attempts[self]
        self.task.requeue()


@dataclass(eq=False)
class ExecutorState:
    id: int
    name: str
    address: str
    slots: int
    memory: int
    problems: tuple[str, ...]
    joined: float
    heard: float
    resident_bytes: int = 0
    finished: int = 0
    draining_since: float | None = None
    attempts: dict[TaskId, Attempt] = field(default_factory=dict)  # In the order in which it runs them.


@dataclass(frozen=True, slots=True)
class Output:
    id: TaskId
    executor: ExecutorState
    rows: int
    bytes_out: int
    inline: bytes | None


@dataclass(eq=False, slots=True)
class TaskState:
    stage: StageState
    index: int
    part: TaskSpec
    output: Output | None = None
    # Of the last output that a consumer or a client may have read. It outlives the output.
    fingerprint: int | None = None
    rows: int = 0  # Of the last accepted attempt. It too outlives the output.
    attempts: list[Attempt] = field(default_factory=list)  # Those whose output would be accepted.
    launched: int = 0
    failures: int = 0
    losses: int = 0
    crashes: int = 0
    avoid: frozenset[int] = frozenset()  # Executors on which it has gone wrong.
    not_before: float = 0.0
    speculated: bool = False

    def __str__(self) -> str:
        return f"Task {self.index + 1} of stage {self.stage.id}"

    def set_output(self, output: Output | None) -> None:
        self.stage.missing += (output is None) - (self.output is None)
        self.stage.held_bytes += (output.bytes_out if output else 0) - (self.output.bytes_out if self.output else 0)
        self.output = output
        if not output and self.index < self.stage.prefix:
            self.stage.prefix = self.stage.prefix_rows = 0
        if output:
            self.stage.rows += output.rows - self.rows
            self.rows = output.rows
        self.requeue()

    def requeue(self) -> None:
        """A task waits exactly when it has neither an output nor an attempt. Retries go first."""
        waiting = self.stage.waiting
        if self.output or self.attempts:
            waiting.pop(self, None)
        elif self not in waiting:
            waiting[self] = None
            waiting.move_to_end(self, last=False)


@dataclass(eq=False)
class StageState:
    job: JobGraph
    id: int
    planned: PlannedStage
    inputs: list[StageState]
    consumers: list[StageState] = field(default_factory=list)
    tasks: list[TaskState] = field(default_factory=list)  # Empty until the stage is sized.
    waiting: OrderedDict[TaskState, None] = field(default_factory=OrderedDict)
    missing: int = 0  # Tasks with no output.
    rows: int = 0  # That its tasks wrote.
    held_bytes: int = 0  # Of the outputs that it has now.
    skipped: list[TaskState] = field(default_factory=list)  # Those after `tasks`, which had enough rows without them.
    least_tasks: int = 1  # Its readers may have been sized for so many.
    prefix: int = 0  # So many of its first tasks are known to have an output.
    prefix_rows: int = 0
    superseded: bool = False
    dropped: bool = False  # Its files have been deleted once before the end of the job.
    ended: bool = False  # It has been complete at least once.
    needed: bool = False
    touched: bool = False  # A task has been launched since the stage was last void.
    version: int = 0  # Counts the outputs that its inputs have accepted.
    requested: int = -1  # The versions for which a context was last asked, and last made.
    prepared: int = -1
    durations: list[float] = field(default_factory=list)  # Of accepted attempts.
    homes: dict[TaskState, ExecutorState] = field(default_factory=dict)
    local: defaultdict[ExecutorState, list[TaskState]] = field(default_factory=lambda: defaultdict(list))
    warned: bool = False

    @property
    def complete(self) -> bool:
        return bool(self.tasks) and not self.missing

    @property
    def task_count(self) -> int:
        return len(self.tasks) + len(self.skipped)

    def size(self, parts: tuple[TaskSpec, ...]) -> None:
        self.tasks = [TaskState(self, index, part) for index, part in enumerate(parts)]
        self.waiting = OrderedDict.fromkeys(self.tasks)
        self.missing = len(parts)

    def has_enough(self) -> bool:
        """Whether its first `prefix` tasks have all the rows that its readers want."""
        wanted = self.planned.enough_rows
        assert wanted is not None
        while self.prefix_rows < wanted or self.prefix < self.least_tasks:
            if self.prefix == len(self.tasks) or not (output := self.tasks[self.prefix].output):
                return False
            self.prefix += 1
            self.prefix_rows += output.rows
        return True

    def skip_rest(self) -> None:
        """Set aside the tasks after the prefix. None of them may have an attempt."""
        rest = self.tasks[self.prefix :]
        for task in rest:
            task.set_output(None)
            del self.waiting[task]
            self.rows -= task.rows
            task.rows, task.fingerprint = 0, None
        self.missing -= len(rest)
        self.tasks, self.skipped = self.tasks[: self.prefix], rest + self.skipped

    def resume(self) -> None:
        """Take the skipped tasks back."""
        self.tasks += self.skipped
        self.waiting.update(dict.fromkeys(self.skipped))
        self.missing += len(self.skipped)
        self.skipped = []

    def cover_inputs(self) -> None:
        """An input that ended early may have gained tasks since this stage was sized. Its last reader takes them."""
        for each in self.planned.stage.inputs:
            if isinstance(each.source, Shuffle) and each.source.reading is ReadMode.PART:
                source = self.job.stages[each.source.stage]
                if source.planned.enough_rows is not None:
                    last = next(t for t in reversed(self.tasks + self.skipped) if each.name in t.part.partitions)
                    share = last.part.partitions[each.name]
                    assert isinstance(share, ProducerPartition)
                    wider = {each.name: ProducerPartition(share.start, len(source.tasks))}
                    last.part = structs.replace(last.part, partitions=last.part.partitions | wider)

    def outputs(self, start: int = 0, stop: int | None = None) -> list[Output]:
        return [task.output for task in self.tasks[start:stop] if task.output]

    def find_homes(self) -> None:
        """A task that reads whole outputs prefers the executor that holds most of them."""
        self.homes.clear()
        self.local.clear()
        shuffles = {each.name: each.source for each in self.planned.stage.inputs if isinstance(each.source, Shuffle)}
        for task in reversed(self.waiting if shuffles else ()):
            held: Counter[ExecutorState] = Counter()
            for name, shuffle in shuffles.items():
                share = task.part.partitions.get(name)
                if isinstance(share, ProducerPartition) or len(self.tasks) == 1:
                    span = (share.start, share.stop) if isinstance(share, ProducerPartition) else ()
                    for output in self.job.stages[shuffle.stage].outputs(*span):
                        held[output.executor] += output.bytes_out
            if held:
                self.homes[task] = home = max(held, key=held.__getitem__)
                self.local[home].append(task)

    def descendants(self) -> Iterator[StageState]:
        reached = {self}
        for stage in self.job.stages.values():
            if not reached.isdisjoint(stage.inputs):
                reached.add(stage)
                yield stage


@dataclass(eq=False)
class JobGraph:
    id: str
    settings: Settings
    deadline: float
    used: float  # Slot seconds, counted from the fair share at which it arrived.
    stages: dict[int, StageState] = field(default_factory=dict)  # Each after those that it reads.
    result: StageState | None = None  # Known when planning is over.
    awaits: frozenset[int] | None = None  # None before the first step.
    measured: frozenset[int] = frozenset()  # What the planner has been told of.
    planning: bool = False
    runnable: list[StageState] = field(default_factory=list)
    attempts: dict[Attempt, None] = field(default_factory=dict)  # Its tasks' attempts.
    executors: dict[ExecutorState, None] = field(default_factory=dict)  # Those that may hold its files.
    active: bool = True  # It is working towards its result, for the first time or again.
    completed: float | None = None  # When it last had its whole result.
    starved_since: float | None = None
    inline_bytes: int = 0
    result_version: int = 0  # Rises when a part of the result is replaced by other rows.
    failed_task: FailedTask | None = None

    def extend(self, step: Step) -> None:
        for planned in step.stages:
            inputs = [self.stages[stage] for stage in planned_inputs(planned)]
            stage = self.stages[planned.stage.id] = StageState(self, planned.stage.id, planned, inputs)
            for source in inputs:
                source.consumers.append(stage)
                source.superseded |= source.id == planned.supersedes
        self.awaits = step.awaits
        if not step.awaits:
            self.result = next(reversed(self.stages.values()))

    def mark_needed(self) -> None:
        """A lost output is made again only if something that is needed still has to read it."""
        for stage in reversed(self.stages.values()):
            wanted = stage is self.result or (self.result is None and not stage.ended)
            stage.needed = (
                self.active and not stage.complete and (wanted or any(each.needed for each in stage.consumers))
            )


def planned_inputs(planned: PlannedStage) -> list[int]:
    return sorted({each.source.stage for each in planned.stage.inputs if isinstance(each.source, Shuffle)})


def fingerprint(written: Written) -> int:
    """Tells of some outputs that they differ. The runs count, since a hot bucket is striped run by run."""
    return hash((written.rows, written.runs))
