"""One run of a plan: plans, sizes and records as the machine commands, and tells it what came of that."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import structlog

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.proto import cluster_pb2 as pb
from cutline_scheduler.jobs.machine import commands, events
from cutline_scheduler.jobs.requests import JobRequest, ResultPart, StageStatus
from cutline_scheduler.jobs.runtime.driver import Driver
from cutline_scheduler.jobs.runtime.serial_queue import SerialQueue
from cutline_scheduler.jobs.runtime.stats import JobStats, Preparation
from cutline_scheduler.plans import Capacity, StageStats, Step

log = structlog.get_logger()

_planners = ThreadPoolExecutor(8, "advance")


class Execution:
    def __init__(self, key: str, request: JobRequest, driver: Driver, notify: Callable[[], None]) -> None:
        """`key` names the run in tasks and files. It is the job's id, with a suffix after a restart."""
        self.key = key
        self.schema = request.plan.schema
        self.contexts: dict[int, pb.StageContext] = {}
        self.warnings: list[str] = []
        self.rejects: dict[tuple[int, int], bytes] = {}
        self.error: QueryError | None = None
        self._plan = request.plan
        self._shared_memory = request.settings.shared_memory
        self._driver = driver
        self._notify = notify
        self._stats = JobStats(key, request.settings)
        self._stats_queue = SerialQueue()
        driver.executions[key] = self
        self.job = driver.machine.tasks.jobs[key]

    @property
    def complete(self) -> bool:
        return not self.job.active

    @property
    def result_version(self) -> str:
        return f"{self.key}/{self.job.result_version}"

    def stop(self, error: Exception) -> None:
        if not self.error:
            self.error = as_query_error(error)
            self._driver.tell(events.Stopped(self.key, self.error))

    def part(self, index: int) -> ResultPart | None:
        """None if it does not exist yet. A finished result that has lost any part is made whole first."""
        job, result = self.job, self.job.result
        if not result or index >= len(result.tasks):
            return None
        if job.completed is not None and not result.complete:
            if not job.active:
                self._driver.tell(events.ResultWanted(self.key))
            return None
        if not (output := result.tasks[index].output):
            return None
        where = (output.inline, output.executor.address, output.id, self._shared_memory)
        return ResultPart(index, len(result.tasks), self.result_version, output.rows, output.bytes_out, *where)

    def unreadable(self, part: ResultPart, error: QueryError) -> None:
        assert part.task
        self._driver.tell(events.ResultUnreadable(part.task, str(error)))

    def stages(self) -> tuple[StageStatus, ...]:
        running = [attempt.id.stage for attempt in self.job.attempts if attempt.started is not None]
        # A task that has two attempts counts once.
        heard = {(each.id.stage, each.id.task): each.progress for each in reversed(self.job.attempts) if each.progress}
        so_far = defaultdict(list)
        for (id, _), progress in heard.items():
            so_far[id].append(progress)
        return tuple(
            StageStatus(
                id,
                len(stage.tasks),
                running.count(id),
                len(stage.tasks) - (stage.missing if stage.needed or not stage.ended else 0),
                stage.rows,
                sum(each.share or 0.0 for each in so_far[id]),
                sum(each.rows_in for each in so_far[id]),
                sum(each.rows_out for each in so_far[id]),
            )
            for id, stage in self.job.stages.items()
        )

    async def describe(self) -> list[dict[str, Any]]:
        return await self._stats_queue.call(self._stats.describe)

    def carry_out(self, command: commands.RunCommand) -> None:
        stats, capacity = self._stats, self._driver.machine.pool.capacity
        match command:
            case commands.Advance(_, ended):
                light = stats.is_light(ended - stats.measures.keys())
                self._queue(lambda: stats.measure(ended, capacity), lambda m: self._advance(m, capacity), light)
            case commands.Prepare():
                light = stats.is_light(command.sources, command.stage)
                self._queue(lambda: stats.prepare(command, capacity), lambda p: self._prepared(command, p), light)
            case commands.Accept():
                self._accept(command)
            case commands.Truncate(_, stage, tasks):
                self.rejects = {at: rows for at, rows in self.rejects.items() if at[0] != stage or at[1] < tasks}
                self._queue(lambda: stats.truncate(stage, tasks), lambda _: None, stats.is_light([stage]))
            case commands.Warn(_, message):
                self.warnings.append(message)
                self._driver.log(commands.Log("warning", "job_warning", {"job_id": self.key, "text": message}))
                self._notify()
            case commands.Complete():
                self._queue(stats.finish, self._log, True)
                self._notify()
            case commands.End(_, error):
                self.error = self.error or error
                del self._driver.executions[self.key]
                self._notify()

    def _queue(self, work: Callable[[], Any], then: Callable[[Any], None], light: bool) -> None:
        self._stats_queue.add(work, then, self.stop, light=light)

    def _advance(self, measures: Mapping[int, StageStats], capacity: Capacity) -> None:
        def planned(future: "asyncio.Future[Step]") -> None:
            try:
                step = future.result()
                self._queue(lambda: self._stats.extend(step), lambda _: None, True)
                self._driver.tell(events.Planned(self.key, step))
            except Exception as error:
                self.stop(error)

        if not self.error:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(_planners, self._plan.advance, measures, capacity).add_done_callback(planned)

    def _prepared(self, command: commands.Prepare, preparation: Preparation) -> None:
        if self.error:
            return
        self.contexts[command.stage] = preparation.context
        self._driver.tell(events.Prepared(self.key, command.stage, command.version, preparation.parts))
        self._log(preparation.lines)

    def _accept(self, command: commands.Accept) -> None:
        id, report = command.id, command.report
        self.rejects.pop((id.stage, id.task), None)
        if report.rejects:
            self.rejects[id.stage, id.task] = report.rejects
        self._driver.totals.update(
            task_finished=1,
            rows_in=report.rows_in,
            rows_out=report.written.rows,
            bytes_in=report.bytes_in,
            bytes_out=report.written.bytes_out,
            bytes_spilled=report.bytes_spilled,
        )
        self._queue(lambda: self._stats.accept(command), self._driver.log, True)
        if self.job.stages[id.stage] is self.job.result:
            self._notify()

    def _log(self, lines: list[commands.Log]) -> None:
        for line in lines:
            self._driver.log(line)


def as_query_error(error: Exception) -> QueryError:
    if isinstance(error, QueryError):
        return error
    log.error("internal_error", exc_info=error)
    return QueryError(f"Internal error in the scheduler: {type(error).__name__}: {error}", ErrorKind.INTERNAL)
