"""The open sessions, and the catalog and the planning threads that they share."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cutline_common.config import limits
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.rpc.auth import FULL_ACCESS, Caller
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.jobs.requests import JobRequest
from cutline_scheduler.session import replay
from cutline_scheduler.session.session import Session, UnknownSession
from cutline_scheduler.state_store import StateStore
from cutline_scheduler.statements import dispatch
from cutline_scheduler.statements.lake.recovery import keep_tables_tidy
from cutline_scheduler.statements.statement import JobAccess, Work

_SWEEP_SECONDS = 5.0
_PLANNING_THREADS = 64  # Most of them wait, for storage or for a job that a statement needs first.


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
