"""Serves DuckDB a span of a text file as if it were a file, since its readers take no range of bytes."""

import re
import secrets
from datetime import UTC, datetime
from typing import Any, Self

import duckdb
from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from cutline_common.files import read_bytes
from cutline_common.sandbox import SPAN_PREFIX
from cutline_common.scans import FilePart
from cutline_common.settings import MIB
from cutline_common.storage import Storage

_PROTOCOL = SPAN_PREFIX.partition(":")[0]
_LINE_NUMBER = re.compile(r"(on Line: |in line |record/value )(\d+)")

_served: dict[str, "_Span"] = {}


class _Span:
    def __init__(self, piece: FilePart, storage: Storage) -> None:
        assert piece.span
        self.file = piece.file
        self.start, self.stop = piece.span[0], piece.span[1] or piece.file.size
        self.storage = storage

    def read(self, start: int, stop: int) -> bytes:
        return read_bytes(self.file, self.start + start, min(self.start + stop, self.stop), self.storage)

    def lines_before(self) -> int:
        blocks = (range(start, min(start + 16 * MIB, self.start)) for start in range(0, self.start, 16 * MIB))
        return sum(read_bytes(self.file, block.start, block.stop, self.storage).count(b"\n") for block in blocks)


class Spans:
    """The spans of one scan. Their names are random, and work only until it ends."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, storage: Storage) -> None:
        self._connection = connection
        self._storage = storage
        self._names: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in self._names:
            del _served[name]

    def name(self, piece: FilePart) -> str:
        if not self._connection.filesystem_is_registered(_PROTOCOL):
            self._connection.register_filesystem(_SpanFiles())
        *folders, base = piece.file.path.split("/")
        # DuckDB finds the Hive keys in the name.
        name = "/".join([SPAN_PREFIX + secrets.token_hex(16), *(folder for folder in folders if "=" in folder), base])
        _served[name] = _Span(piece, self._storage)
        self._names.append(name)
        return name

    def owns(self, name: str) -> bool:
        return name in self._names

    def translate(self, message: str) -> str:
        """An error about a span, made into one about its file."""
        name = next((name for name in self._names if name in message), None)
        if name is None:
            return message
        span = _served[name]
        message = _LINE_NUMBER.sub(lambda line: f"{line[1]}{int(line[2]) + span.lines_before()}", message, count=1)
        return message.replace(name, span.file.path)


class _SpanFiles(AbstractFileSystem):
    protocol = _PROTOCOL
    cachable = False

    def glob(self, path: str, *_: Any, **__: Any) -> list[str]:
        return [path] if path in _served else []

    def isfile(self, path: str) -> bool:
        return path in _served

    exists = isfile

    def isdir(self, path: str) -> bool:
        return False

    def size(self, path: str) -> int:
        return _served[path].stop - _served[path].start

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def open(self, path: str, *_: Any, **__: Any) -> AbstractBufferedFile:
        return _SpanFile(self, path, cache_type="none", size=self.size(path))


class _SpanFile(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        return _served[self.path].read(start, end)
