"""What the machine is told.

An event for the task scheduler may be late, repeated, or about a run or executor that is gone. It names a job by its
run. An event for a lifecycle comes once, and names the job by its id.
"""

from dataclasses import dataclass

from cutline_common.config.settings import Settings
from cutline_common.errors import QueryError
from cutline_common.plan.reports import TaskProgress, TaskReport
from cutline_common.plan.tasks import TaskId, TaskSpec
from cutline_scheduler.jobs.machine.records import JobRecord
from cutline_scheduler.plans import Step


@dataclass(frozen=True)
class Tick:
    """Time has passed."""


@dataclass(frozen=True)
class Joined:
    executor: int  # Never reused: an executor that registers again is a new one.
    name: str
    address: str
    slots: int
    memory: int
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Heard:
    executor: int
    resident_bytes: int = 0
    progress: tuple[tuple[TaskId, TaskProgress], ...] = ()


@dataclass(frozen=True)
class ProblemsChanged:
    executor: int
    problems: tuple[str, ...]


@dataclass(frozen=True)
class Draining:
    executor: int


@dataclass(frozen=True)
class Left:
    executor: int


@dataclass(frozen=True)
class RunStarted:
    job: str
    settings: Settings


@dataclass(frozen=True)
class Planned:
    """The answer to Advance."""

    job: str
    step: Step


@dataclass(frozen=True)
class Prepared:
    """The answer to Prepare."""

    job: str
    stage: int
    version: int
    parts: tuple[TaskSpec, ...]


@dataclass(frozen=True)
class Stopped:
    """The run is no longer needed, or has failed outside any task."""

    job: str
    error: QueryError


@dataclass(frozen=True)
class ResultWanted:
    """A client is asking, so make again whatever part of the result was lost."""

    job: str


@dataclass(frozen=True)
class ResultUnreadable:
    id: TaskId
    message: str


@dataclass(frozen=True)
class TaskFinished:
    executor: int
    id: TaskId
    report: TaskReport


@dataclass(frozen=True)
class TaskFailed:
    executor: int
    id: TaskId
    error: QueryError


@dataclass(frozen=True)
class TaskReturned:
    """It was recalled before it started."""

    executor: int
    id: TaskId


@dataclass(frozen=True)
class JobSpec:
    """What the machine needs to know of a request."""

    settings: Settings
    writes: bool = False
    attended: bool = False  # It runs only while a client waits for it.


@dataclass(frozen=True)
class Submitted:
    record: JobRecord
    spec: JobSpec
    session: str = ""


@dataclass(frozen=True)
class Answered:
    """The scheduler worked out the job's rows by itself."""

    record: JobRecord


@dataclass(frozen=True)
class Recovered:
    """The last scheduler left the job unfinished."""

    record: JobRecord
    committed: bool  # It is a write, and left a receipt.


@dataclass(frozen=True)
class Replanned:
    """The answer to a Replan that succeeded."""

    job: str
    spec: JobSpec


@dataclass(frozen=True)
class StepDone:
    """The answer to RecordStart, RecordPhase, CollectRows, CommitWrite, CleanUpWrite, or a Replan that failed."""

    job: str
    error: QueryError | None = None


@dataclass(frozen=True)
class CancelRequested:
    job: str


@dataclass(frozen=True)
class Released:
    """Nobody will read the result."""

    job: str


@dataclass(frozen=True)
class ResultAsked:
    job: str
    wanted: bool  # Its rows are wanted now. Otherwise it is only to be kept.


@dataclass(frozen=True)
class ClientAttached:
    """A client's call has begun to wait for the job."""

    job: str


@dataclass(frozen=True)
class ClientDetached:
    job: str


@dataclass(frozen=True)
class Rejoined:
    """This session's client has come back for the job."""

    job: str
    session: str


@dataclass(frozen=True)
class TimerFired:
    """The answer to SetTimer. It may come early."""

    job: str


@dataclass(frozen=True)
class ShuttingDown:
    """No commit may begin any more."""


ExecutorEvent = Heard | ProblemsChanged | Draining | Left | TaskFinished | TaskFailed | TaskReturned
RunEvent = Planned | Prepared | Stopped | ResultWanted
TaskSchedulerEvent = Tick | Joined | RunStarted | ResultUnreadable | ExecutorEvent | RunEvent
ClientEvent = CancelRequested | Released | ResultAsked | ClientAttached | ClientDetached | Rejoined
LifecycleEvent = Replanned | StepDone | TimerFired | ClientEvent
Event = TaskSchedulerEvent | Submitted | Answered | Recovered | LifecycleEvent | ShuttingDown
