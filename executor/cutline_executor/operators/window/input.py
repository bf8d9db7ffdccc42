"""A window's input is a range with its halos: neighbouring rows of the total order, of which a task emits its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cutline_common.keys import changes, search
from cutline_common.keys.arrays import build, stored, validity
from cutline_common.plan.records import Column
from cutline_common.plan.stages import Shuffle
from cutline_common.plan.windows import Distance, Edge, Frame, Steps
from cutline_executor.kernels.frames import Groups, enclosing
from cutline_executor.operators.window.boundaries import Boundary, FrameReach
from cutline_executor.operators.window.distances import OrderKey
from cutline_executor.operators.window.scratch import Scratch
from cutline_executor.operators.window.sections import Sections
from cutline_executor.shuffle.ranges import RangeReader


@dataclass(frozen=True)
class Gap:
    """Rows that wide frames leave unread. They would stand before the row at `place`."""

    place: int
    rows: int
    sections: range


class WindowInput:
    def __init__(
        self,
        source: Shuffle,
        reader: RangeReader | None,
        own: list[pa.RecordBatch],
        partition_columns: int,
        frames: Sequence[Frame],
        columns: Sequence[Column],
        scratch: Scratch,
        sections: Sections | None = None,
    ) -> None:
        """`own` is the range, not empty. `columns` are the keys and arguments: only they are borrowed.

        Without a `reader`, `own` is whole partitions. With `sections`, the frames are wide, and the input has gaps.
        """
        self.scratch = scratch
        self.columns = {column.name: column for column in columns}
        self._source, self._reader = source, reader
        self._keys = [key.name for key in source.keys]
        self._partition_keys = self._keys[:partition_columns]
        self.lower, head = self._boundary(own, before=True)
        self.upper, tail = self._boundary(own, before=False)
        self.gaps: list[Gap] = []
        self._has_edges = sections is not None
        if sections:
            earlier = self._edges(self.lower, frames, sections, own, head, 0)
            later = self._edges(self.upper, frames, sections, own, tail, sum(map(len, [*earlier, *own])))
        else:
            earlier, later = self._halo(self.lower, frames), self._halo(self.upper, frames)
        self._batches = [*earlier, *own, *later]
        self._arrays: dict[str, pa.Array] = {}
        start = sum(map(len, earlier))
        self.own = slice(start, start + sum(map(len, own)))
        self.rows = sum(map(len, self._batches))
        # Own rows before `head_stop` belong to a partition that began earlier. Those from `tail_start` go on later.
        self.head_stop, self.tail_start = self.own.start + head, self.own.stop - tail

    def _boundary(self, own: list[pa.RecordBatch], before: bool) -> tuple[Boundary | None, int]:
        """The boundary on one side if a partition may straddle it, and how many own rows that partition has."""
        if not self._reader or (cut := self._reader.lower if before else self._reader.upper) is None:
            return None, 0
        boundary = Boundary(self._reader, cut, before, len(self._partition_keys), self.scratch)
        if not self._partition_keys:
            return boundary, sum(map(len, own))
        ordering, rows = self._reader.ordering[: len(self._partition_keys)], 0
        for batch in own:
            keys = batch.select(self._partition_keys).columns
            place = int(search(keys, boundary.partition, ordering, "right" if before else "left")[0])
            rows += place if before else len(batch) - place
        return (boundary if rows else None), rows

    def _halo(self, boundary: Boundary | None, frames: Sequence[Frame]) -> list[pa.RecordBatch]:
        if boundary is None:
            return []
        widest = max(map(boundary.reach, frames), key=lambda reach: reach.rows, default=FrameReach())
        return boundary.halo(widest, list(self.columns))

    def _edges(
        self,
        boundary: Boundary | None,
        frames: Sequence[Frame],
        sections: Sections,
        own: list[pa.RecordBatch],
        rows: int,
        place: int,
    ) -> list[pa.RecordBatch]:
        """The sections where the frames of so many own rows have their edges. They will stand from `place` on."""
        if boundary is None:
            return []
        edges = {edge for frame in frames for edge in ((frame.start, False), (frame.end, True))}
        keys = pa.nulls(0)
        if any(isinstance(edge, Distance) for edge, _ in edges):
            keys = self.scratch.concat([batch.column(self._keys[-1]) for batch in own])
            keys = _outer_values(keys[:rows] if boundary.before else keys[-rows:])
        zones = [boundary.zone(edge, end, rows, keys) for edge, end in edges]
        batches: list[pa.RecordBatch] = []
        for stretch in sections.stretches(boundary.reader.index, boundary.before, boundary.rows, zones):
            if stretch.borrowed:
                bounds = sections.bounds[stretch.sections.start], sections.bounds[stretch.sections.stop]
                batches += self.scratch.collect(boundary.reader.stream(*bounds, list(self.columns)))
                place += stretch.rows
            else:
                self.gaps.append(Gap(place, stretch.rows, stretch.sections))
        return batches

    def closing_gaps(self, places: np.ndarray) -> np.ndarray:
        """Positions that were counted outwards from the own rows as if the gaps had their rows."""
        for gap in reversed(self.gaps):
            if gap.place <= self.own.start:
                places = places + np.clip(gap.place - places, 0, gap.rows)
        for gap in self.gaps:
            if gap.place >= self.own.stop:
                places = places - np.clip(places - gap.place, 0, gap.rows)
        return places

    def __getitem__(self, name: str) -> pa.Array:
        if name not in self._arrays:
            self._arrays[name] = self.scratch.concat([batch.column(name) for batch in self._batches])
        return self._arrays[name]

    def span(self, frame: Frame, rows: slice | None = None) -> slice:
        """The own rows, or these of them, and the halos of this frame alone."""
        if frame.wide and self._has_edges:
            return slice(0, self.rows)
        rows = rows or self.own
        before = self.lower.reach(frame).rows if self.lower and rows.start == self.own.start else 0
        after = self.upper.reach(frame).rows if self.upper and rows.stop == self.own.stop else 0
        return slice(rows.start - before, rows.stop + after)

    @cached_property
    def partitions(self) -> np.ndarray:
        """The first row of each partition, and then the number of rows."""
        return self._offsets(self._partition_keys)

    @cached_property
    def peers(self) -> np.ndarray:
        """Likewise of each peer group."""
        return self._offsets(self._keys)

    def _offsets(self, keys: list[str]) -> np.ndarray:
        return self.scratch.places(changes([self[key] for key in keys])) if keys else np.array([0, self.rows])

    @cached_property
    def order_key(self) -> OrderKey:
        column = self._source.keys[-1]
        return OrderKey(self[column.name], column, self._source.ordering[-1], self.own, self.scratch)


class RowBlock:
    """Some own rows. What is worked out about them serves every call. Positions count from the top of the input."""

    def __init__(self, window_input: WindowInput, rows: slice) -> None:
        self.window_input, self.rows = window_input, rows
        self.size = rows.stop - rows.start
        # Those of the block's rows whose partition straddles the lower cut, and the upper.
        self.head = slice(0, max(0, window_input.head_stop - rows.start))
        self.tail = slice(max(0, window_input.tail_start - rows.start), None)
        self._edges: dict[tuple[Edge, bool], np.ndarray] = {}

    @cached_property
    def positions(self) -> np.ndarray:
        return np.arange(self.rows.start, self.rows.stop)

    @cached_property
    def partitions(self) -> Groups:
        return enclosing(self.window_input.partitions, self.rows.start, self.rows.stop)

    @cached_property
    def peers(self) -> Groups:
        return enclosing(self.window_input.peers, self.rows.start, self.rows.stop)

    def edge(self, edge: Edge, end: bool) -> np.ndarray:
        """Each row's first row of a frame, or its stop, as far as the window input goes."""
        if (edge, end) not in self._edges:
            self._edges[edge, end] = self._find_edge(edge, end)
        return self._edges[edge, end]

    def _find_edge(self, edge: Edge, end: bool) -> np.ndarray:
        match edge:
            case None:
                return self.partitions.stop if end else self.partitions.first
            case Distance():
                return self.window_input.order_key.edge(edge, end, self.rows, self.partitions)
            case Steps(count=0, groups=True):
                return self.peers.stop if end else self.peers.first
        window_input = self.window_input
        rows = window_input.rows + sum(gap.rows for gap in window_input.gaps)
        steps = min(max(edge.count + end, -rows), rows)
        if edge.groups:
            places = window_input.peers.take(self.peers.number + steps, mode="clip")
        else:
            places = window_input.closing_gaps(self.positions + steps)
        if steps < 0:
            return np.maximum(places, self.partitions.first, out=places)
        return np.minimum(places, self.partitions.stop, out=places) if steps > 1 else places


def _outer_values(keys: pa.Array) -> pa.Array:
    """The first and the last of some sorted keys that an offset moves. The edges of the rest are at their peers."""
    moves, values = validity(keys), stored(keys)
    if pa.types.is_floating(keys.type):
        moves = moves & np.isfinite(values)
    elif pa.types.is_temporal(keys.type):
        moves = moves & (np.abs(values) < np.iinfo(values.dtype).max)
    first, count = int(moves.argmax()), int(np.count_nonzero(moves))
    return keys.take(build(np.array([first, first + count - 1] if count else [], np.int64), pa.int64()))
