"""A session plans its connection's statements, one at a time, on a thread that is not the event loop's."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import pyarrow as pa

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.functions import PythonFunction
from cutline_common.rpc.auth import Caller
from cutline_common.sql.parameter_sets import Chunk
from cutline_common.sql.parameters import Parameters
from cutline_common.storage.schemes import forget_listings
from cutline_scheduler.catalog import python_functions, registration, scripts
from cutline_scheduler.catalog.names import Schema
from cutline_scheduler.catalog.scripts import SessionSnapshot
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.jobs.machine.commands import Log
from cutline_scheduler.jobs.requests import JobRequest, JobState
from cutline_scheduler.session import arrivals, replay
from cutline_scheduler.session.redaction import redact
from cutline_scheduler.session.script_runner import ScriptRunner, give_up
from cutline_scheduler.statements import dispatch, inspection, transactions
from cutline_scheduler.statements.inspection import Listing, Signature
from cutline_scheduler.statements.parameter_types import parameter_types
from cutline_scheduler.statements.statement import Rows

T = TypeVar("T")

IDLE_SECONDS = 3600.0
RETURN_SECONDS = 60.0  # For a client that held its session to come back after its connection broke.
_TICK_SECONDS = 0.05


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
        self._runner = ScriptRunner(coordinator, state, self.id, caller.owner, self._note_script)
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
                last = self._runner.plan(sql, parameters, notices, attended, sets)
            if not isinstance(last, JobRequest):
                return last
            planned.append(last)
            return None

        try:
            with self._logging_failure(sql, has_parameters=bool(parameters) or sets is not None):
                rows = await self._off_loop(plan)
        except BaseException:
            await give_up(*planned)
            raise
        finally:
            if not self._state.transaction:
                self._transaction_jobs.clear()
        if not planned:
            return Outcome(None, rows.table if rows else None, tuple(notices))
        job = await self._runner.submit(planned[0])
        if self._state.transaction:
            self._transaction_jobs.append(job)
        return Outcome(job, None, tuple(notices))

    async def prepare(self, sql: str) -> Signature:
        with self._logging_failure(sql, has_parameters=False):
            return await self._off_loop(lambda: inspection.prepare(self._runner.statement(sql, None, [])))

    async def parameter_types(self, sql: str) -> dict[str, pa.DataType]:
        return await self._off_loop(lambda: parameter_types(self._runner.statement(sql, None, [])))

    async def tables(self, wanted: Callable[[str], bool]) -> Listing:
        return await self._off_loop(lambda: inspection.tables(self._state, wanted))

    async def register(self, name: str, pieces: AsyncIterator[bytes], *, one_use: bool = False) -> None:
        """Make a temporary table of an IPC stream. Statements may run while it arrives."""
        async with self.following():
            received = await arrivals.receive(pieces, partial(registration.receive, self._state, name, one_use=one_use))

        def change() -> None:
            registration.register(self._state, name, received)
            self._note_script()

        try:
            await self._off_loop(change)
        except BaseException:
            if not registration.is_held(self._state, received):
                arrivals.discard(received)
            raise

    async def unregister(self, name: str) -> None:
        def change() -> None:
            registration.unregister(self._state, name)
            self._note_script()

        await self._off_loop(change)

    async def add_function(self, function: PythonFunction) -> None:
        await self._off_loop(lambda: python_functions.add_function(self._state, function))

    async def remove_function(self, name: str) -> None:
        await self._off_loop(lambda: python_functions.remove_function(self._state, name))

    async def restore(self, snapshot: SessionSnapshot) -> dict[str, QueryError]:
        """Take on the state of a session that has ended. Returns the statements that failed."""

        def change() -> dict[str, QueryError]:
            try:
                return replay.restore(snapshot, self._state, self._runner.statement("", None, []).cluster)
            finally:
                transactions.lose(self._state)
                self._note_script()

        return await self._off_loop(change)

    async def job_succeeded(self, job: str) -> None:
        if job not in self._rejecting_jobs and (rejects := self._coordinator.rejects(job)):
            self._rejecting_jobs.add(job)
            await self._off_loop(lambda: self._runner.keep_rejects(rejects))

    def close(self) -> None:
        self.ended.set()
        self._runner.interrupt()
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
                shown, message = redact(self._runner.reached or sql, str(error), has_parameters=has_parameters)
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
            self._runner.reset()
            running = self._loop.run_in_executor(self._threads, guarded)
            try:
                while not running.done() and not self._runner.stopping and time.monotonic() < self._runner.deadline:
                    await asyncio.wait([running], timeout=_TICK_SECONDS)
            finally:
                # The cursor is not free until the thread ends, and an interrupt between two queries is lost.
                while not running.done():
                    self._runner.interrupt()
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([running], timeout=_TICK_SECONDS)
                error, self.used_at = running.exception(), time.monotonic()
            if (
                isinstance(error, QueryError)
                and error.kind is ErrorKind.CANCELLED
                and self.used_at > self._runner.deadline
            ):
                limit = self._state.settings.timeout_seconds
                raise QueryError(f"The statement timed out after {limit:g} s (timeout_seconds)", ErrorKind.CANCELLED)
            return running.result()

    def _note_script(self) -> None:
        begun = ("BEGIN",) if self._state.transaction else ()  # A session that is rebuilt from it is told of the loss.
        current = (*scripts.script(self._state), *begun), tuple(self._state.tables)
        if current != (self.script, self.registered):
            self.script, self.registered = current
            self.script_version += 1  # Last, since the event loop reads it first.
