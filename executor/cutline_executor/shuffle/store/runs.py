"""The index of one output, and the searches and reads that it allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import canonical, concatenate, wrap
from cutline_common.keys.shortening import KEY_BYTES, may_be_shortened, shorten
from cutline_common.plan.ordering import Bound, Ordering
from cutline_common.plan.tasks import HashPartition, TaskId
from cutline_common.rpc.shuffle import Between, Pivot, RunSlice
from cutline_executor.shuffle.store.columns import StoredColumn, chain, write_column
from cutline_executor.shuffle.store.pages import PAGE_BYTES, Append, PageReader

MIN_FENCE_STRIDE = 256
REMEMBERED_BOUNDS = 512
SEARCH_BYTES = 1 << 20  # More keys than this are bisected in the file before the rest are read.


@dataclass(frozen=True)
class Fences:
    """Every so many keys of a sorted run, its extremes among them, so that a search reads about one page."""

    rows: np.ndarray
    keys: list[pa.Array]  # Shortened, since they stay in memory.
    search_rows: int  # How many keys a search may read at once.


@dataclass(frozen=True)
class _Probe:
    key: Sequence[pa.Array]
    shortened: Sequence[pa.Array] | None  # Of a key so long that the fences which equal this may lie on either side.


@dataclass(frozen=True)
class StoredRun:
    rows: int
    columns: list[StoredColumn]
    fences: Fences | None  # Of a sorted run.
    bucket_edges: np.ndarray | None  # Of a scattered one: the first row of each bucket, then the number of rows.

    def followed_by(self, segment: "StoredRun") -> "StoredRun":
        """One run of both. No row of the segment may come before any of these, by key or by bucket."""
        pairs = zip(self.columns, segment.columns, strict=True)
        columns: list[StoredColumn] = [chain(ours, self.rows, theirs, segment.rows) for ours, theirs in pairs]
        fences = edges = None
        if self.fences and segment.fences:
            rows = np.concatenate([self.fences.rows, segment.fences.rows + self.rows])
            fences = Fences(
                rows,
                concatenate([self.fences.keys, segment.fences.keys]),
                min(self.fences.search_rows, segment.fences.search_rows),
            )
        if self.bucket_edges is not None and segment.bucket_edges is not None:
            edges = np.add(self.bucket_edges, segment.bucket_edges, dtype=np.int64)
        return StoredRun(self.rows + segment.rows, columns, fences, edges)


@dataclass
class StoredOutput:
    id: TaskId
    path: Path
    schema: pa.Schema
    keys: list[int]  # The positions of the columns that its runs are sorted on.
    ordering: Ordering
    one_run: bool = False  # What is added are the segments of one run, in order.
    runs: list[StoredRun] = field(default_factory=list)
    kept: int = 0  # Bytes of the runs that are in memory.
    # A cut is asked for by the ranges on both sides of it, and again by each stage that shares it.
    _positions: dict[Bound | Pivot, list[int]] = field(default_factory=dict)

    def add(self, append: Append, columns: Sequence[pa.Array], bucket_edges: np.ndarray | None, compress: bool) -> None:
        stored = [write_column(append, column, compress) for column in columns]
        rows = len(columns[0])
        fences = None
        if self.keys:
            widest = max(stored[key].size(0, rows) for key in self.keys)
            stride = max(MIN_FENCE_STRIDE, int(rows * PAGE_BYTES / widest))
            fence_rows = np.append(np.arange(0, rows - 1, stride), rows - 1)
            keys = shorten([columns[key].take(wrap(fence_rows)) for key in self.keys])
            keys = [key.cast(canonical(key.type)) for key in keys]  # So that those of any segments can be joined.
            fences = Fences(fence_rows, keys, max(1, int(rows * SEARCH_BYTES / widest)))
        run = StoredRun(rows, stored, fences, bucket_edges)
        self.runs.append(self.runs.pop().followed_by(run) if self.one_run and self.runs else run)

    def locate(self, selection: Between | HashPartition | None, names: Sequence[str] | None) -> list[RunSlice]:
        positions = self._column_positions(names)
        slices = []
        for number, start, stop in self._spans(selection):
            if start < stop:
                size = sum(self.runs[number].columns[i].size(start, stop) for i in positions)
                slices.append(RunSlice(self.id.task, self.id.attempt, number, start, stop, size / (stop - start)))
        return slices

    def read(self, slices: Sequence[RunSlice], names: Sequence[str] | None) -> list[pa.RecordBatch]:
        positions = self._column_positions(names)
        schema = pa.schema([self.schema.field(i) for i in positions])
        batches = []
        with PageReader(self.path) as file:
            for run_slice in slices:
                if not (
                    0 <= run_slice.run < len(self.runs)
                    and 0 <= run_slice.start < run_slice.stop <= self.runs[run_slice.run].rows
                ):
                    raise ValueError(f"Task {self.id.task} wrote no such rows: {run_slice}")
                stored = self.runs[run_slice.run].columns
                columns = [stored[i].read(file, run_slice.start, run_slice.stop) for i in positions]
                batches.append(pa.RecordBatch.from_arrays(columns, schema=schema))
        return batches

    def _column_positions(self, names: Sequence[str] | None) -> Sequence[int]:
        if names is None:
            return range(len(self.schema))
        positions = [self.schema.get_field_index(name) for name in names]
        if -1 in positions:
            raise ValueError(f"Stage {self.id.stage} has no column {names[positions.index(-1)]!r}")
        return positions

    def _spans(self, selection: Between | HashPartition | None) -> Iterator[tuple[int, int, int]]:
        """The run, first row and end of each stretch of selected rows."""
        if isinstance(selection, HashPartition):
            for number, run in enumerate(self.runs):
                if run.bucket_edges is None:
                    raise ValueError(f"Stage {self.id.stage} has no buckets")
                for buckets in selection.buckets:
                    yield number, *buckets.rows_in(run.bucket_edges)
            return
        lower, upper = (selection.lower, selection.upper) if selection else (None, None)
        starts = self._find(lower) if lower else [0] * len(self.runs)
        stops = self._find(upper) if upper else [run.rows for run in self.runs]
        yield from zip(range(len(self.runs)), starts, stops, strict=True)

    def _find(self, point: Bound | Pivot) -> list[int]:
        """How many rows of each run come before the point."""
        if not self.runs:
            return []
        if (known := self._positions.get(point)) is not None:
            return known
        from cutline_common.keys.rows import to_columns

        key = to_columns([point.key], [self.schema.field(key).type for key in self.keys])
        probe = _Probe(key, shorten(key) if len(point.key) >= KEY_BYTES and may_be_shortened(key)[0] else None)
        with PageReader(self.path) as file:
            if isinstance(point, Pivot):
                positions = self._find_pivot(file, point, probe)
            else:
                positions = self._find_bound(file, point, probe)
        if len(self._positions) >= REMEMBERED_BOUNDS:
            self._positions.clear()
        if len(point.key) < 8 * KEY_BYTES:  # A pivot's key is whole, however long.
            self._positions[point] = positions
        return positions

    def _find_pivot(self, file: PageReader, pivot: Pivot, probe: _Probe) -> list[int]:
        positions = []
        for number, run in enumerate(self.runs):
            place, pivot_place = (self.id.task, number), (pivot.task, pivot.run)
            if place == pivot_place:
                positions.append(pivot.position)
            else:
                positions.append(self._search(file, run, probe, "right" if place < pivot_place else "left"))
        return positions

    def _find_bound(self, file: PageReader, bound: Bound, probe: _Probe) -> list[int]:
        ties = bound.offset if self.id.task == bound.producer else 0
        positions = []
        for run in self.runs:
            position = self._search(file, run, probe, "right" if self.id.task < bound.producer else "left")
            if ties:
                taken = min(ties, self._search(file, run, probe, "right") - position)
                position, ties = position + taken, ties - taken
            positions.append(position)
        return positions

    def _search(self, file: PageReader, run: StoredRun, probe: _Probe, side: Literal["left", "right"]) -> int:
        from cutline_common.keys import search

        if run.fences is None:
            raise ValueError(f"Stage {self.id.stage} is not sorted")
        if probe.shortened is None:
            first = last = int(search(run.fences.keys, probe.key, self.ordering, side)[0])
        else:
            first = int(search(run.fences.keys, probe.shortened, self.ordering, "left")[0])
            last = int(search(run.fences.keys, probe.shortened, self.ordering, "right")[0])
        start = int(run.fences.rows[first - 1]) + 1 if first else 0
        stop = int(run.fences.rows[last]) if last < len(run.fences.rows) else run.rows

        def earlier(start: int, stop: int) -> int:
            keys = [run.columns[key].read(file, start, stop) for key in self.keys]
            return int(search(keys, probe.key, self.ordering, side)[0])

        while stop - start > run.fences.search_rows:
            middle = (start + stop) // 2
            start, stop = (middle + 1, stop) if earlier(middle, middle + 1) else (start, middle)
        return start + earlier(start, stop) if start < stop else start
