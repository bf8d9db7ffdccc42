"""Runs jobs on the cluster. Call it on the event loop; only `capacity` may be read from other threads."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Any

import pyarrow as pa

from cutline_scheduler.plans import Capacity
from cutline_scheduler.submissions import ExecutorStatus, JobRequest, JobStatus, ResultBatch, ResultPart


class Coordinator:
    capacity: Capacity
    totals: Counter[str]

    async def submit(self, request: JobRequest) -> str:
        """Start a job, and return its id once a restart would remember it."""
        raise NotImplementedError

    def answer(self, sql: str, table: pa.Table) -> str:
        """Make a finished job of rows that the scheduler worked out by itself."""
        raise NotImplementedError

    def resume(self, replan: Callable[[bytes], JobRequest]) -> None:
        """Run again what the last scheduler left unfinished. `replan` is given a recipe, off the loop."""
        raise NotImplementedError

    def watch(self, job_id: str) -> AsyncIterator[JobStatus | ResultPart]:
        """Progress, and the result's parts in order as they appear. The last item is the status at the end."""
        raise NotImplementedError

    async def wait(self, job_id: str) -> JobStatus:
        """Wait for the job to succeed, or raise its error."""
        raise NotImplementedError

    async def schema(self, job_id: str) -> pa.Schema:
        """The result's. That of a write is known only when it has committed."""
        raise NotImplementedError

    def read(
        self, job_id: str, part: int = 0, skip: int = 0, edition: str | None = None, stop: int | None = None
    ) -> AsyncIterator[ResultBatch]:
        """Stream the result from row `skip` of `part` up to part `stop`, rebuilding whatever is lost."""
        raise NotImplementedError

    def keep(self, job_id: str) -> None:
        """Put off the result's expiry."""
        raise NotImplementedError

    def release(self, job_id: str) -> None:
        """Delete the result. A job that still runs is cancelled."""
        raise NotImplementedError

    def cancel(self, job_id: str) -> bool:
        """Returns whether the job was still running."""
        raise NotImplementedError

    def status(self, job_id: str) -> JobStatus:
        raise NotImplementedError

    async def report(self, job_id: str) -> dict[str, Any]:
        raise NotImplementedError

    def rejects(self, job_id: str) -> list[bytes]:
        """An IPC stream for each task that set rows aside. Ask before the release."""
        raise NotImplementedError

    def jobs(self) -> list[JobStatus]:
        """Newest first."""
        raise NotImplementedError

    def executors(self) -> list[ExecutorStatus]:
        raise NotImplementedError
