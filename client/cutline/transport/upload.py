"""Sends a table as it is read. Its start is kept, so a small one can be sent again, now or to a later session."""

import io
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from cutline.transport.channel import Channel, table_pieces
from cutline_common.config import limits
from cutline_common.errors import CutlineError, ErrorKind, QueryError
from cutline_common.proto import client_pb2 as pb

_KEPT_BYTES = limits.REGISTERED_BYTES * 5 // 4  # All that the scheduler may hold in memory, with its framing.


class Upload:
    def __init__(self, link: Channel, name: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        self._link, self._name = link, name
        self._unread = _encoded(schema, batches)
        self._kept: list[bytes] | None = []
        self._size = 0
        self._failure: BaseException | None = None  # Of the source.
        self._reading = threading.Lock()  # gRPC reads on a thread of its own, which may outlast its call.
        self._attempt = 0

    def send(self) -> None:
        self._link.persist(self._try)

    def _try(self) -> None:
        link, session = self._link, self._link.session
        with self._reading:
            self._attempt += 1
            if self._kept is None:
                message = f"The connection broke while {self._name} was being sent. Register it again."
                raise QueryError(message, ErrorKind.TRANSIENT)
            pieces = self._pieces(session, self._attempt, list(self._kept))
        try:
            script = link.send("Register", pieces)
        except CutlineError as error:
            raise self._failure or error from None
        small = self._kept is not None and self._name in script.tables
        link.learn(session, script, {self._name: b"".join(self._kept or ())} if small else {})

    def _pieces(self, session: str, attempt: int, again: list[bytes]) -> Iterator[pb.TablePiece]:
        while data := again.pop(0) if again else self._read(attempt):
            yield from table_pieces(session, self._name, data, more=True)
        yield pb.TablePiece(session=session, name=self._name, more=bool(self._failure) or attempt != self._attempt)

    def _read(self, attempt: int) -> bytes:
        with self._reading:
            if attempt != self._attempt:
                return b""
            try:
                data = next(self._unread, b"")
            except BaseException as error:  # gRPC would only log it.
                self._failure = error
                return b""
            self._size += len(data)
            if self._size > _KEPT_BYTES:
                self._kept = None
            elif self._kept is not None and data:
                self._kept.append(data)
            return data


def _encoded(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> Iterator[bytes]:
    sink = _Sink()
    with pa.ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield sink.take()
    yield sink.take()


class _Sink(io.RawIOBase):
    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._parts.append(data)
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)
