"""A job as its clients see it: its status and its result."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from cutline_common import ipc
from cutline_common.config.settings import MIB
from cutline_common.errors import ErrorKind, QueryError
from cutline_scheduler.jobs.machine.events import JobSpec
from cutline_scheduler.jobs.requests import Finisher, JobRequest, JobState, JobStatus, ResultPart
from cutline_scheduler.jobs.runtime.execution import Execution
from cutline_scheduler.sources.lake import readers


class LiveJob:
    def __init__(self, status: JobStatus) -> None:
        self.id = status.id
        self.request: JobRequest | None = None  # Until it runs.
        self.finisher: Finisher | None = None
        self._plan: object = None
        self.execution: Execution | None = None
        self.schema: pa.Schema | None = None  # Set once the result is the one that clients will be given.
        self.collected: pa.Table | None = None  # What a write is about to commit.
        self.recording: asyncio.Future[Any] | None = None  # The latest write of its record.
        self.closed: QueryError | None = None  # Why there is, or will be, no result to read.
        self._status = status
        self._parts: list[ResultPart] | None = None  # A result that the scheduler holds.
        self._changed = asyncio.Event()

    @property
    def state(self) -> JobState:
        return self._status.state

    @property
    def result_version(self) -> str:
        return self.execution.result_version if self.execution and self._parts is None else f"{self.id}/held"

    @property
    def part_count(self) -> int | None:
        if self._parts is not None:
            return len(self._parts)
        result = self.execution and self.execution.job.result
        return len(result.tasks) if result and result.tasks else None

    def status(self) -> JobStatus:
        if self.state is not JobState.RUNNING:
            return self._status
        status = replace(self._status, seconds=time.time() - self._status.submitted_at)
        if not self.execution:
            return status
        stages = self.execution.stages()
        return replace(
            status,
            stages=len(stages),
            tasks_done=sum(stage.finished for stage in stages),
            tasks_running=sum(stage.running for stage in stages),
            tasks=sum(stage.tasks for stage in stages),
            rows=stages[-1].rows if self.execution.job.result else 0,
            warnings=tuple(self.execution.warnings),
            by_stage=stages,
        )

    def part(self, index: int) -> ResultPart | None:
        if self._parts is not None:
            return self._parts[index] if index < len(self._parts) else None
        return self.execution.part(index) if self.execution and self.schema is not None else None

    def assign(self, request: JobRequest) -> JobSpec:
        self.request, self.finisher = request, request.finisher
        self._plan = request.plan
        if not request.finisher:
            self.schema = request.plan.schema
        return JobSpec(request.settings, request.finisher is not None, request.attended)

    def hold(self, table: pa.Table) -> None:
        """Make these rows the result."""
        step = max(1, len(table) * MIB // max(1, table.nbytes))
        pieces = [table.slice(start, step) for start in range(0, max(1, len(table)), step)]
        self.schema, self._parts = table.schema, []
        for index, piece in enumerate(pieces):
            data = ipc.to_bytes(piece)
            self._parts.append(ResultPart(index, len(pieces), self.result_version, len(piece), len(data), data))

    def reopen(self) -> None:
        self._status = replace(self._status, state=JobState.RUNNING)

    def succeed(self, *, committed: bool) -> None:
        status = self.status()
        rows = status.rows if self._parts is None else sum(part.rows for part in self._parts)
        self._status = replace(status, state=JobState.SUCCEEDED, rows=rows, committed=committed)
        self.notify()

    def failure(self, error: QueryError) -> JobStatus:
        state = JobState.CANCELLED if error.kind is ErrorKind.CANCELLED else JobState.FAILED
        status = replace(self.status(), failed_task=self.execution.job.failed_task if self.execution else None)
        return replace(status, state=state, error=str(error), error_kind=error.kind, tasks_running=0)

    def fail(self, error: QueryError) -> None:
        self._status = self.failure(error)
        self.close(error)

    def close(self, reason: QueryError) -> None:
        self.closed = self.closed or reason
        self.notify()

    def let_go(self) -> None:
        """It will run no more tasks, so the files of the tables that it read may be deleted."""
        if self._plan:
            readers.release(self._plan)
            self._plan = None

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def change(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while True:
            changed = self._changed  # Asking for a part may itself change the job.
            if condition():
                return
            await changed.wait()

    async def report(self) -> dict[str, Any]:
        return report_of(self.status(), await self.execution.describe() if self.execution else [])


def report_of(status: JobStatus, stages: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "job_id": status.id,
        "sql": status.sql,
        "state": status.state.value,
        "submitted_at": status.submitted_at,
        "seconds": status.seconds,
        "rows": status.rows,
        "error": status.error,
        "failed_task": status.failed_task and vars(status.failed_task),
        "warnings": list(status.warnings),
        "stages": stages,
    }
