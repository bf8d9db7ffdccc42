"""Reads a range exchange in its total order: key, producer, run, position.

Slices are always kept by producer and run, so a stable sort of their rows by key is that order.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.keys import sort_order
from cutline_common.keys.arrays import take
from cutline_common.keys.rows import encode_rows
from cutline_common.plan.ordering import Bound
from cutline_common.plan.stages import Shuffle, slice_bytes
from cutline_common.plan.tasks import RangePartition
from cutline_common.rpc.shuffle import Between, Pivot, RunSlice
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import concat, with_keys_joined
from cutline_executor.kernels.gather import gather
from cutline_executor.shuffle.reader import Producers

COPIES_OF_A_RANGE = 3  # As fetched, in order, and the sort's scratch.
SORT_BYTES_A_ROW = 8
CHUNK_BYTES = 48 * MIB  # Larger chunks miss the cache more, so they are only for very many runs.
EDGE_ROWS = 1024  # So few rows are cheaper to read than to divide again.

Names = Sequence[str] | None


class RangeReader:
    """`columns`, in every method, are names of the input's columns or keys. None is the input's columns."""

    def __init__(
        self,
        source: Shuffle,
        partition: RangePartition,
        producers: Producers,
        context: TaskContext,
        tasks: range | None = None,
    ) -> None:
        """With `tasks`, only the rows of those producers count."""
        self._tasks = range(len(producers.sources)) if tasks is None else tasks
        self.index, self.lower, self.upper = partition.index, partition.lower, partition.upper
        self.keys, self.ordering = source.keys, source.ordering
        self._source = source
        self._key_names = tuple(key.name for key in source.keys)
        self._producers = producers
        self._context = context
        self._own: list[RunSlice] | None = None

    @cached_property
    def schema(self) -> pa.Schema:
        return self._schema_of(self._names(None))

    def count(self, lower: Bound | None, upper: Bound | None) -> int:
        return _rows(self._locate(lower, upper, ()))

    def read(
        self, lower: Bound | None, upper: Bound | None, columns: Names = None, ordered: bool = True
    ) -> pa.RecordBatch:
        """Every row between two points. Strings and lists have their large types if they need them."""
        names = self._names(columns)
        slices = self._locate(lower, upper, self._with_keys(names) if ordered else names, eager=True)
        return self._sorted(slices, names) if ordered else self._load(slices, names, ordered=False)

    def stream(self, lower: Bound | None, upper: Bound | None, columns: Names = None) -> Iterator[pa.RecordBatch]:
        """The rows that `read` gives: one batch if they fit the task's memory, and otherwise several."""
        names = self._names(columns)
        slices = self._locate(lower, upper, self._with_keys(names), eager=True)
        if _weight(slices) * COPIES_OF_A_RANGE > self._context.memory:
            yield from self._chunks(slices, names, 0, _rows(slices))
        elif slices:
            yield self._sorted(slices, names)

    def rows(self, start: int = 0, stop: int | None = None) -> Iterator[pa.RecordBatch]:
        """The own range's rows at these positions in it, in chunks that suit the cache."""
        names = self._names(None)
        slices = self._locate(self.lower, self.upper, self._with_keys(names), eager=start <= 0 and stop is None)
        return self._chunks(slices, names, start, _rows(slices) if stop is None else stop)

    def borrow(
        self, bound: Bound | None, rows: int, *, before: bool, stop: Bound | None = None, columns: Names = None
    ) -> pa.RecordBatch:
        """The `rows` rows next to a point, or fewer if `stop` is nearer. None is the end that it reads away from."""
        names = self._names(columns)
        fetched_names = self._with_keys(names)
        slices = self._locate(*((stop, bound) if before else (bound, stop)), fetched_names) if rows > 0 else []
        slices = self._producers.nearest(slices, rows, before)
        total = _rows(slices)
        if total <= rows:
            return self._sorted(slices, names)
        most = np.array([min(rows, run_slice.rows) for run_slice in slices])
        likely = np.array([run_slice.rows for run_slice in slices]) * (rows / total)
        wanted = np.minimum(most, np.ceil(likely + 3 * np.sqrt(likely)).astype(np.int64))
        held = np.zeros_like(wanted)
        parts: list[list[pa.RecordBatch]] = [[] for _ in slices]
        while True:
            asked = np.flatnonzero(wanted > held).tolist()
            more = [_nearest(slices[i], int(held[i]), int(wanted[i]), before) for i in asked]
            arrived, at = self._load(more, fetched_names), 0
            for i, run_slice in zip(asked, more, strict=True):
                parts[i].insert(0 if before else len(parts[i]), arrived.slice(at, run_slice.rows))
                at += run_slice.rows
            held = wanted
            batch = concat([part for of_slice in parts for part in of_slice], arrived.schema)
            order = self._order(batch)
            order = order[-rows:] if before else order[:rows]
            # A slice may have nearer rows yet only if all those that it has given are among the nearest.
            kept = np.bincount(np.repeat(np.arange(len(slices)), held)[order], minlength=len(slices))
            short = (kept == held) & (held < most)
            if not short.any():
                return gather(batch.select(names), order)
            wanted = np.where(short, np.minimum(most, 2 * held), held)

    def _chunks(
        self, slices: list[RunSlice], names: tuple[str, ...], start: int, stop: int
    ) -> Iterator[pa.RecordBatch]:
        """Rows `start` up to `stop` of the slices' order. They are divided where they lie until each part fits."""
        wanted = max(CHUNK_BYTES, 2 * len(slices) * slice_bytes(len(names)))
        budget = min(wanted, self._context.memory // (COPIES_OF_A_RANGE + 1))
        pending = [(slices, start, stop)]
        while pending:
            slices, start, stop = _trim(*pending.pop())
            if start >= stop:
                continue
            total = _rows(slices)
            if total == 1 or (_weight(slices) <= budget and total - (stop - start) <= max(EDGE_ROWS, len(slices))):
                yield self._sorted(slices, names, start, stop)
            else:
                left, right = self._halve(slices)
                pending += [(right, start - _rows(left), stop - _rows(left)), (left, start, stop)]

    def _halve(self, slices: list[RunSlice]) -> tuple[list[RunSlice], list[RunSlice]]:
        """Cut after the weighted median of the slices' middle rows, which leaves a quarter or more on each side."""
        if known := self._producers.middle(slices):
            left, right = _divided(slices, self._cuts(slices, known))
            if left:
                return left, right
        middles = [run_slice.start + (run_slice.rows - 1) // 2 for run_slice in slices]
        if len(slices) == 1:
            cuts = {(slices[0].task, slices[0].run): middles[0] + 1}
        else:
            probes = [run_slice.slice(middle, middle + 1) for run_slice, middle in zip(slices, middles, strict=True)]
            keys = self._fetch(probes, self._with_keys(()))
            order = self._order(keys)
            weights = np.cumsum(np.array([run_slice.rows for run_slice in slices])[order])
            median = int(order[np.searchsorted(weights, weights[-1] / 2)])
            (key,) = encode_rows([keys[name].slice(median, 1) for name in self._key_names])
            pivot = Pivot(key, slices[median].task, slices[median].run, middles[median] + 1)
            cuts = self._cuts(slices, pivot)
        return _divided(slices, cuts)

    def _cuts(self, slices: list[RunSlice], pivot: Pivot) -> dict[tuple[int, int], int]:
        earlier = self._producers.locate({run_slice.task for run_slice in slices}, (), Between(None, pivot))
        return {(run_slice.task, run_slice.run): run_slice.stop for run_slice in earlier}

    def _locate(
        self, lower: Bound | None, upper: Bound | None, names: tuple[str, ...], eager: bool = False
    ) -> list[RunSlice]:
        sources = self._producers.sources
        if (lower, upper) != (self.lower, self.upper):
            return self._producers.locate(self._tasks, names, Between(lower, upper), eager and bool(names))
        if self._own is None or names:
            overlapping = [task for task in self._tasks if sources[task].first <= self.index <= sources[task].last]
            self._own = self._producers.locate(overlapping, names, Between(lower, upper), eager and bool(names))
        return self._own

    def _sorted(
        self, slices: list[RunSlice], names: tuple[str, ...], start: int = 0, stop: int | None = None
    ) -> pa.RecordBatch:
        if len(slices) <= 1:
            return self._load(slices, names)[start:stop]
        self._count(slices)
        batches = self._batches(slices, self._with_keys(names))
        with self._context.phase("merge"):
            rows, keys = with_keys_joined(batches, self._key_names)
            edges = np.cumsum([0, *(run_slice.rows for run_slice in slices)])
            order = sort_order(take(keys, np.column_stack([edges[:-1], edges[1:] - 1]).ravel()), self.ordering)
            if not names or (order[::2] + 1 != order[1::2]).any() or (order[::2] % 2).any():
                return gather(rows.select(names), sort_order(keys, self.ordering)[start:stop])
            # No two slices overlap, as when the input was sorted.
            rows = rows.select(names)
            parts = [part for turn in order[::2] // 2 for part in rows[edges[turn] : edges[turn + 1]].to_batches()]
            return concat(parts, rows.schema)[start:stop]

    def _order(self, batch: pa.RecordBatch) -> np.ndarray:
        return sort_order([batch[name] for name in self._key_names], self.ordering)

    def _load(self, slices: list[RunSlice], names: tuple[str, ...], ordered: bool = True) -> pa.RecordBatch:
        self._count(slices)
        return self._fetch(slices, names, ordered)

    def _count(self, slices: list[RunSlice]) -> None:
        if self._own is None:
            self._locate(self.lower, self.upper, ())
        own = {(run_slice.task, run_slice.run): run_slice for run_slice in self._own or ()}
        for run_slice in slices:
            mine = own.get((run_slice.task, run_slice.run))
            inside = max(0, min(run_slice.stop, mine.stop) - max(run_slice.start, mine.start)) if mine else 0
            self._context.rows_in += run_slice.rows
            self._context.rows_borrowed += run_slice.rows - inside

    def _batches(self, slices: list[RunSlice], names: tuple[str, ...], ordered: bool = True) -> list[pa.RecordBatch]:
        fetch = self._producers.fetch if ordered else self._producers.fetch_unordered
        return [batch for page in fetch(slices, names) for batch in page]

    def _fetch(self, slices: list[RunSlice], names: tuple[str, ...], ordered: bool = True) -> pa.RecordBatch:
        batches = self._batches(slices, names or self._with_keys(()), ordered)
        with self._context.phase("merge"):
            batch = concat(batches, batches[0].schema if batches else self._schema_of(names))
        return batch if names else batch.select([])

    def _names(self, columns: Names) -> tuple[str, ...]:
        return tuple(column.name for column in self._source.columns) if columns is None else tuple(columns)

    def _with_keys(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names + self._key_names))

    def _schema_of(self, names: tuple[str, ...]) -> pa.Schema:
        return pa.schema([self._all_columns.field(name) for name in names])

    @cached_property
    def _all_columns(self) -> pa.Schema:
        return self._context.arrow_schema(tuple(dict.fromkeys(self._source.columns + self.keys)))


def _rows(slices: list[RunSlice]) -> int:
    return sum(run_slice.rows for run_slice in slices)


def _weight(slices: list[RunSlice]) -> int:
    return math.ceil(sum(run_slice.size + SORT_BYTES_A_ROW * run_slice.rows for run_slice in slices))


def _divided(slices: list[RunSlice], cuts: dict[tuple[int, int], int]) -> tuple[list[RunSlice], list[RunSlice]]:
    """The rows before each run's cut, and the others."""
    left, right = [], []
    for run_slice in slices:
        cut = min(max(cuts.get((run_slice.task, run_slice.run), 0), run_slice.start), run_slice.stop)
        left.append(run_slice.slice(run_slice.start, cut))
        right.append(run_slice.slice(cut, run_slice.stop))
    return [each for each in left if each.rows], [each for each in right if each.rows]


def _nearest(run_slice: RunSlice, start: int, stop: int, before: bool) -> RunSlice:
    """Rows `start` up to `stop`, counted from the end of the slice that touches the bound."""
    if before:
        return run_slice.slice(run_slice.stop - stop, run_slice.stop - start)
    return run_slice.slice(run_slice.start + start, run_slice.start + stop)


def _trim(slices: list[RunSlice], start: int, stop: int) -> tuple[list[RunSlice], int, int]:
    """Drop the rows that cannot be at positions `start` up to `stop`, whatever their keys, and renumber the rest."""
    total = _rows(slices)
    start, stop = max(start, 0), min(stop, total)
    if start >= stop:
        return [], 0, 0
    kept, dropped = [], 0
    for run_slice in slices:
        low, high = max(0, run_slice.rows - (total - start)), min(run_slice.rows, stop)
        dropped += low
        if low < high:
            kept.append(run_slice.slice(run_slice.start + low, run_slice.start + high))
    return kept, start - dropped, stop - dropped
