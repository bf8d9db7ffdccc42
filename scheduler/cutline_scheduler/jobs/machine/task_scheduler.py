"""Runs jobs' stages on the executors: what to launch, what to retry, and what to make again when it is lost."""

import math
from collections.abc import Iterable

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.tasks import TaskId
from cutline_common.readers.advice import with_column_name
from cutline_scheduler.jobs.machine import events, progress
from cutline_scheduler.jobs.machine.commands import Command, Disconnect, Dismiss, DropFiles, End, Log
from cutline_scheduler.jobs.machine.graph import Attempt, ExecutorState, JobGraph
from cutline_scheduler.jobs.machine.placement import Placement
from cutline_scheduler.jobs.machine.pool import Pool
from cutline_scheduler.options import SchedulerOptions

# How long a draining executor stays for a finished result. After that the result is rebuilt if it is asked for.
DELIVERY_SECONDS = 3.0
# After a pause of its own, the scheduler has read all that came meanwhile within this time.
CATCH_UP_SECONDS = 2.0


class TaskScheduler:
    def __init__(self, options: SchedulerOptions) -> None:
        self.pool = Pool()
        self.jobs: dict[str, JobGraph] = {}
        self.active: dict[str, JobGraph] = {}
        self._options = options
        self._placement = Placement(self.pool, options)
        self._fair_share = 0.0  # The slot seconds due to a job that had been here from the start.
        self._now = 0.0
        self._last_tick = math.inf
        self._caught_up_at = -math.inf
        self._commands: list[Command] = []

    def handle(self, event: events.TaskSchedulerEvent, now: float) -> list[Command]:
        self._now, self._commands = now, []
        match event:
            case events.Tick():
                self._tick()
            case events.Joined():
                self._join(event)
            case events.RunStarted(id, settings):
                deadline = now + (settings.timeout_seconds or math.inf)
                self.jobs[id] = JobGraph(id, settings, deadline, self._fair_share)
                self._commands += self._placement.make_way()
                self._review(self.jobs[id])
            case events.ResultUnreadable(id, message):
                self._lose_result(id, message)
            case events.Planned() | events.Prepared() | events.Stopped() | events.ResultWanted():
                if job := self.jobs.get(event.job):
                    self._on_job(job, event)
            case _:
                if executor := self.pool.executors.get(event.executor):
                    executor.heard = now
                    self._on_executor(executor, event)
        return self._commands

    def dispatch(self, now: float) -> list[Command]:
        """Apart from `handle`, so that a stage which can be prepared at once competes for the slot just freed."""
        return list(self._placement.dispatch(self.active.values(), now))

    def _on_job(self, job: JobGraph, event: events.RunEvent) -> None:
        match event:
            case events.Planned(_, step) if job.planning:
                job.planning = False
                job.extend(step)
            case events.Prepared(_, id, version, parts):
                stage = job.stages[id]
                if not stage.tasks:
                    stage.size(parts)
                if version == stage.version:
                    stage.prepared = version
                    stage.cover_inputs()
                    stage.find_homes()
            case events.Stopped(_, error):
                self._end(job, error)
            case events.ResultWanted() if not job.active and job.result and not job.result.complete:
                job.active = True
                self._commands.append(Log("warning", "result_rebuilding", {"job_id": job.id}))
        self._review(job)

    def _on_executor(self, executor: ExecutorState, event: events.ExecutorEvent) -> None:
        match event:
            case events.TaskFinished() | events.TaskFailed() | events.TaskReturned():
                if attempt := executor.attempts.get(event.id):
                    self._on_attempt(attempt, event)
            case events.Heard(_, resident_bytes, tasks):
                executor.resident_bytes = resident_bytes
                for id, so_far in tasks:
                    if attempt := executor.attempts.get(id):
                        self._commands += progress.note(attempt, so_far, self._now)
            case events.ProblemsChanged(_, problems):
                executor.problems = problems
                self.pool.review()
            case events.Draining() if executor.draining_since is None:
                executor.draining_since = self._now
                self.pool.review()
                queued = [each for each in executor.attempts.values() if each in self.pool.queued]
                self._commands += map(self._placement.recall, queued)
                self._commands.append(Log("info", "executor_draining", {"executor": executor.name}))
                self._dismiss_if_drained(executor)
            case events.Left() if self._catching_up:
                self._lose(executor, "its connection closed while the scheduler was paused", blameless=True)
            case events.Left():
                self._lose(executor, "its connection closed")

    def _on_attempt(self, attempt: Attempt, event: events.ExecutorEvent) -> None:
        task, stage, job = attempt.task, attempt.task.stage, attempt.task.stage.job
        self.pool.vacate(attempt, self._now)
        if attempt.started is not None:
            job.used += self._now - attempt.started
            self._fair_share += (self._now - attempt.started) / max(1, len(self.active))
        if not attempt.live:
            return
        attempt.retire()
        match event:
            case events.TaskFinished(_, _, report):
                attempt.executor.finished += 1
                rerun = task.fingerprint is not None
                self._apply(job, progress.accept(attempt, report, self._now))
                if stage.complete or rerun:
                    self._review(job)
            case events.TaskFailed(_, _, error):
                if error.kind is ErrorKind.USER:
                    error = QueryError(with_column_name(str(error), stage.planned.describe_column))
                self._apply(job, progress.retry(attempt, error, self._options.task_attempts, self._now))
                if job.id not in self.jobs:
                    job.failed_task = attempt.failure(str(error))
                self._review(job)
            case events.TaskReturned() if task.launched == attempt.id.attempt + 1:
                task.launched -= 1  # It never ran, so its number is still free.

    def _lose_result(self, id: TaskId, message: str) -> None:
        if (job := self.jobs.get(id.job)) and job.result:
            task = job.result.tasks[id.task]
            if task.output and task.output.id == id:
                self._apply(job, progress.lose_unreadable(task, message, self._options.task_attempts))
                self._review(job)

    def _apply(self, job: JobGraph, commands: Iterable[Command]) -> None:
        try:
            for command in commands:
                self._commands.append(command)
        except QueryError as error:
            self._end(job, error)

    def _review(self, job: JobGraph) -> None:
        if job.id not in self.jobs:
            return
        if job.active:
            self.active[job.id] = job
        self._apply(job, progress.review(job, has_executors=bool(self.pool.open)))
        if not job.active and job.id in self.active:
            del self.active[job.id]
            job.completed, job.starved_since, job.deadline = self._now, None, math.inf

    def _end(self, job: JobGraph, error: QueryError) -> None:
        if self.jobs.pop(job.id, None):
            self.active.pop(job.id, None)
            self._commands += map(progress.abort, list(job.attempts))
            self._commands += (DropFiles(executor.id, job.id, None) for executor in job.executors)
            self._commands.append(End(job.id, error))

    def _join(self, event: events.Joined) -> None:
        first = not self.pool.open
        self.pool.executors[event.executor] = ExecutorState(
            event.executor, event.name, event.address, event.slots, event.memory, event.problems, self._now, self._now
        )
        self.pool.review()
        for job in list(self.active.values()) if first else ():
            job.starved_since = None
            self._review(job)

    def _lose(self, executor: ExecutorState, reason: str, *, silent: bool = False, blameless: bool = False) -> None:
        drained = executor.draining_since is not None
        del self.pool.executors[executor.id]
        self.pool.review()
        self._commands.append(Disconnect(executor.id, reason))
        about = {"executor": executor.name, "reason": reason}
        self._commands.append(
            Log("info", "executor_left", about) if drained else Log("warning", "executor_lost", about)
        )
        blamed = []
        for attempt in list(executor.attempts.values()):
            self.pool.vacate(attempt, self._now)
            if attempt.live:
                attempt.retire()
                if attempt.started is not None and not (drained or blameless):
                    attempt.task.crashes += 1
                    blamed.append(attempt)
        for job in [job for job in self.jobs.values() if executor in job.executors]:
            del job.executors[executor]
            self._forget_outputs(job, executor, silent)
            for attempt in blamed:
                task = attempt.task
                if task.stage.job is job and task.crashes >= self._options.task_crashes:
                    job.failed_task = job.failed_task or attempt.failure(f"Its executor was lost: {reason}")
                    problem = f"{task} was running on {task.crashes} executors when they were lost"
                    hint = f"It may be killing them, perhaps for want of memory. The last was {executor.name}"
                    self._end(job, QueryError(f"{problem}. {hint}", ErrorKind.RESOURCE))
            self._review(job)

    def _forget_outputs(self, job: JobGraph, executor: ExecutorState, silent: bool) -> None:
        for stage in job.stages.values():
            lost = [t for t in stage.tasks if t.output and t.output.executor is executor and t.output.inline is None]
            for task in reversed(lost):
                task.set_output(None)
            if lost and silent:  # A fetch from a dead peer fails at once, but one from a silent peer would wait.
                readers = [attempt for attempt in job.attempts if stage in attempt.task.stage.inputs]
                self._commands += map(progress.abort, readers)

    @property
    def _catching_up(self) -> bool:
        """The scheduler has just been silent for so long that executors may have given it up."""
        return self._now - self._last_tick > self._options.executor_timeout or self._now < self._caught_up_at

    def _tick(self) -> None:
        now, timeout = self._now, self._options.executor_timeout
        stall, self._last_tick = now - self._last_tick, now
        if stall > timeout:
            self._caught_up_at = now + CATCH_UP_SECONDS
            for job in self.active.values():
                job.starved_since = None  # No executor could have registered.
        for executor in list(self.pool.executors.values()):
            if stall > timeout / 4:  # It was the scheduler that was not listening.
                executor.heard = min(now, executor.heard + stall - timeout / 4)
            if now - executor.heard > timeout:
                self._lose(executor, f"it was silent for {timeout:g} s", silent=True)
            elif executor.draining_since is not None:
                self._dismiss_if_drained(executor)
        for job in list(self.active.values()):
            if error := self._overdue(job):
                self._end(job, error)
        if self.pool.idle and not self._catching_up:
            self._commands += self.dispatch(now)
            for job in self.active.values():
                self._commands += self._placement.speculate(job, now)

    def _overdue(self, job: JobGraph) -> QueryError | None:
        if self._now > job.deadline:
            limit = job.settings.timeout_seconds
            return QueryError(f"The job timed out after {limit:g} s (timeout_seconds)", ErrorKind.CANCELLED)
        if not self.pool.open and not job.attempts:
            if job.starved_since is None:
                job.starved_since = self._now
                self._commands.append(Log("warning", "job_waiting", {"job_id": job.id, "reason": "no executor"}))
            if self._now - job.starved_since >= (limit := self._options.executor_wait):
                problem = f"No executor was available for {limit:g} s. Start one with `cutline executor`"
                return QueryError(problem, ErrorKind.RESOURCE)
        return None

    def _dismiss_if_drained(self, executor: ExecutorState) -> None:
        assert executor.draining_since is not None
        for job in self.jobs.values():
            if executor in job.executors:
                recent = self._now - max(job.completed or 0.0, executor.draining_since) < DELIVERY_SECONDS
                # With no other executor open, a running job could not read what this one holds.
                needed = bool(self.pool.open) if job.active else recent
                if needed:
                    return
        if not executor.attempts:
            self._commands.append(Dismiss(executor.id))
            self._lose(executor, "it drained")
