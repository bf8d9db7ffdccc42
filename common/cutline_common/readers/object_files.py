"""The object store as DuckDB's readers see it: read-only, and with one request for each range that they want."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fsspec import AbstractFileSystem

from cutline_common.errors import QueryError
from cutline_common.plan.scans import File, Format
from cutline_common.readers.handles import ReadHandle
from cutline_common.storage.paths import format_of, is_glob
from cutline_common.storage.s3 import objects

_TEXT_READ_AHEAD = 4 << 20


class ObjectFiles(AbstractFileSystem):
    protocol = "s3"
    cachable = False

    def __init__(self, *, shared: bool) -> None:
        super().__init__()
        self._shared = shared
        self._snapshot: objects.Snapshot | None = None

    def glob(self, path: str, *_: Any, **__: Any) -> list[str]:
        with self._as_owner():
            if is_glob(path) and (matches := objects.glob(path)):
                return matches
        return [path] if self.isfile(path) else []

    def isfile(self, path: str) -> bool:
        return self._find(path) is not None

    exists = isfile

    def isdir(self, path: str) -> bool:
        return objects.has_folder(path)

    def size(self, path: str) -> int:
        return self._version(path).size

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self._version(path).modified // 10**9, UTC)

    def open(self, path: str, mode: str = "rb", *_: Any, **__: Any) -> ReadHandle:
        if mode != "rb":
            raise QueryError(f"Cannot write {path} from inside a query")
        file = self._version(path)
        read_ahead = _TEXT_READ_AHEAD if format_of(file.path) in (Format.CSV, Format.JSON) else 0
        return ReadHandle(self, file.path, file.size, partial(objects.read, file), read_ahead)

    def _version(self, url: str) -> File:
        file = self._find(url)
        if file is None:
            raise QueryError(f"Cannot access {url}: there is no such object")
        return file

    def _find(self, url: str) -> File | None:
        with self._as_owner():
            return objects.versions([url])[url]

    @contextmanager
    def _as_owner(self) -> Iterator[None]:
        """DuckDB opens files on threads of its own too. They see what the thread that owns the instance sees."""
        seen = objects.snapshot.get()
        if not self._shared:
            seen = self._snapshot = seen or self._snapshot or objects.Snapshot()
        token = objects.snapshot.set(seen)
        try:
            yield
        finally:
            objects.snapshot.reset(token)
