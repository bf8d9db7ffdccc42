"""A connection's channel and session. It outlasts a restart of the scheduler by building the session again."""

import queue
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import grpc

from cutline.errors import AccessDenied, CutlineWarning, Unreachable
from cutline_common.errors import CutlineError, ErrorKind, QueryError
from cutline_common.proto import client_pb2 as pb
from cutline_common.proto import client_pb2_grpc
from cutline_common.rpc import statuses
from cutline_common.rpc.auth import Access

T = TypeVar("T")

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("SingleThreadedUnaryStream", 1),  # Read a stream on the caller's thread, not on one started for the call.
)
_ENDED = (grpc.StatusCode.OK, statuses.UNKNOWN_SESSION)
_WAKE = ("", "")
_RETRY_SECONDS = 0.1
_CALL_SECONDS = 60.0
_HOLD_SECONDS = 1.0  # How often a hold on the session is checked, and renewed if it has broken.
_PIECE_BYTES = 1 << 20


class SessionLost(CutlineError):
    pass


class Channel:
    def __init__(self, address: str, access: Access, timeout: float, reconnect_seconds: float) -> None:
        self.address = address
        self.access = access
        self.timeout = timeout
        self.reconnect_seconds = reconnect_seconds
        self.script = pb.SessionScript()  # With `tables`, all that the scheduler needs to rebuild the session.
        self.tables: dict[str, bytes] = {}
        self.functions: dict[str, bytes] = {}  # Records, by folded name. The scheduler needs these too.
        self.held: set[str] = set()  # Jobs whose results this connection has yet to release.
        self.unanswered: set[str] = set()  # Requests whose jobs have no id here yet.
        self._closed = threading.Event()
        self._rebuilding = threading.Lock()
        self._learning = threading.Lock()
        self._hold: Any = None  # The call that holds the session named below.
        self._holding = ""
        self._background_calls: queue.SimpleQueue[tuple[str, str] | None] = queue.SimpleQueue()
        self._channel = access.channel(address, _OPTIONS)
        self._stub = client_pb2_grpc.ClientStub(self._channel)
        try:
            self.session = self._open_session()
        except BaseException:
            self._channel.close()
            raise
        self._runner = threading.Thread(target=self._run_background_calls, name="cutline-background", daemon=True)
        self._runner.start()

    def call(self, method: str, request: Any, timeout: float | None = _CALL_SECONDS) -> Any:
        self.check_open()
        try:
            return getattr(self._stub, method)(request, timeout=timeout, metadata=self.access.metadata)
        except grpc.RpcError as error:
            raise self._explain(error) from None

    def stream(self, method: str, request: Any) -> Iterator[Any]:
        self.check_open()
        call = getattr(self._stub, method)(request, metadata=self.access.metadata)
        try:
            yield from call
        except grpc.RpcError as error:
            raise self._explain(error) from None
        except ValueError:
            self.check_open()  # What gRPC raises when another thread closes the channel.
            raise
        finally:
            call.cancel()

    def persist(self, attempt: Callable[[], T], seconds: float | None = None) -> T:
        """Repeat something that is safe to repeat, while the scheduler is away or has forgotten the session."""
        deadline, lost = None, None
        while True:
            session = self.session
            try:
                if session == lost:
                    self._rebuild(session)
                    session = self.session
                return attempt()
            except (SessionLost, Unreachable) as error:
                now = time.monotonic()
                deadline = deadline or now + max(self.timeout, seconds or 0)
                if now > deadline:
                    raise Unreachable(str(error)) from None
                if isinstance(error, SessionLost):
                    lost = session
                else:
                    self._closed.wait(_RETRY_SECONDS)

    def resumable(self, method: str, make_request: Callable[[], Any]) -> Iterator[Any]:
        """A stream that is asked for again whenever it breaks. Each request says where to go on from."""

        def begin() -> tuple[Any, Iterator[Any]]:
            messages = self.stream(method, make_request())
            return next(messages, None), messages

        while True:
            first, rest = self.persist(begin, self.reconnect_seconds)
            with suppress(Unreachable):
                if first is not None:
                    yield first
                    yield from rest
                return
            self._closed.wait(_RETRY_SECONDS)

    def send(self, method: str, requests: Iterator[Any]) -> Any:
        """A call that takes as long as its requests do. Ctrl-C cancels it."""
        self.check_open()
        call = getattr(self._stub, method).future(requests, metadata=self.access.metadata)
        try:
            return call.result()
        except grpc.RpcError as error:
            raise self._explain(error) from None
        finally:
            call.cancel()

    def define(self, name: str, record: bytes) -> None:
        """Give the session a function, or with no bytes take it away."""
        self.persist(lambda: self.call("DefineFunction", _function_pieces(self.session, name, record)))
        with self._learning:
            self.functions = {key: data for key, data in (self.functions | {name: record}).items() if data}

    def learn(self, session: str, script: pb.SessionScript, uploaded: dict[str, bytes]) -> None:
        """Take in what the scheduler says of the session. Threads may hear of its versions out of order."""
        with self._learning:
            if session == self.session and script.version > self.script.version:
                self.script = script
            kept = set(self.script.tables)
            self.tables = {name: data for name, data in (self.tables | uploaded).items() if name in kept}
        if script.has_files:
            self._keep_hold()
            self._background_calls.put(_WAKE)

    def release(self, job_id: str) -> None:
        """Safe to call from the garbage collector, and never waits."""
        self._background_calls.put(("Release", job_id))

    def keep(self, job_id: str) -> None:
        self._background_calls.put(("Keep", job_id))

    def check_open(self) -> None:
        if self._closed.is_set():
            raise CutlineError("The connection is closed.")

    def close(self) -> None:
        if self._closed.is_set():
            return
        with suppress(CutlineError):
            for request_id in list(self.unanswered):
                self.call("Cancel", pb.CancelRequest(session=self.session, request_id=request_id), self.timeout)
            if self.held:
                self.call("Release", pb.JobIds(job_ids=list(self.held)), self.timeout)
            self.call("CloseSession", pb.SessionRef(session=self.session), self.timeout)
        self._closed.set()
        self._channel.close()
        self.abandon()
        self._runner.join()

    def abandon(self) -> None:
        """End the thread, which would otherwise keep a forgotten connection's channel open."""
        self._background_calls.put(None)

    def _run_background_calls(self) -> None:
        while queued := self._next_call():
            method, job_id = queued
            # What cannot be released expires by itself. gRPC raises ValueError on a channel that has just closed.
            with suppress(CutlineError, ValueError):
                self.call(method, pb.JobIds(job_ids=[job_id]), self.timeout)
            if method == "Release":
                self.held.discard(job_id)
        if self._hold:
            self._hold.cancel()

    def _next_call(self) -> tuple[str, str] | None:
        while True:
            with suppress(queue.Empty):
                if (queued := self._background_calls.get(timeout=_HOLD_SECONDS if self._hold else None)) != _WAKE:
                    return queued
            if self.script.has_files:
                self._keep_hold()

    def _keep_hold(self) -> None:
        """An open call tells the scheduler that the owner of the temporary tables lives, and its end that it died."""
        with self._learning, suppress(ValueError):  # The channel has just closed.
            if self._holding != self.session or (self._hold.done() and self._hold.code() not in _ENDED):
                self._holding = self.session
                request = pb.SessionRef(session=self._holding)
                self._hold = self._stub.HoldSession.future(request, metadata=self.access.metadata)

    def _open_session(self) -> str:
        opened = self.call("OpenSession", pb.Nothing(), self.timeout)
        self.web_url: str = opened.web_url
        self.read_only: bool = opened.read_only
        return opened.session

    def _rebuild(self, lost: str) -> None:
        with self._rebuilding:
            if self.session != lost:
                return
            session = self._open_session()
            if self.tables or self.functions or self.script.statements:
                for warning in self.call("RestoreSession", self._snapshot(session), None).warnings:
                    warnings.warn(warning, CutlineWarning, stacklevel=2)
            with self._learning:
                self.session, self.script.version = session, 0

    def _snapshot(self, session: str) -> Iterator[pb.SnapshotPiece]:
        for name, data in self.tables.items():
            yield from (pb.SnapshotPiece(session=session, table=piece) for piece in table_pieces(session, name, data))
        for name, data in self.functions.items():
            yield from (pb.SnapshotPiece(session=session, function=each) for each in _function_pieces("", name, data))
        yield from (pb.SnapshotPiece(session=session, statement=sql) for sql in self.script.statements)

    def _explain(self, error: Any) -> CutlineError:
        code, detail = error.code(), error.details() or ""
        if self._closed.is_set():
            return CutlineError("The connection is closed.")
        if code == statuses.UNKNOWN_SESSION:
            return SessionLost(detail)
        if code == grpc.StatusCode.UNAUTHENTICATED:
            problem = "refused the token" if self.access.token else "needs a token"
            return AccessDenied(f"The scheduler at {self.address} {problem}.")
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return CutlineError(f"The server at {self.address} is not a Cutline scheduler of this version.")
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return Unreachable(f"Cannot reach the scheduler at {self.address}: it did not answer in time.")
        if kind := dict(error.trailing_metadata() or ()).get(statuses.KIND_HEADER):
            return QueryError(detail, ErrorKind(kind))
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):  # A server that stops cancels its calls.
            cause = detail.rpartition("last error: ")[2]
            if "failed to connect" in detail and "Socket closed" in cause and not self.access.tls_ca:
                cause += " (if it uses TLS, name the authority to trust)"
            return Unreachable(f"Cannot reach the scheduler at {self.address}: {cause}")
        return QueryError(f"The call failed with {code.name}: {detail}", ErrorKind.INTERNAL)


def table_pieces(session: str, name: str, data: bytes, *, more: bool = False) -> Iterator[pb.TablePiece]:
    for start in range(0, max(1, len(data)), _PIECE_BYTES):
        yield pb.TablePiece(session=session, name=name, arrow=data[start : start + _PIECE_BYTES], more=more)


def _function_pieces(session: str, name: str, data: bytes) -> Iterator[pb.FunctionPiece]:
    for start in range(0, max(1, len(data)), _PIECE_BYTES):
        yield pb.FunctionPiece(session=session, name=name, record=data[start : start + _PIECE_BYTES])


class ResultHandle:
    """Frees a job's result on `release()`, or when nothing refers to it any more."""

    def __init__(self, link: Channel, job_id: str) -> None:
        link.held.add(job_id)
        self.release = weakref.finalize(self, link.release, job_id)
