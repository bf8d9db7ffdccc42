"""One side's rows in a task, as chunks that the sweep can take."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cutline_common.keys import Columns, changes, sort_order
from cutline_common.keys.arrays import canonical, is_bytes, take, validity, values_of
from cutline_common.keys.codec import to_integers
from cutline_common.plan.ordering import SortField
from cutline_common.plan.range_joins import IntervalSide
from cutline_executor.kernels.gather import gather
from cutline_executor.kernels.widths import value_bytes


@dataclass(frozen=True)
class IntervalBatch:
    batch: pa.RecordBatch
    side: IntervalSide
    offset: int  # How many rows the chunks before it have.
    in_order: bool  # Of keys and start.

    @cached_property
    def places(self) -> np.ndarray | None:
        """Where the rows that can match are in the batch, by keys and start. None is all of them, as they lie."""
        places = None
        if not self.in_order:
            columns = [self.batch[name] for name in (*self.side.keys, self.side.start)]
            places = sort_order(columns, (SortField(),) * len(columns))
        if (usable := can_match(self.batch, self.side)) is not None:
            places = np.flatnonzero(usable) if places is None else places[usable[places]]
        return places

    @cached_property
    def swept(self) -> pa.RecordBatch:
        """Those rows' keys, starts and ends."""
        columns = self.batch.select(list(dict.fromkeys((*self.side.keys, self.side.start, self.side.end))))
        return columns if self.places is None else gather(columns, self.places)

    @cached_property
    def heads(self) -> np.ndarray:
        """The first of those rows that has each key."""
        return np.flatnonzero(changes([self.swept[key] for key in self.side.keys]))

    @cached_property
    def widest_row(self) -> int:
        return sum(int(np.max(value_bytes(column))) for column in self.batch.columns)


class Chunks:
    """May be iterated many times. They are kept if they fit `memory`, and otherwise read again."""

    def __init__(
        self, read: Callable[[], Iterator[pa.RecordBatch]], side: IntervalSide, in_order: bool, memory: int
    ) -> None:
        self._read, self._side, self._in_order, self._memory = read, side, in_order, memory
        self._kept: list[IntervalBatch] | None = None

    def __iter__(self) -> Iterator[IntervalBatch]:
        if self._kept is not None:
            yield from self._kept
            return
        kept, size, offset = [], 0, 0
        for batch in self._read():
            chunk = IntervalBatch(batch, self._side, offset, self._in_order)
            size, offset = size + batch.nbytes, offset + len(batch)
            kept.append(chunk)
            if size > self._memory:
                kept.clear()
            yield chunk
        self._kept = kept if size <= self._memory else None


def can_match(batch: pa.RecordBatch, side: IntervalSide) -> np.ndarray | None:
    """None if every row can."""
    valid = [validity(batch[name]) for name in side.required if batch[name].null_count]
    return np.logical_and.reduce(valid) if valid else None


def comparable(columns: Sequence[pa.Array]) -> list[np.ndarray]:
    """Columns of one type, with rows, as int64 that compare with each other as their values do."""
    if not is_bytes(columns[0].type):
        words = [to_integers(values_of(column)) for column in columns]
        if all(len(each) == 1 for each in words):
            return [np.require(each[0], np.int64, ["C", "A"]) for each in words]
    return _ranks([[column] for column in columns])


def groups(chunks: Sequence[IntervalBatch]) -> list[np.ndarray]:
    """A number for each swept row, which ascends with its keys and means the same in every chunk."""
    if not chunks[0].side.keys:
        return [np.zeros(len(chunk.swept), np.int64) for chunk in chunks]
    ranks = _ranks([take([chunk.swept[key] for key in chunk.side.keys], chunk.heads) for chunk in chunks])
    return [
        np.repeat(rank, np.diff(chunk.heads, append=len(chunk.swept)))
        for rank, chunk in zip(ranks, chunks, strict=True)
    ]


def _ranks(parts: Sequence[Columns]) -> list[np.ndarray]:
    """The dense rank of each part's rows among those of all the parts."""
    columns = [
        pa.concat_arrays([each.cast(canonical(each.type)) for each in arrays]) for arrays in zip(*parts, strict=True)
    ]
    order = sort_order(columns, (SortField(),) * len(columns))
    ranks = np.empty_like(order)
    ranks[order] = np.cumsum(changes(take(columns, order)))
    return np.split(ranks, np.cumsum([len(part[0]) for part in parts[:-1]]))
