"""An open file of one of our filesystems, which DuckDB may read from several threads at once."""

import threading
from collections.abc import Callable

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile


class ReadHandle(AbstractBufferedFile):
    """DuckDB reads a range by a seek and then a read, and holds no lock between them. So a seek is its thread's own."""

    def __init__(
        self,
        filesystem: AbstractFileSystem,
        path: str,
        size: int,
        fetch: Callable[[int, int], bytes],
        read_ahead: int = 0,
    ) -> None:
        self._fetch_range = fetch
        self._read_ahead = read_ahead
        self._sought: dict[int, int] = {}  # By thread, until it reads.
        self._lock = threading.Lock()
        super().__init__(filesystem, path, block_size=read_ahead, cache_type="readahead", size=size)

    def seek(self, loc: int, whence: int = 0) -> int:
        with self._lock:
            place = self._sought[threading.get_ident()] = int(super().seek(loc, whence))
        return place

    def read(self, length: int = -1) -> bytes:
        with self._lock:
            if (start := self._sought.pop(threading.get_ident(), None)) is None:
                start = self.tell()
                self._sought.clear()  # It is read in sequence, by whichever thread is free.
            stop = self.loc = max(start, self.size if length < 0 else min(start + length, self.size))
            if stop - start < self._read_ahead:
                return bytes(self.cache._fetch(start, stop))  # The cache is not safe for threads either.
        return self._fetch_range(start, stop) if start < stop else b""
