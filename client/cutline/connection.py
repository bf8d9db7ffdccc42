"""A connection to a scheduler."""

import json
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from cutline import functions
from cutline.errors import Unreachable
from cutline.frames import batches_of
from cutline.job import Job, Progress, as_dict
from cutline.result import Result
from cutline.transport.channel import Channel
from cutline.transport.delivery import Delivery
from cutline.transport.upload import Upload
from cutline_common.config import limits
from cutline_common.errors import CutlineError, QueryError
from cutline_common.plan.functions import FunctionKind
from cutline_common.proto import client_pb2 as pb
from cutline_common.rpc.addresses import split_address
from cutline_common.rpc.auth import Access
from cutline_common.sql import parameter_sets
from cutline_common.sql.parameters import Parameters, encode

if TYPE_CHECKING:
    from cutline.pep249.cursor import Cursor


def connect(
    address: str,
    token: str | None = None,
    *,
    tls_ca: Path | str | None = None,
    timeout: float = 5.0,
    reconnect_seconds: float = 60.0,
    direct: bool = True,
) -> "Connection":
    """Connect to the scheduler at HOST:PORT.

    `tls_ca` turns TLS on, trusting that authority. A scheduler that does not answer within `timeout` seconds is
    unreachable, but a job that is under way waits `reconnect_seconds` for it to come back. `direct=False` reads every
    result through the scheduler.
    """
    split_address(address)
    access = Access(token, tls_ca=tls_ca, connection=secrets.token_hex(16))
    return Connection(Channel(address, access, timeout, reconnect_seconds), direct)


class Connection:
    """Has its own settings, variables, macros, temporary views and registered tables. Threads may share one."""

    def __init__(self, link: Channel, direct: bool) -> None:
        self.address = link.address
        self.token = link.access.token
        self.on_close: Callable[[], None] | None = None
        self._link = link
        self._delivery = Delivery(link, direct)
        weakref.finalize(self._delivery, link.abandon)

    @property
    def web_url(self) -> str | None:
        """Where the scheduler's web page is, unless it is off."""
        url = urlsplit(self._link.web_url)
        if url.hostname in ("0.0.0.0", "::"):  # It listens on every address, so also on the one that reached it.
            url = url._replace(netloc=f"{self.address.rpartition(':')[0]}:{url.port}")
        return url.geturl() or None

    @property
    def in_transaction(self) -> bool:
        return self._link.script.statements[-1:] == ["BEGIN"]

    def cursor(self) -> "Cursor":
        """A PEP 249 cursor. As with `sql()`, each statement commits by itself unless one has said BEGIN."""
        from cutline.pep249.cursor import Cursor  # It loads DuckDB.

        return Cursor(self, self)

    def sql(
        self, sql: str, parameters: Parameters = None, *, on_progress: Callable[[Progress], None] | None = None
    ) -> Result:
        """Run one statement, or several in order, and wait for the last one's result. Ctrl-C cancels it."""
        return self._submit(sql, parameters, detach=False).result(on_progress)

    def executemany(self, sql: str, rows: Iterable[Parameters]) -> Result:
        """Run a statement for each set of parameters. A change of rows commits once, and counts them all."""
        if not (sets := list(parameter_sets.encode(rows))):
            raise QueryError("executemany requires a non-empty list of parameter sets.")
        return self._submit(sql, None, detach=False, sets=sets).result()

    def submit(self, sql: str, parameters: Parameters = None) -> Job:
        """Return as soon as the statement is planned. The job goes on even if this connection closes."""
        return self._submit(sql, parameters, detach=True)

    def job(self, job_id: str) -> Job:
        """A job that any connection submitted."""
        if not job_id:
            raise CutlineError("A job id cannot be empty.")
        return Job(self._delivery, job_id, [], owned=False)

    def cancel(self, job_id: str) -> bool:
        return self.job(job_id).cancel()

    def report(self, job_id: str) -> dict[str, Any]:
        return self.job(job_id).report()

    def jobs(self) -> list[dict[str, Any]]:
        """Running and recent jobs, newest first."""
        return as_dict(self._link.persist(lambda: self._link.call("Jobs", pb.Nothing())))["jobs"]

    def follow(self, job_id: str | None = None) -> Iterator[dict[str, Any]]:
        """The log's events about jobs, from now on. Given a job, its events from its start to its end."""
        request = pb.FollowRequest(job_id=self.job(job_id).id if job_id is not None else "")
        for lines in self._link.resumable("Follow", lambda: request):
            request.feed, request.position = lines.feed, lines.position
            yield from map(json.loads, lines.json)

    def executors(self) -> list[dict[str, Any]]:
        return as_dict(self._link.persist(lambda: self._link.call("Executors", pb.Nothing())))["executors"]

    def register(self, name: str, data: Any) -> None:
        """Copy an Arrow table, a pandas or Polars DataFrame, or any Arrow stream into a temporary table."""
        Upload(self._link, name, *batches_of(data)).send()

    def unregister(self, name: str) -> None:
        link = self._link

        def send() -> None:
            session = link.session
            link.learn(session, link.call("Register", iter([pb.TablePiece(session=session, name=name)])), {})

        link.persist(send)

    def create_function(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Sequence[Any] | None = None,
        return_type: Any = None,
        *,
        type: Any = "native",
        null_handling: Any = "default",
        exception_handling: Any = "default",
        side_effects: bool = False,
    ) -> Self:
        """Let this connection's SQL call a Python function, as in DuckDB. It runs on the executors."""
        kind = FunctionKind(functions.choice("type", type, "native", "arrow"))
        functions.define(
            self._link, name, function, parameters, return_type, kind, side_effects, null_handling, exception_handling
        )
        return self

    def create_window_function(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Sequence[Any],
        return_type: Any,
        *,
        side_effects: bool = False,
    ) -> Self:
        """For `name(x) OVER (...)`. It gets one partition's arguments as Arrow arrays, and returns an array as long."""
        functions.define(self._link, name, function, parameters, return_type, FunctionKind.WINDOW, side_effects)
        return self

    def remove_function(self, name: str) -> Self:
        functions.remove(self._link, name)
        return self

    def close(self) -> None:
        try:
            self._link.close()
            self._delivery.close()
        finally:
            if self.on_close:
                self.on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Connection to {self.address}>"

    def _submit(self, sql: str, parameters: Parameters, *, detach: bool, sets: list[bytes] | None = None) -> Job:
        limits.check_sql(sql)
        link = self._link
        request = pb.Statement(
            sql=sql, parameters_arrow=encode(parameters), detach=detach, request_id=secrets.token_hex(8)
        )
        events: Any = None

        def send() -> None:
            nonlocal events
            request.session, request.script_version = link.session, link.script.version
            if sets:
                request.parameter_sets = True
                pieces = (pb.TablePiece(session=request.session, name=request.request_id, arrow=each) for each in sets)
                link.send("Bind", pieces)
            events = link.stream("Submit", request)
            next(events)  # Until it is accepted the statement has had no effect, and may be sent again.

        link.unanswered.add(request.request_id)
        try:
            link.persist(send)
            job_id, notices = self._await_job(request.session, events)
            job = Job(self._delivery, job_id, notices, owned=True, events=None if detach else events)
        except KeyboardInterrupt:
            if events:
                events.close()
            with suppress(CutlineError):
                link.call("Cancel", pb.CancelRequest(session=request.session, request_id=request.request_id), 1.0)
            raise
        finally:
            link.unanswered.discard(request.request_id)
        job.warn()
        return job

    def _await_job(self, session: str, events: Iterator[pb.Event]) -> tuple[str, list[str]]:
        notices: list[str] = []
        try:
            for event in events:
                match event.WhichOneof("body"):
                    case "script":
                        self._link.learn(session, event.script, {})
                    case "notice":
                        notices.append(event.notice)
                    case "job_id":
                        return event.job_id, notices
        except Unreachable as error:
            raise Unreachable(f"{error}. The statement had arrived, and may have run.") from None
        return "", notices
