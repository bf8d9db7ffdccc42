"""The part of an executor's memory that keeps runs off the disk."""

import threading

import pyarrow as pa

from cutline_common.config.settings import MIB

SMALLEST_RUN = MIB  # A shorter one costs next to nothing in a file.
LEAST_UNCOPIED = 256 << 10
MOST_EXCESS = 1 / 64


class MemoryBudget:
    def __init__(self, size: int) -> None:
        self.free = size
        self._lock = threading.Lock()

    def take(self, size: int) -> bool:
        """Whether a run of this size is to stay in memory."""
        with self._lock:
            taken = SMALLEST_RUN <= size <= self.free
            if taken:
                self.free -= size
            return taken

    def give_back(self, size: int) -> None:
        with self._lock:
            self.free += size


def keep(buffer: pa.Buffer) -> pa.Buffer:
    """The buffer if it is about all of an allocation of Arrow's, or else a copy, which holds on to nothing more."""
    whole = buffer
    while whole.parent is not None:
        whole = whole.parent
    # What DuckDB exports is not mutable. It has spare room, and DuckDB would touch fresh pages in its place.
    if whole.is_mutable and LEAST_UNCOPIED <= whole.size <= buffer.size * (1 + MOST_EXCESS):
        return buffer
    copy = pa.allocate_buffer(buffer.size)
    pa.FixedSizeBufferWriter(copy).write(buffer)
    return copy
