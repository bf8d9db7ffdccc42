"""What the front ends give the coordinator, and what they hear back."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

import pyarrow as pa

from cutline_common.config.settings import Settings
from cutline_common.errors import ErrorKind
from cutline_common.plan.tasks import TaskId
from cutline_scheduler.plans import Plan


class Finisher(Protocol):
    """The end of a write. Both methods run off the loop, once the job's tasks have stopped."""

    def commit(self, result: pa.Table, job: str) -> pa.Table:
        """Make the job's work visible. What this returns becomes the job's result."""

    def abort(self) -> None:
        """Remove what the job left. Also called if `commit` raised."""


@dataclass(frozen=True)
class JobRequest:
    sql: str
    settings: Settings
    plan: Plan
    saved_request: bytes = b""  # Enough to make this request again. Without it, a restart fails the job.
    finisher: Finisher | None = None
    attended: bool = False  # It runs only while a client waits for it.


class JobState(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class StageStatus:
    id: int
    tasks: int
    running: int
    finished: int
    rows: int
    # Of its running tasks: the sum of the shares that they have done, and the rows that they have read and made.
    running_done: float = 0.0
    running_rows_in: int = 0
    running_rows_out: int = 0


@dataclass(frozen=True)
class FailedTask:
    """The attempt whose failure ended a job."""

    stage: int
    task: int
    task_count: int
    attempt: int
    executor: str
    error: str


@dataclass(frozen=True)
class JobStatus:
    id: str
    sql: str  # Its beginning, if it is long.
    state: JobState
    submitted_at: float  # Seconds since the epoch.
    seconds: float = 0.0
    stages: int = 0  # The totals grow as the job is planned.
    tasks_done: int = 0
    tasks_running: int = 0
    tasks: int = 0
    rows: int = 0  # Of the result.
    warnings: tuple[str, ...] = ()
    error: str | None = None
    error_kind: ErrorKind | None = None
    by_stage: tuple[StageStatus, ...] = ()  # While it runs.
    committed: bool = False  # A write that took effect.
    failed_task: FailedTask | None = None
    owner: str = ""  # The connection that submitted it, if that had the read-only token.


@dataclass(frozen=True)
class ResultPart:
    """Part `index` of `count`. Its columns have the planner's names, and the types of the job's schema.

    Rows of different result versions must not be mixed: the version changes when a lost result is rebuilt differently.
    """

    index: int
    count: int
    result_version: str
    rows: int
    bytes_out: int
    inline: bytes | None  # The rows as an IPC stream. Otherwise they are the output of `task`, at `address`.
    address: str = ""
    task: TaskId | None = None
    shared_memory: bool = False


@dataclass(frozen=True)
class ResultBatch:
    part: int
    result_version: str
    batch: pa.RecordBatch  # With the job's schema.


@dataclass(frozen=True)
class ExecutorStatus:
    name: str
    address: str
    slots: int
    memory: int
    running: int
    tasks_finished: int
    resident_bytes: int
    draining: bool
    problems: tuple[str, ...]
    joined_at: float
