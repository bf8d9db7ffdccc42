"""Carries out the commands of jobs' lifecycles, and tells the machine what came of each. It decides nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, assert_never

import structlog

from cutline_common.errors import QueryError
from cutline_common.rpc.shuffle_client import ShuffleClient
from cutline_scheduler.jobs.machine import commands, events
from cutline_scheduler.jobs.machine.records import Phase
from cutline_scheduler.jobs.requests import JobRequest, JobState, JobStatus
from cutline_scheduler.jobs.runtime import delivery
from cutline_scheduler.jobs.runtime.driver import Driver
from cutline_scheduler.jobs.runtime.execution import Execution, as_query_error
from cutline_scheduler.jobs.runtime.feed import finished_line
from cutline_scheduler.jobs.runtime.history import History
from cutline_scheduler.jobs.runtime.live_job import LiveJob

if TYPE_CHECKING:
    from prometheus_client import Histogram

_DURATION_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)

log = structlog.get_logger()


class JobRunner:
    replan: Callable[[bytes], JobRequest]  # Given a saved request, off the loop.

    def __init__(self, driver: Driver, history: History, client: ShuffleClient) -> None:
        self.jobs: dict[str, LiveJob] = {}
        self._driver = driver
        self._history = history
        self._client = client
        self._steps: set[asyncio.Task[None]] = set()
        # A write waits here for its turn, so these must not be the threads that commit.
        self._replanners = ThreadPoolExecutor(8, "replanning")
        self._timers: dict[str, asyncio.TimerHandle] = {}

    @cached_property
    def durations(self) -> "Histogram":
        """Made on first use, so that the scheduler starts without loading the library."""
        from prometheus_client import Histogram

        meaning = "From a job's submission to its end."
        return Histogram("cutline_job_duration_seconds", meaning, buckets=_DURATION_BUCKETS, registry=None)

    def carry_out(self, command: commands.LifecycleCommand) -> None:
        if isinstance(command, commands.Reopen):
            self._history.ended.pop(command.job, None)
            self.jobs.setdefault(command.job, LiveJob(command.status)).reopen()
            return
        job = self.jobs[command.job]
        match command:
            case commands.StartRun(_, run):
                assert job.request
                job.execution = Execution(run, job.request, self._driver, job.notify)
                job.request = None  # Its saved form may be large.
            case commands.RecordStart(_, record):
                job.recording = self._history.begin(record)
                self._begin(job, asyncio.shield(job.recording))
            case commands.RecordPhase(_, phase, error):
                status = job.failure(error) if error else job.status()
                reported = job.execution is not None and status.state is job.state is not JobState.RUNNING
                job.recording = self._begin(job, self._record(job, status, phase, reported, job.recording))
            case commands.Replan(_, saved_request):
                self._begin(job, self._replan(job, saved_request))
            case commands.CollectRows():
                self._begin(job, self._collect(job))
            case commands.CommitWrite():
                self._begin(job, self._commit(job))
            case commands.CleanUpWrite():
                self._begin(job, self._clean_up(job))
            case commands.ReportSuccess(_, committed):
                job.succeed(committed=committed)
                self._count_end(job)
            case commands.ReportFailure(_, error):
                self._fail(job, error)
                job.let_go()
            case commands.CloseResult(_, reason):
                job.close(reason)
                job.let_go()
            case commands.SetTimer(id, at):
                self._cancel_timer(id)
                loop = asyncio.get_running_loop()
                self._timers[id] = loop.call_later(at - time.monotonic(), self._driver.tell, events.TimerFired(id))
            case commands.Forget(id):
                self._cancel_timer(id)
                del self.jobs[id]
                job.execution = None  # They refer to each other, and its sketches should not wait for the collector.
            case _:
                assert_never(command)

    def close(self) -> None:
        for step in self._steps:
            step.cancel()
        for timer in self._timers.values():
            timer.cancel()

    def _begin(self, job: LiveJob, work: Awaitable[Any]) -> asyncio.Task[None]:
        async def step() -> None:
            try:
                answer = await work
            except Exception as error:
                answer = events.StepDone(job.id, as_query_error(error))
            self._driver.tell(answer or events.StepDone(job.id))
            job.notify()

        self._steps.add(task := asyncio.create_task(step()))
        task.add_done_callback(self._steps.remove)
        return task

    async def _record(
        self, job: LiveJob, status: JobStatus, phase: Phase, reported: bool, earlier: asyncio.Future[Any] | None
    ) -> None:
        if earlier and not earlier.done():
            await asyncio.wait([earlier])
        try:
            await self._history.update(status, phase, await job.report() if reported else None)
        except Exception as error:
            log.error("history_not_saved", job_id=job.id, error=str(error))
            raise

    async def _replan(self, job: LiveJob, saved_request: bytes) -> events.Replanned:
        request = await asyncio.get_running_loop().run_in_executor(self._replanners, self.replan, saved_request)
        return events.Replanned(job.id, job.assign(request))

    async def _collect(self, job: LiveJob) -> None:
        job.collected = await delivery.collect(job, self._client)

    async def _commit(self, job: LiveJob) -> None:
        assert job.finisher
        rows, job.collected = job.collected, None
        job.hold(await asyncio.to_thread(job.finisher.commit, rows, job.id))

    async def _clean_up(self, job: LiveJob) -> None:
        assert job.finisher
        try:
            await asyncio.to_thread(job.finisher.abort)
        except Exception as trouble:
            log.warning("clean_up_failed", job_id=job.id, error=str(trouble))

    def _fail(self, job: LiveJob, error: QueryError) -> None:
        counted = job.state is JobState.SUCCEEDED
        job.fail(error)
        if counted:
            self._driver.log(commands.Log("warning", "result_lost", {"job_id": job.id, "error": str(error)}))
        else:
            self._count_end(job)

    def _count_end(self, job: LiveJob) -> None:
        status = job.status()
        self._driver.totals[f"job_{status.state}"] += 1
        self.durations.observe(status.seconds)
        self._driver.log(finished_line(status))

    def _cancel_timer(self, job_id: str) -> None:
        if timer := self._timers.pop(job_id, None):
            timer.cancel()
