"""A copy of a text file in UTF-8, with one kind of line end, and with its title and its lines of spaces emptied.

The copy's name holds the file's path and the reader's options, so any node can make it again when DuckDB opens it.
"""

import codecs
import io
import mmap
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
from cachetools import LRUCache, TTLCache, cached

from cutline_common.config.settings import MIB
from cutline_common.errors import QueryError
from cutline_common.plan.scans import File, Format
from cutline_common.readers.text.calls import SAMPLE_ROWS, ReaderCall
from cutline_common.readers.text.served import PREFIX, served_name
from cutline_common.readers.text.shape import Shape, blank_lines, carriage_returns, mixes_line_ends, shape_of
from cutline_common.storage import files
from cutline_common.storage.paths import COMPRESSIONS, compression_of
from cutline_common.storage.scope import Storage

STATE_ENCODING = "State its encoding, as in encoding = 'cp1252', among the options of read_csv or read_json"
_NAME = re.compile(rf"{PREFIX}mended-([0-9a-f]+)/(?:[^/\n]*=[^/\n]*/)*text")
_HEAD = 8 * MIB
_TAIL = 4096
_TOTAL = re.compile(rb'\n"?(?:grand )?totals?:?"?[,;\t|][^\n]*\s*\Z', re.I)
_WORKBOOK = re.compile(
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.{0,4096}?(\[Content_Types\]|xl/|_rels/|docProps/|opendocument)", re.S
)


def workbook_error(path: str) -> QueryError:
    return QueryError(f"{path} is a workbook, which Cutline does not read. Save the sheet as CSV, and read that")


def mended_name(path: str, call: ReaderCall) -> str:
    return served_name(f"mended-{msgspec.msgpack.encode([path, call.function, call.stated]).hex()}", path, "text")


def origin(name: str) -> tuple[str, ReaderCall | None]:
    """The file behind a name, and the call that it is mended for, if it is."""
    if not (match := _NAME.fullmatch(name)):
        return name, None
    path, function, stated = msgspec.msgpack.decode(bytes.fromhex(match[1]), type=tuple[str, str, str])
    return path, ReaderCall(function, stated)


def with_real_names(message: str) -> str:
    return _NAME.sub(lambda name: origin(name[0])[0], message)


@cached(LRUCache(20_000), lock=threading.Lock())
def examine(file: File, call: ReaderCall, storage: Storage) -> tuple[bool, Shape]:
    """Whether a file needs mending, and its shape. Refuses what is not text."""
    head = head_of(file, call, storage)
    if not (call.option("encoding") == "latin-1" or call.ignores_errors):
        try:
            codecs.utf_8_decode(head, "strict", False)
        except UnicodeDecodeError as error:
            line = head.count(b"\n", 0, error.start) + 1
            raise QueryError(f"{file.path} is not valid UTF-8, on line {line}. {STATE_ENCODING}") from None
    if call.format == Format.JSON:
        return bool(_encoding(call)) or head.startswith(codecs.BOM_UTF8), Shape()
    head = head.removeprefix(codecs.BOM_UTF8)
    shape = shape_of(head, call)
    mixed = not call.states("new_line") and mixes_line_ends(head, shape, call)
    tail = head[-_TAIL:]
    if len(head) < file.size and not (_compression(file.path, call) or _encoding(call)):
        tail = files.read_bytes(file, max(0, file.size - _TAIL), file.size, storage)
    spaces = any(blank_lines(head, shape, call)) or any(blank_lines(tail[len(tail.rstrip()) :], shape, call))
    shape = replace(shape, mixed_line_ends=mixed, total_row=shape.width > 1 and bool(_TOTAL.search(tail)))
    return bool(_encoding(call) or shape.padded_title or spaces or mixed), shape


class Copy:
    """In a file without a name, which the system removes once nothing uses it."""

    def __init__(self, blocks: Iterable[bytes], compression: str | None = None) -> None:
        with tempfile.TemporaryFile() as file:
            self.descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self.descriptor)
            with pa.output_stream(pa.PythonFile(file, "w"), compression=compression) as out:
                for block in blocks:
                    out.write(block)
        self.size = os.fstat(self.descriptor).st_size

    def read(self, start: int, stop: int) -> bytes:
        return os.pread(self.descriptor, max(0, stop - start), start)


def open_mended(storage: Storage, name: str) -> Copy:
    path, call = origin(name)
    storage.check(path)
    (file,) = files.versions([path], storage)
    if not (file and call):
        raise QueryError(f"{path} was removed during the query, or this executor cannot see it")
    return _copy(file, call, storage)


@cached(TTLCache(48, ttl=60), lock=threading.Lock())
def _copy(file: File, call: ReaderCall, storage: Storage) -> Copy:
    _, shape = examine(file, call, storage)
    copy = Copy(_blocks(file, call, storage))
    if shape.mixed_line_ends:
        with _mapped(copy) as text:
            copy = Copy(_without(text, carriage_returns(text, shape, call)))
    with _mapped(copy) as text:  # DuckDB will undo a compression that is stated, and the copy's name shows none.
        return Copy(_emptied(text, shape, call), _compression(mended_name(file.path, call), call))


def _mapped(copy: Copy) -> AbstractContextManager[Any]:
    return mmap.mmap(copy.descriptor, 0, access=mmap.ACCESS_READ) if copy.size else nullcontext(b"")


def _emptied(text: bytes, shape: Shape, call: ReaderCall) -> Iterator[bytes]:
    done = len(codecs.BOM_UTF8) if text[:3] == codecs.BOM_UTF8 else 0
    if shape.title_lines:  # The empty lines go below the header: above it, they confuse a table of several files.
        lines = text[done : done + MIB].splitlines(keepends=True)[: shape.header_end]
        done += sum(map(len, lines))
        yield from lines[shape.title_lines :]
        yield from (line[len(line.rstrip(b"\r\n")) :] for line in lines[: shape.title_lines])
    yield from _without(text, blank_lines(text, shape, call), done)


def _without(text: bytes, gaps: Iterable[tuple[int, int]], done: int = 0) -> Iterator[bytes]:
    for start, stop in chain(gaps, [(len(text), len(text))]):
        yield from (text[at : min(at + _HEAD, start)] for at in range(done, start, _HEAD))
        done = max(done, stop)


def head_of(file: File, call: ReaderCall, storage: Storage) -> bytes:
    """As much as DuckDB samples, within reason."""
    blocks, lines = [], 0
    for block in _blocks(file, call, storage):
        blocks.append(block)
        lines += block.count(b"\n")
        if lines > SAMPLE_ROWS or len(blocks) * MIB >= _HEAD or call.format == Format.JSON:
            break
    return b"".join(blocks)


def _encoding(call: ReaderCall) -> str | None:
    """The stated encoding, unless DuckDB reads it as it is."""
    name = call.option("encoding", default="utf-8")
    try:
        "".encode(name)  # Unlike a lookup, this refuses codecs that are not for text.
    except (LookupError, TypeError, ValueError):
        raise QueryError(f"Unknown encoding {name!r}. Use one of Python's names, such as 'cp1252'") from None
    native = codecs.lookup(name).name == "utf-8" or (name == "latin-1" and call.format == Format.CSV)
    return None if native else name


def _compression(path: str, call: ReaderCall) -> str | None:
    stated = str(call.option("compression", default="auto")).lower()
    if stated in ("auto", "auto_detect", "infer"):
        return compression_of(path)
    return stated if stated in COMPRESSIONS.values() else None


def _blocks(file: File, call: ReaderCall, storage: Storage) -> Iterator[bytes]:
    encoding, blocks = _encoding(call), _stored_blocks(file, _compression(file.path, call), storage)
    try:
        yield from map(str.encode, codecs.iterdecode(blocks, encoding)) if encoding else blocks
    except UnicodeError as error:
        raise QueryError(f"{file.path} is not in the stated encoding, {encoding}: {error}") from None


def _stored_blocks(file: File, compression: str | None, storage: Storage) -> Iterator[bytes]:
    with ExitStack() as stack:
        source: Any = io.BufferedReader(_Stored(file, storage), MIB)
        if _WORKBOOK.match(source.peek()):
            raise workbook_error(file.path)
        if compression:
            source = stack.enter_context(pa.CompressedInputStream(pa.PythonFile(source, "r"), compression))
        try:
            yield from iter(partial(source.read, MIB), b"")
        except OSError as error:
            raise QueryError(f"Cannot read {file.path} as {(compression or 'text').upper()}: {error}") from None


class _Stored(io.RawIOBase):
    def __init__(self, file: File, storage: Storage) -> None:
        self._file, self._storage, self._at = file, storage, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        stop = min(self._at + len(buffer), self._file.size)
        try:
            data = files.read_bytes(self._file, self._at, stop, self._storage) if self._at < stop else b""
        except OSError as error:
            raise QueryError(f"Cannot read {self._file.path}: {error.strerror}") from None
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
