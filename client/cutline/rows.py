"""A result's rows as Python values, converted a few thousand at a time."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from cutline import typed
from cutline_common.errors import CutlineError

Row = tuple[Any, ...]

_ROWS_AT_ONCE = 32_768


class RowReader:
    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._rows: Iterator[Row] = itertools.chain.from_iterable(map(typed.to_rows, _pieces(batches)))

    def one(self) -> Row | None:
        try:
            return next(self._rows, None)
        except BaseException as error:
            self._fail(error)
            raise

    def take(self, size: int | None) -> list[Row]:
        if size is not None and size < 0:
            raise CutlineError(f"Cannot fetch {size} rows.")
        try:
            return list(itertools.islice(self._rows, size))
        except BaseException as error:
            self._fail(error)
            raise

    def _fail(self, error: BaseException) -> None:
        """What is left must not pass for the rest of the result."""
        if isinstance(self._rows, itertools.chain):
            self._rows = iter(partial(_refuse, repr(error)), None)


def _refuse(cause: str) -> Row:
    raise CutlineError(f"An earlier fetch from this result failed, and its rows are lost: {cause}")


def _pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            yield batch.slice(start, _ROWS_AT_ONCE)
