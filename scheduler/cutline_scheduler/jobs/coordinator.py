"""Runs jobs on the cluster. Call it on the event loop; only `capacity` may be read from other threads."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import pyarrow as pa

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.rpc.auth import Access
from cutline_common.rpc.shuffle_client import ShuffleClient
from cutline_scheduler.jobs.machine import events
from cutline_scheduler.jobs.machine.commands import Log
from cutline_scheduler.jobs.machine.lifecycle import result_gone
from cutline_scheduler.jobs.machine.records import JobRecord
from cutline_scheduler.jobs.requests import ExecutorStatus, JobRequest, JobState, JobStatus, ResultBatch, ResultPart
from cutline_scheduler.jobs.runtime import delivery
from cutline_scheduler.jobs.runtime.driver import Driver
from cutline_scheduler.jobs.runtime.history import History
from cutline_scheduler.jobs.runtime.live_job import LiveJob, report_of
from cutline_scheduler.jobs.runtime.runner import JobRunner
from cutline_scheduler.options import SchedulerOptions
from cutline_scheduler.plans import Capacity
from cutline_scheduler.state_store import StateStore

KEPT_SQL_CHARACTERS = 10_000
LOGGED_SQL_CHARACTERS = 200


class Coordinator:
    def __init__(self, options: SchedulerOptions, state: StateStore, access: Access) -> None:
        self.options = options
        self.driver = Driver(options, lambda command: self.runner.carry_out(command))
        self._history = History(state, options.history_jobs)
        self._client = ShuffleClient(access, 2 * options.executor_timeout)
        self.runner: JobRunner = JobRunner(self.driver, self._history, self._client)
        self._live = self.runner.jobs
        self._lifecycles = self.driver.machine.jobs
        self._draining = False

    @property
    def capacity(self) -> Capacity:
        return self.driver.machine.pool.capacity

    @property
    def totals(self) -> Counter[str]:
        """Since the start: job_succeeded, task_finished, task_failed, executor_lost, rows_in and so on."""
        return self.driver.totals

    async def submit(self, request: JobRequest, session: str = "", owner: str = "") -> str:
        """Start a job, and return its id once a restart would remember it."""
        if self._draining:
            raise QueryError("The scheduler is shutting down", ErrorKind.TRANSIENT)
        if len(self.driver.machine.tasks.active) >= self.options.max_jobs:
            problem = f"The queue is full: {self.options.max_jobs} jobs are unfinished (--max-jobs). Try again later"
            raise QueryError(problem, ErrorKind.RESOURCE)
        job = _new_job(request.sql, owner)
        record = JobRecord(job.status(), saved_request=request.saved_request)
        self._admit(job, events.Submitted(record, job.assign(request), session))
        self.driver.log(Log("info", "job_submitted", {"job_id": job.id, "sql": request.sql[:LOGGED_SQL_CHARACTERS]}))
        assert job.recording
        try:
            await asyncio.shield(job.recording)
        except BaseException:  # Nobody will learn the id.
            self.release(job.id)
            raise
        return job.id

    def answer(self, sql: str, table: pa.Table, owner: str = "") -> str:
        """Make a finished job of rows that the scheduler worked out by itself."""
        job = _new_job(sql, owner)
        job.hold(table)
        self._admit(job, events.Answered(JobRecord(job.status())))
        return job.id

    def resume(self, replan: Callable[[bytes], JobRequest], receipts: Mapping[str, pa.Table]) -> None:
        """Take up what the last scheduler left unfinished. `replan` is given a saved request, off the loop.

        `receipts` has the results of writes that had committed, by job.
        """
        self.runner.replan = replan
        for record in self._history.unfinished():
            job = LiveJob(record.status)
            if job.id in receipts:
                job.hold(receipts[job.id])
            self._admit(job, events.Recovered(record, job.id in receipts))

    @asynccontextmanager
    async def attending(self, job_id: str) -> AsyncIterator[None]:
        """For as long as a client's call waits for the job."""
        self.driver.tell(events.ClientAttached(job_id))
        try:
            yield
        finally:
            self.driver.tell(events.ClientDetached(job_id))

    async def rejoin(self, job_id: str, session: str) -> None:
        """Run a job again if it was cancelled because this session's client was away. Nothing of it had committed."""
        if (lifecycle := self._lifecycles.get(job_id)) and lifecycle.abandoned and lifecycle.session == session:
            await self._live[job_id].until(lambda: self._lifecycles.get(job_id) is not lifecycle)  # It is cleaning up.
        self.driver.tell(events.Rejoined(job_id, session))

    async def watch(self, job_id: str) -> AsyncIterator[JobStatus | ResultPart]:
        """Progress, and the result's parts in order as they appear. The last item is the status at the end.

        The parts start again at 0 when their result version changes. A result that is gone is an error.
        """
        if job_id not in self._live and (status := self.status(job_id)).error:
            yield status
            return
        async for item in delivery.watch(self._with_result(job_id), partial(self._ask, job_id)):
            yield item

    async def wait(self, job_id: str) -> JobStatus:
        """Wait for the job to succeed, or raise its error."""
        if job := self._live.get(job_id):
            await job.until(lambda: job.state is not JobState.RUNNING)
        status = job.status() if job else self.status(job_id)
        _raise_failure(status)
        return status

    async def schema(self, job_id: str) -> pa.Schema:
        """The result's. That of a write is known only when it has committed."""
        job = self._with_result(job_id)
        self._ask(job_id)
        await job.until(lambda: job.schema is not None or (job.closed and job.state is not JobState.RUNNING))
        if job.schema is None and job.closed:
            raise delivery.copy_of(job.closed)
        return job.schema

    def read(
        self, job_id: str, part: int = 0, skip: int = 0, result_version: str | None = None
    ) -> AsyncIterator[ResultBatch]:
        """Stream the result from row `skip` of `part`, rebuilding whatever is lost.

        `result_version` is that of the rows already read, if any were. It is an error if the result now has another.
        """
        if part < 0 or skip < 0:
            raise QueryError("A position in a result cannot be negative")
        ask = partial(self._ask, job_id)
        return delivery.read(self._with_result(job_id), ask, self._client, part, skip, result_version)

    def keep(self, job_id: str) -> None:
        """Put off the result's expiry."""
        self.driver.tell(events.ResultAsked(job_id, wanted=False))

    def release(self, job_id: str) -> None:
        """Delete the result. A job that still runs is cancelled."""
        self.driver.tell(events.Released(job_id))

    def cancel(self, job_id: str) -> bool:
        """Returns whether the job was stopped: one that has ended, or is committing, is left as it is."""
        if not (lifecycle := self._lifecycles.get(job_id)):
            self.status(job_id)
        stopped = lifecycle is not None and lifecycle.cancellable
        self.driver.tell(events.CancelRequested(job_id))
        return stopped

    async def cancel_durably(self, job_id: str) -> bool:
        """As `cancel`, but a write that it says was stopped stays so after a restart."""
        stopped, job = self.cancel(job_id), self._live.get(job_id)
        if stopped and job and job.recording and job.state is JobState.RUNNING:
            await asyncio.wait([job.recording])
        return stopped

    def status(self, job_id: str) -> JobStatus:
        if job := self._live.get(job_id):
            return job.status()
        if status := self._history.ended.get(job_id):
            return status
        raise QueryError(f"There is no job {job_id[:100]!r}. It may have left the history")

    async def report(self, job_id: str) -> dict[str, Any]:
        if (job := self._live.get(job_id)) and job.execution:
            return await job.report()
        status = self.status(job_id)
        return await self._history.report(job_id) or report_of(status, [])

    def rejects(self, job_id: str) -> list[bytes]:
        """An IPC stream for each task that set rows aside. Ask before the release."""
        job = self._live.get(job_id)
        return [data for _, data in sorted(job.execution.rejects.items())] if job and job.execution else []

    def jobs(self) -> list[JobStatus]:
        """Newest first."""
        known = self._history.ended | {id: job.status() for id, job in self._live.items()}
        return sorted(known.values(), key=lambda status: -status.submitted_at)

    def executors(self) -> list[ExecutorStatus]:
        epoch = time.time() - time.monotonic()
        return [
            ExecutorStatus(
                name=each.name,
                address=each.address,
                slots=each.slots,
                memory=each.memory,
                running=min(len(each.attempts), each.slots),
                tasks_finished=each.finished,
                resident_bytes=each.resident_bytes,
                draining=each.draining_since is not None,
                problems=each.problems,
                joined_at=epoch + each.joined,
            )
            for each in self.driver.machine.pool.executors.values()
        ]

    async def drain(self) -> None:
        """Refuse new jobs, and give the running ones a while to finish and be delivered."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self.options.drain_seconds):
                for job in list(self._live.values()):
                    if job.state is JobState.RUNNING and self.driver.machine.pool.open:
                        await job.until(partial(getattr, job, "closed"))

    async def close(self) -> None:
        """What is still unfinished stays so in the state folder, for the next scheduler."""
        self._draining = True
        self.driver.tell(events.ShuttingDown())
        for job, lifecycle in [(self._live[id], each) for id, each in self._lifecycles.items()]:
            await job.until(lambda lifecycle=lifecycle: not lifecycle.delays_shutdown)  # type: ignore[misc]
        self.runner.close()
        self.driver.close()
        self._client.close()
        self._history.close()

    def _admit(self, job: LiveJob, event: events.Submitted | events.Answered | events.Recovered) -> None:
        self._live[job.id] = job
        self.driver.tell(event)

    def _ask(self, job_id: str) -> None:
        self.driver.tell(events.ResultAsked(job_id, wanted=True))

    def _with_result(self, job_id: str) -> LiveJob:
        if job := self._live.get(job_id):
            return job
        _raise_failure(status := self.status(job_id))
        raise result_gone(job_id, committed=status.committed)


def _new_job(sql: str, owner: str) -> LiveJob:
    id = secrets.token_hex(6)
    return LiveJob(JobStatus(id, sql[:KEPT_SQL_CHARACTERS], JobState.RUNNING, time.time(), owner=owner))


def _raise_failure(status: JobStatus) -> None:
    if status.error is not None:
        raise QueryError(status.error, status.error_kind or ErrorKind.INTERNAL)
