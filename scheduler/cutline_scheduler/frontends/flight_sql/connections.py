"""Tells one client's connection from another's, which Flight leaves to the server.

A call that shows the token is answered with a new pass, both as a bearer token and as a cookie. Drivers send one or
the other back with every later call. Unlike a peer's address, a pass survives proxies and redialling, and is never
given to two clients.
"""

import asyncio
import base64
import re
import secrets
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from cutline_common.config import limits
from cutline_common.errors import CutlineError
from cutline_common.rpc.auth import HEADER, Access, Caller
from cutline_scheduler.catalog.scripts import SessionSnapshot
from cutline_scheduler.session.session import Session, UnknownSession
from cutline_scheduler.session.sessions import Sessions

_COOKIE = "arrow_flight_session_id"
_PASS = re.compile(rf"(?:^Bearer |\b{_COOKIE}=\"?)(cutline-pass-[0-9a-f]{{32}})")
# A client that never sends its pass back makes a connection with every call. Those must not crowd out the others.
_NEWCOMERS = 256


class Refused(CutlineError):
    pass


class Ended(Refused):
    def __init__(self) -> None:
        super().__init__("This connection's session has ended, or the scheduler has restarted. Connect again.")


class FlightConnection:
    def __init__(self, sessions: Sessions, agent: str, caller: Caller) -> None:
        self._caller = caller
        self.is_java = "grpc-java" in agent
        self.name = f"cutline-pass-{secrets.token_hex(16)}"
        self._sessions = sessions
        self._session_id = ""
        self._snapshot = SessionSnapshot()
        self._opening = asyncio.Lock()
        self._users = 0
        self._closed = False

    @property
    def headers(self) -> tuple[tuple[str, str], ...]:
        return (HEADER, f"Bearer {self.name}"), ("set-cookie", f"{_COOKIE}={self.name}")

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """Opened on first use, and built again if it has expired: a pooled connection may idle for days."""
        async with self._opening:
            try:
                session = self._sessions.get(self._session_id)
            except UnknownSession:
                session = await self._reopen()
        self._users += 1
        try:
            yield session
        finally:
            self._users -= 1
            self._snapshot = SessionSnapshot(session.script)
            if self._closed:
                self.close()

    def close(self) -> None:
        """A statement that is under way may finish."""
        self._closed = True
        if not self._users:
            self._sessions.drop(self._session_id)

    async def _reopen(self) -> Session:
        session = await self._sessions.open(self._caller)
        try:
            if self._snapshot.script and (failures := await session.restore(self._snapshot)):
                raise next(iter(failures.values()))
        except BaseException:
            self._sessions.drop(session.id)
            raise
        self._session_id = session.id
        return session


class FlightConnections:
    def __init__(self, sessions: Sessions, access: Access) -> None:
        self._sessions = sessions
        self._access = access
        self._newcomers: OrderedDict[str, FlightConnection] = OrderedDict()
        self._regulars: OrderedDict[str, FlightConnection] = OrderedDict()  # The most recently seen is last.

    def admit(self, metadata: Iterable[tuple[str, str | bytes]]) -> FlightConnection:
        shown = [(key, str(value)) for key, value in metadata if key in (HEADER, "cookie", "user-agent")]
        if name := next((found[1] for _, value in shown if (found := _PASS.search(value))), None):
            if not (connection := self._take(name)):
                raise Ended
            return _keep(connection, self._regulars, limits.CONNECTIONS)
        if not (caller := self._access.caller(_as_bearer(dict(shown).get(HEADER, "")))):
            raise Refused("The token is missing or wrong. Give it as a bearer token, or as any user's password.")
        connection = FlightConnection(self._sessions, dict(shown).get("user-agent", ""), caller)
        return _keep(connection, self._newcomers, _NEWCOMERS)

    def close(self, connection: FlightConnection) -> None:
        self._take(connection.name)
        connection.close()

    def _take(self, name: str) -> FlightConnection | None:
        return self._regulars.pop(name, None) or self._newcomers.pop(name, None)


def _keep(connection: FlightConnection, among: OrderedDict[str, FlightConnection], limit: int) -> FlightConnection:
    among[connection.name] = connection
    if len(among) > limit:
        among.popitem(last=False)[1].close()
    return connection


def _as_bearer(header: str) -> str | bytes:
    if not header.startswith("Basic "):
        return header
    try:
        pair = base64.b64decode(header.removeprefix("Basic ") + "==")  # Arrow's Go client leaves the padding out.
    except ValueError:
        return header
    return b"Bearer " + pair.partition(b":")[2]
