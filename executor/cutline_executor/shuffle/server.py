"""Serves an executor's outputs over Arrow Flight: a `locate` action, and slices by ticket or as a loan."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
import pyarrow as pa
from pyarrow import flight

from cutline_common.config.settings import MIB
from cutline_common.errors import CutlineError, LostInput
from cutline_common.rpc import loans
from cutline_common.rpc.auth import HEADER, Access
from cutline_common.rpc.shuffle import Borrow, Fetch, Locate, Refusal, RunSlice
from cutline_executor.shuffle.store import Store

MESSAGE_LENGTH = 500
SENDING_BYTES = 256 * MIB  # While answers of this size are on their way, further fetches wait.
WAITING_CHECK_SECONDS = 1.0
# Each buffer of a batch is compressed by itself, which is slow and gains less if it is small.
BLOCK_BYTES = 256 << 10
_PLAIN = pa.ipc.IpcWriteOptions(use_threads=False)
# On click events this leaves 0.34 of the bytes, where LZ4 leaves 0.55. Level 3 takes twice as long and gains nothing.
_COMPRESSED = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)


class ShuffleServer:
    """Serves from the moment that it is made."""

    def __init__(self, store: Store, listen: str, access: Access) -> None:
        try:
            self._service = _Service(store, listen, access)
        except (pa.ArrowException, flight.FlightError) as error:
            raise CutlineError(f"Cannot serve shuffle data on {listen}: {error}") from None
        self.port: int = self._service.port

    def stop(self) -> None:
        self._service.shutdown()


class _TokenMiddleware(flight.ServerMiddlewareFactory):
    def __init__(self, access: Access) -> None:
        self._access = access

    def start_call(self, info: flight.CallInfo, headers: dict[str, list[str]]) -> None:
        if not self._access.admits(next(iter(headers.get(HEADER, ())), None)):
            raise flight.FlightUnauthenticatedError("The token is missing or wrong")


class _Sending(flight.ServerMiddlewareFactory):
    """Bounds the rows that are held for sending, however many readers ask at once."""

    def __init__(self) -> None:
        self.size = 0
        self.changed = threading.Condition()

    def start_call(self, info: flight.CallInfo, headers: dict[str, list[str]]) -> "_Turn | None":
        return _Turn(self) if info.method in (flight.FlightMethod.DO_GET, flight.FlightMethod.DO_EXCHANGE) else None


class _Turn(flight.ServerMiddleware):
    """One fetch's part of that bound. Flight sends the rows after `do_get` has returned."""

    def __init__(self, sending: _Sending) -> None:
        self._sending = sending
        self._size = 0

    def take(self, size: int, context: flight.ServerCallContext) -> bool:
        """False if the reader gave up first."""
        sending = self._sending
        with sending.changed:
            while not context.is_cancelled():
                if sending.size < SENDING_BYTES:
                    sending.size += size
                    self._size = size
                    return True
                sending.changed.wait(WAITING_CHECK_SECONDS)
        return False

    def call_completed(self, exception: Exception | None) -> None:
        with self._sending.changed:
            self._sending.size -= self._size
            self._sending.changed.notify_all()


class _Service(flight.FlightServerBase):
    def __init__(self, store: Store, listen: str, access: Access) -> None:
        self._store = store
        self._sending = _Sending()
        middleware = {"token": _TokenMiddleware(access), "sending": self._sending}
        super().__init__(**access.flight_server_arguments(listen), middleware=middleware)

    def do_action(self, context: flight.ServerCallContext, action: flight.Action) -> list[bytes | pa.Buffer]:
        with _flight_errors():
            request = msgspec.msgpack.decode(action.body, type=Locate)
            slices = self._store.locate(request)
            answer = [msgspec.msgpack.encode(slices)]
            if slices and sum(run_slice.size for run_slice in slices) < request.eager_bytes:
                batches = self._store.fetch(Fetch(request.job, request.stage, tuple(slices), request.columns))
                sink, options = pa.BufferOutputStream(), _COMPRESSED if request.compress else _PLAIN
                with pa.ipc.new_stream(sink, batches[0].schema, options=options) as writer:
                    writer.write(_blocks(batches, slices))
                answer.append(sink.getvalue())
            return answer

    def do_get(self, context: flight.ServerCallContext, ticket: flight.Ticket) -> flight.RecordBatchStream:
        with _flight_errors():
            request = msgspec.msgpack.decode(ticket.ticket, type=Fetch)
            return flight.RecordBatchStream(self._rows(request, context), _COMPRESSED if request.compress else _PLAIN)

    def do_exchange(
        self,
        context: flight.ServerCallContext,
        descriptor: flight.FlightDescriptor,
        reader: flight.MetadataRecordBatchReader,
        writer: flight.MetadataRecordBatchWriter,
    ) -> None:
        with _flight_errors():
            request = msgspec.msgpack.decode(descriptor.command, type=Borrow)
            with loans.lend(self._rows(request.fetch, context), request.seal) as loan:
                writer.write_metadata(msgspec.msgpack.encode(loan))
                next(iter(reader), None)  # Until the reader has its copy, has gone, or has run out of time.

    def _rows(self, request: Fetch, context: flight.ServerCallContext) -> pa.Table:
        if not context.get_middleware("sending").take(round(request.size), context):
            raise MemoryError("Other answers took all the room")
        return _blocks(self._store.fetch(request), request.slices)


def _blocks(batches: list[pa.RecordBatch], slices: Sequence[RunSlice]) -> pa.Table:
    """The slices' batches, with small neighbours joined."""
    groups: list[list[pa.RecordBatch]] = []
    room = 0.0
    for batch, run_slice in zip(batches, slices, strict=True):
        if not groups or run_slice.size > room:
            groups.append([])
            room = BLOCK_BYTES
        groups[-1].append(batch)
        room -= run_slice.size
    return pa.Table.from_batches([pa.concat_batches(group) if len(group) > 1 else group[0] for group in groups])


@contextmanager
def _flight_errors() -> Iterator[None]:
    """Flight would send any other exception with its traceback."""
    try:
        yield
    except Exception as error:
        if isinstance(error, LostInput):
            refusal = Refusal(str(error), error.outputs)
        elif isinstance(error, MemoryError):
            refusal = Refusal("it has no memory for the answer", (), busy=True)
        else:
            refusal = Refusal(f"A shuffle request failed: {type(error).__name__}: {error}"[:MESSAGE_LENGTH], ())
        raise flight.FlightServerError("Refused", msgspec.msgpack.encode(refusal)) from None
