"""Fetches a result's first parts while its last ones are still being made."""

import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.proto import client_pb2 as pb

MOST_BYTES = 256 * MIB  # The caller may want only a few rows, or all in bounded memory.
LEAST_PART_BYTES = MIB
_CHECK_SECONDS = 0.05

Read = Callable[[Callable[[], None]], Iterable[pa.RecordBatch]]  # Takes what to call while it waits.


class ReadAhead:
    """Of one result. It stops when nothing refers to it."""

    def __init__(self) -> None:
        self._room = MOST_BYTES
        self._parts: dict[tuple[str, int], Future[list[pa.RecordBatch]]] = {}
        self._thread = ThreadPoolExecutor(1, "cutline-read-ahead")
        self._stopped = threading.Event()
        weakref.finalize(self, self._stopped.set)

    def offer(self, part: pb.Part, read: Read) -> None:
        key = (part.edition, part.index)
        if part.index + 1 < part.count and LEAST_PART_BYTES <= part.size <= self._room and key not in self._parts:
            self._room -= part.size
            self._parts[key] = self._thread.submit(read_whole, read, self._stopped)

    def close(self) -> None:
        """Begin no more parts."""
        self._thread.shutdown(wait=False, cancel_futures=True)

    def stop(self) -> None:
        """Give up the part that is on its way too."""
        self._stopped.set()

    def take(self, part: pb.Part, waiting: Callable[[], None]) -> list[pa.RecordBatch] | None:
        """Its rows, once, if it was begun. Raises what its read raised."""
        fetch = self._parts.pop((part.edition, part.index), None)
        if fetch is None or fetch.cancel() or (self._stopped.is_set() and (not fetch.done() or fetch.exception())):
            return None
        while not wait([fetch], _CHECK_SECONDS).done:
            waiting()
        return fetch.result()


def read_whole(
    read: Read, stopped: threading.Event, waiting: Callable[[], None] = lambda: None
) -> list[pa.RecordBatch]:
    def check() -> None:
        if stopped.is_set():
            raise QueryError("The read was stopped", ErrorKind.CANCELLED)
        waiting()

    batches = []
    for batch in read(check):
        check()
        batches.append(batch)
    return batches
