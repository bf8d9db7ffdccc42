"""Reads an IPC stream as it arrives on the event loop, on a thread of its own. A slow store holds up its sender."""

import asyncio
import io
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import pyarrow as pa

from cutline_common.config import limits
from cutline_common.errors import ErrorKind, QueryError
from cutline_scheduler.catalog.uploads import Received, StoredUpload
from cutline_scheduler.statements import dispatch

Keep = Callable[[pa.Schema, Iterable[pa.RecordBatch]], Received]

_AHEAD = 4  # Pieces.


async def receive(pieces: AsyncIterator[bytes], keep: Keep) -> Received:
    """If `pieces` raises or this is cancelled, nothing is kept."""
    stream, outcome = _Stream(), Future[Received]()

    def run() -> None:
        try:
            with dispatch.query_errors():
                with _arrow_errors():
                    reader = pa.ipc.open_stream(stream)
                outcome.set_result(keep(reader.schema, _checked(reader, stream)))
        except BaseException as error:
            outcome.set_exception(error)

    outcome.set_running_or_notify_cancel()
    threading.Thread(target=run, name="receiving", daemon=True).start()
    feeding = asyncio.create_task(stream.feed(pieces))
    try:
        return await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        outcome.add_done_callback(lambda _: None if outcome.exception() else discard(outcome.result()))
        raise
    finally:
        feeding.cancel()
        stream.end(QueryError("The upload was cancelled.", ErrorKind.CANCELLED))


def discard(received: Received) -> None:
    if isinstance(received, StoredUpload):
        received.discard()


class _Stream(io.RawIOBase):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pieces = SimpleQueue[bytes | Exception | None]()
        self._room = asyncio.Semaphore(_AHEAD)
        self._rest = memoryview(b"")
        self._ended = False

    async def feed(self, pieces: AsyncIterator[bytes]) -> None:
        try:
            async for piece in pieces:
                self._pieces.put(piece)
                await self._room.acquire()
        except Exception as error:
            self.end(error)
        else:
            self.end(None)

    def end(self, error: Exception | None) -> None:
        self._pieces.put(error)

    def readable(self) -> bool:
        return True

    def read_buffer(self, size: int) -> pa.Buffer:
        """pyarrow prefers it to `read`. Its pool reuses memory, where large bytes would be mapped afresh each time."""
        limits.check_size("A batch", size, limits.BATCH_BYTES, "Send fewer rows in each.")
        buffer = pa.allocate_buffer(size)
        return buffer.slice(0, self.readinto(memoryview(buffer).cast("B")))

    def readinto(self, target: Any) -> int:
        done = 0
        while done < len(target) and self._advance():
            part = self._rest[: len(target) - done]
            target[done : done + len(part)] = part
            self._rest, done = self._rest[len(part) :], done + len(part)
        return done

    def _advance(self) -> bool:
        while not (self._rest or self._ended):
            piece = self._pieces.get()
            self._ended = not isinstance(piece, bytes)
            if isinstance(piece, Exception):
                raise piece
            self._rest = memoryview(piece or b"")
            self._loop.call_soon_threadsafe(self._room.release)
        return bool(self._rest)


def _checked(reader: pa.RecordBatchReader, stream: _Stream) -> Iterator[pa.RecordBatch]:
    """DuckDB would follow a bad offset out of its buffer."""
    with _arrow_errors():
        for batch in reader:
            batch.validate(full=True)
            yield batch
    if stream.read(1):  # It also waits to hear that the call has ended well.
        raise QueryError("The data is not valid Arrow: more follows the end of its stream")


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise QueryError(f"The data is not valid Arrow: {error}") from None
