"""The object store as DuckDB's readers see it: read-only, and with one request for each range that they want."""

from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from cutline_common import object_store
from cutline_common.errors import QueryError
from cutline_common.files import format_of, is_glob
from cutline_common.scans import File, Format

_TEXT_READ_AHEAD = 4 << 20


class ObjectFiles(AbstractFileSystem):
    protocol = "s3"
    cachable = False

    def glob(self, path: str, *_: Any, **__: Any) -> list[str]:
        if is_glob(path) and (matches := object_store.glob(path)):
            return matches
        return [path] if self.isfile(path) else []

    def isfile(self, path: str) -> bool:
        return object_store.stamps([path])[path] is not None

    exists = isfile

    def isdir(self, path: str) -> bool:
        return object_store.has_folder(path)

    def size(self, path: str) -> int:
        return _stamp(path).size

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(_stamp(path).modified // 10**9, UTC)

    def open(self, path: str, mode: str = "rb", *_: Any, **__: Any) -> AbstractBufferedFile:
        if mode != "rb":
            raise QueryError(f"Cannot write {path} from inside a query")
        return _Object(self, _stamp(path))


class _Object(AbstractBufferedFile):
    def __init__(self, filesystem: ObjectFiles, file: File) -> None:
        self.file = file
        cache = "readahead" if format_of(file.path) in (Format.CSV, Format.JSON) else "none"
        super().__init__(filesystem, file.path, block_size=_TEXT_READ_AHEAD, cache_type=cache, size=file.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return object_store.read(self.file, start, end)


def _stamp(url: str) -> File:
    file = object_store.stamps([url])[url]
    if file is None:
        raise QueryError(f"Cannot access {url}: there is no such object")
    return file
