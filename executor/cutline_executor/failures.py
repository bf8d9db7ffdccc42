"""Tells the scheduler what kind of failure a task met, since that decides whether it is tried again."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.readers.advice import reworded
from cutline_common.readers.sandbox import recover_error

# An error in the middle of a result arrives through Arrow, and only its text still has DuckDB's class.
_DUCKDB_CLASS = re.compile(r"([A-Za-z ]+) Error: ")
_KINDS = {
    "Out of Memory": ErrorKind.RESOURCE,
    "IO": ErrorKind.TRANSIENT,
    "HTTP": ErrorKind.TRANSIENT,
    "INTERRUPT": ErrorKind.CANCELLED,
    "INTERNAL": ErrorKind.INTERNAL,
    "FATAL": ErrorKind.INTERNAL,
}
_DISK_FULL = ("No space left on device", "File too large", "Disk quota exceeded")


class InputErrors:
    """DuckDB flattens an input's error to text, which would hide a lost shuffle file from the scheduler."""

    def __init__(self) -> None:
        self._first: Exception | None = None

    def watch(self, batches: Iterable[pa.RecordBatch]) -> Generator[pa.RecordBatch, None, None]:
        try:
            yield from batches
        except Exception as error:
            self._first = self._first or error
            raise

    @contextmanager
    def restored(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._first:
                raise self._first


def without_place(error: Exception) -> str:
    """The place that DuckDB points at is in the planner's SQL, which the user has never seen."""
    return str(error).partition("\n\nLINE ")[0]


def is_disk_full(error: Exception) -> bool:
    return any(sign in without_place(error) for sign in _DISK_FULL)


def query_error(error: Exception, temp_dir: Path) -> QueryError:
    if isinstance(error, QueryError):
        return error
    if recovered := recover_error(error):
        return recovered
    message = without_place(error)
    if is_disk_full(error):
        return QueryError(
            f"The disk is full, for the work folder {temp_dir} or the target: {message}", ErrorKind.RESOURCE
        )
    if isinstance(error, MemoryError):
        return QueryError("The executor ran out of memory: raise `partitions`, or lower --memory", ErrorKind.RESOURCE)
    stated = _DUCKDB_CLASS.match(message)
    if isinstance(error, duckdb.Error) or (stated and isinstance(error, OSError | pa.ArrowException)):
        kind = _KINDS.get(stated[1] if stated else "", ErrorKind.USER)
        if kind is ErrorKind.RESOURCE:  # DuckDB's advice is about settings that are locked here.
            message = f"{message.splitlines()[0]}. Raise `partitions`, or give executors more --memory"
        return QueryError(reworded(message), kind)
    kind = ErrorKind.TRANSIENT if isinstance(error, OSError) else ErrorKind.INTERNAL
    return QueryError(f"{type(error).__name__}: {message}", kind)
