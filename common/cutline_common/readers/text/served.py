"""Serves DuckDB text that is no file of its own: a span of a file, a mended copy, or a stand-in."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Protocol
from weakref import WeakValueDictionary

from fsspec import AbstractFileSystem

from cutline_common.readers.handles import ReadHandle

PREFIX = "span://task/"


class ServedText(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, start: int, stop: int) -> bytes: ...


spans: dict[str, ServedText] = {}
while_kept: WeakValueDictionary[str, ServedText] = WeakValueDictionary()  # The stand-ins of lake tables.


def served_name(key: str, path: str, base: str) -> str:
    """DuckDB finds the Hive keys in a name, so it keeps those of the file."""
    return "/".join([PREFIX + key, *(folder for folder in path.split("/")[:-1] if "=" in folder), base])


class ServedFiles(AbstractFileSystem):
    protocol = PREFIX.partition(":")[0]
    cachable = False

    def __init__(self, mended: Callable[[str], ServedText]) -> None:
        super().__init__()
        self._mended = mended

    def glob(self, path: str, *_: Any, **__: Any) -> list[str]:
        return [path]

    def isfile(self, path: str) -> bool:
        return True

    exists = isfile

    def isdir(self, path: str) -> bool:
        return False

    def size(self, path: str) -> int:
        return self._text(path).size

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def open(self, path: str, *_: Any, **__: Any) -> ReadHandle:
        text = self._text(path)
        return ReadHandle(self, path, text.size, text.read)

    def _text(self, path: str) -> ServedText:
        return spans.get(path) or while_kept.get(path) or self._mended(path)
