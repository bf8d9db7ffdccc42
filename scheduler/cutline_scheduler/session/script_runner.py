"""Runs a script's statements in order on a planning thread, and waits there for the jobs of all but the last."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from cutline_common.config import limits
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.sql.parameter_sets import Chunk
from cutline_common.sql.parameters import Parameters
from cutline_scheduler.catalog import registration
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.jobs.requests import JobRequest
from cutline_scheduler.session import replay
from cutline_scheduler.sources import rejected_rows
from cutline_scheduler.statements import dispatch, many, transactions
from cutline_scheduler.statements.statement import JobAccess, Rows, Statement, Work
from cutline_scheduler.statements.token_reader import split

T = TypeVar("T")


class ScriptRunner:
    def __init__(
        self, coordinator: Coordinator, state: SessionState, session: str, owner: str, note_script: Callable[[], None]
    ) -> None:
        """`note_script` is called whenever the client should hear of the changes to the state so far."""
        self._coordinator = coordinator
        self._state = state
        self._session, self._owner = session, owner
        self._note_script = note_script
        self._loop = asyncio.get_running_loop()
        self._awaited: str | None = None  # The job that the planning thread waits for.
        self.reset()

    def reset(self) -> None:
        self.stopping = False
        self.deadline = math.inf
        self.reached = ""  # The statement of a script that is being planned.

    def interrupt(self) -> None:
        self.stopping = True
        self._state.cursor.interrupt()
        if self._awaited:
            self._coordinator.cancel(self._awaited)  # A write that is committing goes on, and is reported as done.

    async def submit(self, request: JobRequest) -> str:
        submitting = asyncio.ensure_future(self._coordinator.submit(request, self._session, self._owner))
        try:
            return await asyncio.shield(submitting)
        except asyncio.CancelledError:
            self._coordinator.cancel(await submitting)
            raise
        except QueryError:
            await give_up(request)
            raise

    async def _run(self, request: JobRequest, read: Callable[[str], Coroutine[Any, Any, T]]) -> T:
        job = self._awaited = await self.submit(request)
        try:
            if self.stopping:
                self._coordinator.cancel(job)
            await self._coordinator.wait(job)
            return await read(job)
        finally:
            self._awaited = None
            self._coordinator.release(job)

    # The rest runs on a planning thread, which holds the session's turn.

    def plan(
        self, script: str, parameters: Parameters, notices: list[str], attended: bool, sets: Iterable[Chunk] | None
    ) -> JobRequest | Rows | None:
        limits.check_sql(script)
        pieces = split(script)
        dispatch.check_script(self._state.cursor, pieces)
        dispatch.check_parameters(pieces, parameters)
        answer = None
        try:
            for number, sql in enumerate(pieces, 1):
                if self.stopping:
                    raise _cancelled()
                self.deadline = time.monotonic() + (self._state.settings.timeout_seconds or math.inf)
                self.reached = sql
                statement = self.statement(sql, parameters, notices)
                transactions.admit(self._state, sql)
                answer = many.run(statement, sets) if sets and number == len(pieces) else dispatch.run(statement)
                if isinstance(answer, Work):
                    if number == len(pieces):
                        request = replay.request_for(statement, answer, attended=attended)
                        # Planned again after a restart, it would not see what its transaction saw, or have its sets.
                        return replace(request, saved_request=b"") if self._state.transaction or sets else request
                    self._wait_for(answer, sql, notices, self._coordinator.report)
                self._state.catalog.journal.tables.reclaim(self._state.id)
            assert not isinstance(answer, Work)
            return answer
        finally:
            self._note_script()

    def statement(self, sql: str, parameters: Parameters, notices: list[str]) -> Statement:
        async def rows(job: str) -> pa.Table:
            batches = [piece.batch async for piece in self._coordinator.read(job)]
            return pa.Table.from_batches(batches, await self._coordinator.schema(job))

        cluster = JobAccess(
            capacity=lambda: self._coordinator.capacity,
            collect=lambda work: self._wait_for(work, work.sql, notices, rows),
            run=lambda work: self._wait_for(work, sql, notices, self._coordinator.report),
            stopping=lambda: self.stopping,
        )
        return Statement(sql, parameters, self._state, cluster, notices)

    def _wait_for(self, work: Work, sql: str, notices: list[str], read: Callable[[str], Coroutine[Any, Any, T]]) -> T:
        """Run a job that the client does not follow. It is not saved: nobody would wait for it after a restart."""
        self._note_script()  # The client hears of the script's changes so far, whatever happens during the wait.
        rejects: list[bytes] = []

        async def finish(job: str) -> T:
            notices.extend(self._coordinator.status(job).warnings)
            rejects.extend(self._coordinator.rejects(job))
            if work.analyzed:
                work.analyzed(await self._coordinator.report(job))
            return await read(job)

        settings = replace(self._state.settings, profile_tasks=True) if work.analyzed else self._state.settings
        request = JobRequest(sql, settings, work.plan, b"", work.finisher)
        try:
            value = asyncio.run_coroutine_threadsafe(self._run(request, finish), self._loop).result()
        except CancelledError:  # The scheduler is stopping.
            raise _cancelled() from None
        self.keep_rejects(rejects)
        return value

    def keep_rejects(self, streams: list[bytes]) -> None:
        if streams:
            state = self._state
            for name, table in rejected_rows(streams, state.tables, state.catalog.storage).items():
                registration.register(state, name, table)


async def give_up(*requests: JobRequest) -> None:
    """A write that was planned holds its table's turn."""
    for request in requests:
        if request.finisher:
            await asyncio.to_thread(request.finisher.abort)


def _cancelled() -> QueryError:
    return QueryError("The statement was cancelled.", ErrorKind.CANCELLED)
