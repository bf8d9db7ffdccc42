"""Requests to executors' shuffle servers.

Every request is small, complete in itself and under a deadline. So a frozen peer costs a bounded wait, and a slow
reader, which only asks for its next page later, holds nothing on the server.

A holder that is only slow has lost nothing. It is asked again, on a new connection, for half as much in twice the
time. One that is frozen or cut off fails to take that connection.
"""

import copy
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import msgspec
import pyarrow as pa
from msgspec.structs import replace
from pyarrow import flight

from cutline_common.config.settings import MIB
from cutline_common.errors import ErrorKind, LostInput, QueryError
from cutline_common.plan.tasks import TaskId
from cutline_common.rpc import loans
from cutline_common.rpc.auth import Access
from cutline_common.rpc.hosts import is_this_host
from cutline_common.rpc.shuffle import Borrow, Fetch, Locate, Refusal, RunSlice, paginate

T = TypeVar("T")

DEADLINE_SECONDS = 20.0
MOST_DOUBLINGS = 4  # Of the deadline. A holder that takes connections but cannot answer in that time is stuck.
CHECK_SECONDS = 0.05
FETCH_BYTES = 8 * MIB
_RESULT_FETCH_BYTES = 2 * FETCH_BYTES  # A client has no work to do between fetches, so each request shows.
LEAST_LOAN_BYTES = 512 << 10  # Less is sent sooner than a loan is ended.
_MAX_IN_FLIGHT = 64
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.http2.max_frame_size", 8 * MIB),  # The defaults cut a page into many frames, and wait between them.
    ("grpc.http2.lookahead_bytes", FETCH_BYTES),
    ("grpc.max_metadata_size", MIB),  # A refusal, with its list of lost outputs, travels as metadata.
]
_READ_OPTIONS = pa.ipc.IpcReadOptions(ensure_alignment=pa.ipc.Alignment.DataTypeSpecific, use_threads=False)

Located = dict[RunSlice, pa.RecordBatch | None]


@dataclass
class _Peer:
    channel: flight.FlightClient
    remote: bool
    lends: bool  # Until a loan could not be read.


class _SlowError(Exception):
    """The holder may yet answer, if it is asked again from this time on."""

    def __init__(self, cause: str, not_before: float = 0.0) -> None:
        super().__init__(cause)
        self.not_before = not_before


@dataclass(frozen=True)
class Answer(Generic[T]):
    """A request on its way. Only `result` repeats it, so one that nobody waits for ends by its first deadline."""

    result: Callable[[], T]


class ShuffleClient:
    def __init__(self, access: Access, deadline_seconds: float = DEADLINE_SECONDS) -> None:
        self._access = access
        self._deadline_seconds = deadline_seconds
        self._check: Callable[[], None] = lambda: None
        self._shared_memory = False
        self._peers: dict[str, _Peer] = {}
        self._doublings: dict[str, int] = {}  # For the holders that have been slow of late.
        self._threads = ThreadPoolExecutor(_MAX_IN_FLIGHT, thread_name_prefix="shuffle-fetch")

    def checking(self, check: Callable[[], None]) -> Self:
        """The same connections, for a reader that calls `check` while it waits. That raises to end the wait."""
        view = copy.copy(self)
        view._check = check
        return view

    def sharing(self, shared_memory: bool) -> Self:
        """The same connections, for a reader that may borrow rows from holders on its host."""
        view = copy.copy(self)
        view._shared_memory = shared_memory
        return view

    def locate(self, address: str, request: Locate, doublings: int = 0) -> Answer[Located]:
        """The slices, each with its rows if the holder sent them too."""

        def ask(peer: _Peer, options: flight.FlightCallOptions) -> Located:
            body = msgspec.msgpack.encode(replace(request, compress=peer.remote))
            found, *rows = peer.channel.do_action(flight.Action("locate", body), options)
            slices = msgspec.msgpack.decode(found.body, type=list[RunSlice])
            if not rows:
                return dict.fromkeys(slices)
            blocks = list(pa.ipc.open_stream(rows[0].body, options=_READ_OPTIONS))
            return dict(zip(slices, _by_slice(blocks, slices), strict=True))

        def again(doublings: int) -> Located:
            return self.locate(address, replace(request, eager_bytes=0), doublings).result()

        return self._send(address, request, doublings, ask, again)

    def fetch(self, address: str, request: Fetch, doublings: int = 0) -> Answer[list[pa.RecordBatch]]:
        """A batch for each slice."""

        def ask(peer: _Peer, options: flight.FlightCallOptions) -> list[pa.RecordBatch]:
            if self._shared_memory and peer.lends and request.size >= LEAST_LOAN_BYTES:
                if stream := _borrow(peer.channel, request, options):
                    return _by_slice(list(pa.ipc.open_stream(stream, options=_READ_OPTIONS)), request.slices)
                peer.lends = False
            ticket = flight.Ticket(msgspec.msgpack.encode(replace(request, compress=peer.remote)))
            return _by_slice(peer.channel.do_get(ticket, options).read_all().to_batches(), request.slices)

        def again(doublings: int) -> list[pa.RecordBatch]:
            half = max(1, math.ceil(request.size / 2))
            parts = (replace(request, slices=page) for page in paginate(request.slices, half))
            batches = [batch for part in parts for batch in self.fetch(address, part, doublings).result()]
            return _by_slice(batches, request.slices)

        return self._send(address, request, doublings, ask, again)

    def read_result(self, address: str, task_id: TaskId) -> Iterator[pa.RecordBatch]:
        """A task's whole output, in order."""
        job, stage = task_id.job, task_id.stage
        slices = self.locate(address, Locate(job, stage, ((task_id.task, task_id.attempt),), None)).result()
        pages = (self.fetch(address, Fetch(job, stage, page, None)) for page in paginate(slices, _RESULT_FETCH_BYTES))
        for page in one_ahead(pages):
            yield from page.result()

    def _send(
        self,
        address: str,
        request: Locate | Fetch,
        doublings: int,
        ask: Callable[[_Peer, flight.FlightCallOptions], T],
        again: Callable[[int], T],
    ) -> Answer[T]:
        doublings = max(doublings, self._doublings.get(address, 0))
        sent = self._threads.submit(self._call, address, request, doublings, ask)

        def result() -> T:
            try:
                return self._await(sent)
            except _SlowError as slow:
                if doublings == MOST_DOUBLINGS:
                    raise self._lost(address, request, str(slow)) from None
                not_before = slow.not_before
            self._check()
            while time.monotonic() < not_before:
                time.sleep(CHECK_SECONDS)
                self._check()
            return again(doublings + 1)

        return Answer(result)

    def _await(self, sent: Future[T]) -> T:
        while True:
            try:
                return sent.result(CHECK_SECONDS)
            except TimeoutError:
                self._check()

    def _call(
        self, address: str, request: Locate | Fetch, doublings: int, ask: Callable[[_Peer, flight.FlightCallOptions], T]
    ) -> T:
        seconds, started = self._deadline_seconds * 2**doublings, time.monotonic()
        options = flight.FlightCallOptions(seconds, headers=self._access.flight_headers, read_options=_READ_OPTIONS)
        try:
            answer = ask(self._peer(address), options)
        except MemoryError:
            raise
        except flight.FlightTimedOutError:
            self._peers.pop(address, None)
            self._doublings[address] = min(doublings + 1, MOST_DOUBLINGS)
            raise _SlowError(f"it did not answer in time ({seconds:g} s)") from None
        except (pa.ArrowException, flight.FlightError, OSError, UnicodeError) as error:
            # gRPC reports some broken connections as server errors too, but only the holder adds a detail.
            if isinstance(error, flight.FlightServerError) and error.extra_info:
                refusal = msgspec.msgpack.decode(error.extra_info, type=Refusal)
                message = f"{refusal.message} (at {address})"
                if refusal.busy:
                    raise _SlowError(refusal.message, time.monotonic() + seconds / 8) from None
                if refusal.lost:
                    raise LostInput(message, request.stage, refusal.lost) from None
                raise QueryError(message, ErrorKind.INTERNAL) from None
            raise self._lost(address, request, _cause(error)) from None
        if doublings and isinstance(request, Fetch) and time.monotonic() - started < seconds / 8:
            self._doublings[address] = doublings - 1
        return answer

    def _lost(self, address: str, request: Locate | Fetch, cause: str) -> LostInput:
        self._peers.pop(address, None)  # A failed channel would go on failing until its backoff ends.
        self._doublings.pop(address, None)
        message = f"Cannot fetch the output of stage {request.stage} from {address}: {cause}"
        return LostInput(message, request.stage, request.outputs)

    def _peer(self, address: str) -> _Peer:
        if peer := self._peers.get(address):
            return peer
        remote = not is_this_host(address)
        # Despite its name, this is the time that gRPC gives a connection to come up.
        connecting = ("grpc.min_reconnect_backoff_ms", round(1000 * max(1.0, self._deadline_seconds / 2)))
        arguments = self._access.flight_client_arguments(address)
        channel = flight.FlightClient(**arguments, generic_options=[*_CHANNEL_OPTIONS, connecting])
        return self._peers.setdefault(address, _Peer(channel, remote, lends=not remote and bool(loans.namespace())))

    def close(self) -> None:
        """Requests in flight are not awaited: each ends by its deadline, and its channel closes with it."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._peers.clear()


def _borrow(channel: flight.FlightClient, request: Fetch, options: flight.FlightCallOptions) -> pa.Buffer | None:
    """The rows as an IPC stream, or None if the holder's memory cannot be read. The loan lasts as long as the call."""
    seal = secrets.token_bytes(16)
    descriptor = flight.FlightDescriptor.for_command(msgspec.msgpack.encode(Borrow(request, seal)))
    call, answers = channel.do_exchange(descriptor, options)
    with call:
        for answer in answers:
            with suppress(OSError):
                return loans.copy(msgspec.msgpack.decode(answer.app_metadata, type=loans.Loan), seal)
            break
    return None


def _by_slice(blocks: list[pa.RecordBatch], slices: Sequence[RunSlice]) -> list[pa.RecordBatch]:
    """The same rows, as a batch for each slice."""
    wanted, arrived = [run_slice.rows for run_slice in slices], [block.num_rows for block in blocks]
    if wanted == arrived:
        return blocks
    if sum(wanted) != sum(arrived):
        raise OSError("its answer was cut short")
    batches, index, at = [], 0, 0
    for rows in wanted:
        parts = []
        while rows:
            taken = min(rows, arrived[index] - at)
            parts.append(blocks[index].slice(at, taken))
            rows, at = rows - taken, at + taken
            if at == arrived[index]:
                index, at = index + 1, 0
        batches.append(parts[0] if len(parts) == 1 else pa.concat_batches(parts))
    return batches


def _cause(error: Exception) -> str:
    if isinstance(error, flight.FlightUnauthenticatedError):
        return "it refused the token"
    return str(error).split(". gRPC client debug context")[0]


def one_ahead(requests: Iterable[T]) -> Iterator[T]:
    """Each item once the next has been made too, so that the next page travels while this one is used."""
    pending: list[T] = []
    for request in requests:
        pending.append(request)
        if len(pending) == 2:
            yield pending.pop(0)
    yield from pending
