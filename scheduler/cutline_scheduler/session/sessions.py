"""Sessions: each plans its connection's statements, one at a time, on a thread that is not the event loop's."""

import asyncio
import math
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from cutline_common.config import limits
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.functions import PythonFunction
from cutline_common.rpc.auth import FULL_ACCESS, Caller
from cutline_common.sql.parameter_sets import Chunk
from cutline_common.sql.parameters import Parameters
from cutline_common.storage.schemes import forget_listings
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.catalog.names import Schema
from cutline_scheduler.catalog.session_state import SessionSnapshot, SessionState
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.jobs.machine.commands import Log
from cutline_scheduler.jobs.requests import JobRequest, JobState
from cutline_scheduler.session import arrivals, replay
from cutline_scheduler.session.redaction import redact
from cutline_scheduler.sources import rejected_rows
from cutline_scheduler.state_store import StateStore
from cutline_scheduler.statements import dispatch, inspection, many, transactions
from cutline_scheduler.statements.inspection import Listing, Signature
from cutline_scheduler.statements.lake.recovery import keep_tables_tidy
from cutline_scheduler.statements.parameter_types import parameter_types
from cutline_scheduler.statements.statement import JobAccess, Rows, Statement, Work
from cutline_scheduler.statements.token_reader import split

T = TypeVar("T")

IDLE_SECONDS = 3600.0
RETURN_SECONDS = 60.0  # For a client that held its session to come back after its connection broke.
_SWEEP_SECONDS = 5.0
_TICK_SECONDS = 0.05
_PLANNING_THREADS = 64  # Most of them wait, for storage or for a job that a statement needs first.


class UnknownSession(QueryError):
    def __init__(self) -> None:
        super().__init__("The session has ended: it was closed or idle for too long, or the scheduler restarted.")


@dataclass(frozen=True)
class Outcome:
    """A submitted job, or a table that is already here, or neither for a statement without rows."""

    job: str | None
    table: pa.Table | None
    notices: tuple[str, ...]

    def as_job(self, coordinator: Coordinator, sql: str, owner: str = "") -> str | None:
        return self.job if self.table is None else coordinator.answer(sql, self.table, owner)


class Session:
    def __init__(
        self, coordinator: Coordinator, state: SessionState, threads: ThreadPoolExecutor, caller: Caller
    ) -> None:
        self.caller = caller
        self.id = secrets.token_hex(16)
        self.used_at = time.monotonic()
        self.script: tuple[str, ...] = ()  # Rebuilds this session.
        self.registered: tuple[str, ...] = ()  # The tables that the script needs.
        self.script_version = 0
        self.bound: dict[str, Iterable[Chunk]] = {}  # The parameter sets of requests that are about to come.
        self.ended = asyncio.Event()
        self._holds = 0
        self._held = False  # Whether it ever was.
        self._coordinator = coordinator
        self._state = state
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._turn = asyncio.Lock()
        self._stopping = False
        self._deadline = math.inf
        self._awaited: str | None = None  # The job that the planning thread waits for.
        self._planning = ""  # The statement of a script that it has reached.
        self._followed = 0
        self._rejecting_jobs: set[str] = set()
        self._transaction_jobs: list[str] = []  # Those that may still fail, and so abort it.

    @property
    def busy(self) -> bool:
        return self._turn.locked() or self._followed > 0

    @property
    def schema(self) -> Schema:
        return self._state.schema

    @property
    def has_files(self) -> bool:
        """Of temporary tables or of a transaction, which should go as soon as its client has."""
        return self._state.has_files or self._state.transaction is not None

    @property
    def expired(self) -> bool:
        """Its client has gone, or has said nothing for long and may have."""
        patience = RETURN_SECONDS if self._held else IDLE_SECONDS
        return not (self.busy or self._holds) and time.monotonic() >= self.used_at + patience

    async def hold(self) -> None:
        """Wait for the session's end. It does not expire meanwhile, and does so soon if the wait is broken off."""
        self._holds += 1
        try:
            await self.ended.wait()
        finally:
            self._holds -= 1
            self._held = True
            self.used_at = time.monotonic()

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """It is not idle while its client waits for a job, which may be reading its temporary tables."""
        self._followed += 1
        try:
            yield
        finally:
            self._followed -= 1
            self.used_at = time.monotonic()

    async def execute(
        self, sql: str, parameters: Parameters = None, *, attended: bool = False, sets: Iterable[Chunk] | None = None
    ) -> Outcome:
        """Run a script's statements in order. The last one's job is submitted but not waited for.

        An `attended` job runs only while a client waits for it. The last statement is run for each of the `sets`.
        """
        notices: list[str] = []
        failed, planned = self._transaction_job_failed(), list[JobRequest]()

        def plan() -> Rows | None:
            with transactions.aborted_by_errors(self._state, already=failed):
                last = self._plan_script(sql, parameters, notices, attended, sets)
            if not isinstance(last, JobRequest):
                return last
            planned.append(last)
            return None

        try:
            with self._logging_failure(sql, has_parameters=bool(parameters) or sets is not None):
                rows = await self._off_loop(plan)
        except BaseException:
            await _give_up(*planned)
            raise
        finally:
            if not self._state.transaction:
                self._transaction_jobs.clear()
        if not planned:
            return Outcome(None, rows.table if rows else None, tuple(notices))
        job = await self._submit(planned[0])
        if self._state.transaction:
            self._transaction_jobs.append(job)
        return Outcome(job, None, tuple(notices))

    async def prepare(self, sql: str) -> Signature:
        with self._logging_failure(sql, has_parameters=False):
            return await self._off_loop(lambda: inspection.prepare(self._statement(sql, None, [])))

    async def parameter_types(self, sql: str) -> dict[str, pa.DataType]:
        return await self._off_loop(lambda: parameter_types(self._statement(sql, None, [])))

    async def tables(self, wanted: Callable[[str], bool]) -> Listing:
        return await self._off_loop(lambda: inspection.tables(self._state, wanted))

    async def register(self, name: str, pieces: AsyncIterator[bytes], *, one_use: bool = False) -> None:
        """Make a temporary table of an IPC stream. Statements may run while it arrives."""
        async with self.following():
            received = await arrivals.receive(pieces, partial(self._state.receive, name, one_use=one_use))

        def change() -> None:
            self._state.register(name, received)
            self._note_script()

        try:
            await self._off_loop(change)
        except BaseException:
            if not self._state.holds(received):
                arrivals.discard(received)
            raise

    async def unregister(self, name: str) -> None:
        def change() -> None:
            self._state.unregister(name)
            self._note_script()

        await self._off_loop(change)

    async def add_function(self, function: PythonFunction) -> None:
        await self._off_loop(lambda: self._state.add_function(function))

    async def remove_function(self, name: str) -> None:
        await self._off_loop(lambda: self._state.remove_function(name))

    async def restore(self, snapshot: SessionSnapshot) -> dict[str, QueryError]:
        """Take on the state of a session that has ended. Returns the statements that failed."""

        def change() -> dict[str, QueryError]:
            try:
                return replay.restore(snapshot, self._state, self._statement("", None, []).cluster)
            finally:
                transactions.lose(self._state)
                self._note_script()

        return await self._off_loop(change)

    async def job_succeeded(self, job: str) -> None:
        if job not in self._rejecting_jobs and (rejects := self._coordinator.rejects(job)):
            self._rejecting_jobs.add(job)
            await self._off_loop(lambda: self._keep_rejects(rejects))

    def close(self) -> None:
        self.ended.set()
        self._interrupt()
        self._state.close()
        if self._state.transaction:
            self._ending = asyncio.ensure_future(self._end_transaction())

    def roll_back(self) -> None:
        """At once, as the scheduler stops. A statement that is under way may be committing."""
        if not self._turn.locked():
            transactions.lose(self._state)

    async def _end_transaction(self) -> None:
        async with self._turn:
            await asyncio.to_thread(transactions.lose, self._state)

    def _transaction_job_failed(self) -> bool:
        """A result that its client let go unread is no error."""
        statuses = []
        for job in self._transaction_jobs:
            with suppress(QueryError):  # It has left the history.
                statuses.append(self._coordinator.status(job))
        self._transaction_jobs = [status.id for status in statuses if status.state is JobState.RUNNING]
        return any(status.state is JobState.FAILED for status in statuses)

    @contextmanager
    def _logging_failure(self, sql: str, *, has_parameters: bool) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            if error.kind is not ErrorKind.CANCELLED and not isinstance(error, UnknownSession):
                shown, message = redact(self._planning or sql, str(error), has_parameters=has_parameters)
                fields = {"sql": shown, "kind": error.kind.value, "error": message}
                self._coordinator.driver.log(Log("info", "statement_failed", fields))
            raise

    async def _off_loop(self, call: Callable[[], T]) -> T:
        def guarded() -> T:
            forget_listings()  # What this thread saw for its last caller.
            with dispatch.query_errors():
                return call()

        async with self._turn:
            if self.ended.is_set():
                raise UnknownSession
            self._stopping, self._deadline, self._planning = False, math.inf, ""
            running = self._loop.run_in_executor(self._threads, guarded)
            try:
                while not running.done() and not self._stopping and time.monotonic() < self._deadline:
                    await asyncio.wait([running], timeout=_TICK_SECONDS)
            finally:
                # The cursor is not free until the thread ends, and an interrupt between two queries is lost.
                while not running.done():
                    self._interrupt()
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([running], timeout=_TICK_SECONDS)
                error, self.used_at = running.exception(), time.monotonic()
            if isinstance(error, QueryError) and error.kind is ErrorKind.CANCELLED and self.used_at > self._deadline:
                limit = self._state.settings.timeout_seconds
                raise QueryError(f"The statement timed out after {limit:g} s (timeout_seconds)", ErrorKind.CANCELLED)
            return running.result()

    def _interrupt(self) -> None:
        self._stopping = True
        self._state.cursor.interrupt()
        if self._awaited:
            self._coordinator.cancel(self._awaited)  # A write that is committing goes on, and is reported as done.

    async def _submit(self, request: JobRequest) -> str:
        submitting = asyncio.ensure_future(self._coordinator.submit(request, self.id, self.caller.owner))
        try:
            return await asyncio.shield(submitting)
        except asyncio.CancelledError:
            self._coordinator.cancel(await submitting)
            raise
        except QueryError:
            await _give_up(request)
            raise

    async def _run(self, request: JobRequest, read: Callable[[str], Coroutine[Any, Any, T]]) -> T:
        job = self._awaited = await self._submit(request)
        try:
            if self._stopping:
                self._coordinator.cancel(job)
            await self._coordinator.wait(job)
            return await read(job)
        finally:
            self._awaited = None
            self._coordinator.release(job)

    # The rest runs on a planning thread, which holds the session's turn.

    def _plan_script(
        self, script: str, parameters: Parameters, notices: list[str], attended: bool, sets: Iterable[Chunk] | None
    ) -> JobRequest | Rows | None:
        limits.check_sql(script)
        pieces = split(script)
        dispatch.check_script(self._state.cursor, pieces)
        dispatch.check_parameters(pieces, parameters)
        answer = None
        try:
            for number, sql in enumerate(pieces, 1):
                if self._stopping:
                    raise _cancelled()
                self._deadline = time.monotonic() + (self._state.settings.timeout_seconds or math.inf)
                self._planning = sql
                statement = self._statement(sql, parameters, notices)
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

    def _note_script(self) -> None:
        begun = ("BEGIN",) if self._state.transaction else ()  # A session that is rebuilt from it is told of the loss.
        current = (*self._state.script(), *begun), tuple(self._state.tables)
        if current != (self.script, self.registered):
            self.script, self.registered = current
            self.script_version += 1  # Last, since the event loop reads it first.

    def _statement(self, sql: str, parameters: Parameters, notices: list[str]) -> Statement:
        async def rows(job: str) -> pa.Table:
            batches = [piece.batch async for piece in self._coordinator.read(job)]
            return pa.Table.from_batches(batches, await self._coordinator.schema(job))

        cluster = JobAccess(
            capacity=lambda: self._coordinator.capacity,
            collect=lambda work: self._wait_for(work, work.sql, notices, rows),
            run=lambda work: self._wait_for(work, sql, notices, self._coordinator.report),
            stopping=lambda: self._stopping,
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
        self._keep_rejects(rejects)
        return value

    def _keep_rejects(self, streams: list[bytes]) -> None:
        if streams:
            state = self._state
            for name, table in rejected_rows(streams, state.tables, state.catalog.storage).items():
                state.register(name, table)


class Sessions:
    def __init__(self, coordinator: Coordinator, storage: Storage, state: StateStore) -> None:
        self._coordinator = coordinator
        options = coordinator.options
        self.catalog = Catalog(storage, state, options.tables, options.catalog, allow_python=options.allow_python)
        self._threads = ThreadPoolExecutor(_PLANNING_THREADS, thread_name_prefix="planning")
        self._open: dict[str, Session] = {}
        self._closed = False
        self._stop_tidying = keep_tables_tidy(self.catalog)

    async def open(self, caller: Caller = FULL_ACCESS) -> Session:
        state = await asyncio.to_thread(SessionState, self.catalog, read_only=caller.read_only)
        self._make_room()
        session = Session(self._coordinator, state, self._threads, caller)
        self._open[session.id] = session
        return session

    def get(self, session_id: str) -> Session:
        if session_id not in self._open:
            raise UnknownSession
        session = self._open[session_id]
        session.used_at = time.monotonic()
        return session

    def drop(self, session_id: str) -> None:
        if session := self._open.pop(session_id, None):
            session.close()

    def replan(self, saved_request: bytes) -> JobRequest:
        def refuse(_: Work) -> Any:
            raise QueryError("The scheduler restarted and cannot plan the statement again.", ErrorKind.TRANSIENT)

        with dispatch.query_errors():
            return replay.replan(
                saved_request,
                self.catalog,
                JobAccess(lambda: self._coordinator.capacity, refuse, refuse, lambda: self._closed),
            )

    def close(self) -> None:
        self._closed = True
        for session in list(self._open.values()):
            session.roll_back()
            self.drop(session.id)
        self._stop_tidying()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.catalog.close()

    async def keep_expiring(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._expire()

    def _expire(self) -> None:
        for session in [session for session in self._open.values() if session.expired]:
            self.drop(session.id)

    def _make_room(self) -> None:
        """End sessions that have long been idle, and the idlest if there are too many. Clients can rebuild theirs."""
        self._expire()
        for session in sorted(self._open.values(), key=lambda each: each.used_at):
            if len(self._open) < limits.CONNECTIONS:
                return
            if not session.busy:
                self.drop(session.id)


async def _give_up(*requests: JobRequest) -> None:
    """A write that was planned holds its table's turn."""
    for request in requests:
        if request.finisher:
            await asyncio.to_thread(request.finisher.abort)


def _cancelled() -> QueryError:
    return QueryError("The statement was cancelled.", ErrorKind.CANCELLED)
