"""What lies beyond a cut, in the one partition that straddles it: how many rows, and the halo that a frame needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cutline_common.keys import changes
from cutline_common.keys.rows import encode_rows, to_columns
from cutline_common.plan.ordering import AFTER_TIES, BEFORE_TIES, Bound
from cutline_common.plan.windows import Distance, Edge, Frame, Steps
from cutline_executor.operators.window.distances import moved_key
from cutline_executor.operators.window.scratch import Scratch
from cutline_executor.shuffle.ranges import RangeReader

ROW_BYTES = 64  # A guess at a value's size, for choosing between one read and a stream.


@dataclass(frozen=True)
class FrameReach:
    """How many rows beyond a cut, and the bound where they end, if that is known."""

    rows: int = 0
    bound: Bound | None = None


class Boundary:
    """The view from a cut, backwards or forwards."""

    def __init__(self, reader: RangeReader, cut: Bound, before: bool, partition_columns: int, space: Scratch) -> None:
        self.reader, self.cut, self.before, self._space = reader, cut, before, space
        self._key = to_columns([cut.key], space.context.arrow_schema(reader.keys).types)
        self.partition = self._key[:partition_columns]
        # The far end of the partition. None is the end of all rows.
        self.limit = self._beyond(self.partition) if self.partition else None
        self._reaches: dict[tuple[Edge, bool], FrameReach] = {}

    @cached_property
    def rows(self) -> int:
        """Of the partition, beyond the cut."""
        return self._count(self.limit)

    def reach(self, frame: Frame) -> FrameReach:
        """How far the frame's bounded edges go beyond the cut. On an unbounded side, a carry stands for the rest."""
        edges = ((frame.start, False), (frame.end, True))
        for edge in edges:
            if edge not in self._reaches:
                self._reaches[edge] = self._edge_reach(*edge)
        return max((self._reaches[edge] for edge in edges), key=lambda reach: reach.rows)

    def zone(self, edge: Edge, end: bool, rows: int, keys: pa.Array) -> range:
        """The rows, counted from the cut, that may be a frame's first or last, or lie just outside an empty one.

        The partition has `rows` own rows, and `keys` are their first and last order keys that an offset moves.
        """
        match edge:
            case Steps(count=count) if count and (count < 0) == self.before:
                return range(max(0, min(abs(count) - rows, self.rows - 1)), min(abs(count), self.rows))
            case Distance(following=following) if following != self.before and len(keys):
                nearest, farthest = (keys[:1], keys[-1:]) if self.before else (keys[-1:], keys[:1])
                field = self.reader.ordering[-1]
                deepest = self._depth(moved_key(nearest, edge, field), self.before)
                shallowest = self._depth(moved_key(farthest, edge, field, at_least=False), not self.before)
                inner = end == self.before  # The frame lies beyond this edge, as seen from the cut.
                return range(max(0, shallowest - (not inner)), min(deepest + inner, self.rows))
        return range(0)

    def _depth(self, key: pa.Array, before_ties: bool) -> int:
        """How many rows lie between the cut and this order key. If the key is on the near side, it is negative."""
        bound = Bound(encode_rows([*self.partition, key])[0], BEFORE_TIES if before_ties else AFTER_TIES)
        return self.rows - self.reader.count(*((self.limit, bound) if self.before else (bound, self.limit)))

    def halo(self, reach: FrameReach, columns: Sequence[str]) -> list[pa.RecordBatch]:
        return self._space.collect(self._read(reach, columns)) if reach.rows else []

    def farthest(self, rows: int, columns: Sequence[str]) -> pa.RecordBatch:
        """The rows at the far end of the partition."""
        return self.reader.borrow(self.limit, rows, before=not self.before, stop=self.cut, columns=columns)

    def nearest(self, rows: int, columns: Sequence[str], cut: Bound | None = None) -> pa.RecordBatch:
        return self.reader.borrow(cut or self.cut, rows, before=self.before, stop=self.limit, columns=columns)

    def _read(self, reach: FrameReach, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if reach.bound is not None:
            yield from self.reader.stream(*self._between(reach.bound), columns)
        elif self._space.fits(reach.rows * len(columns) * ROW_BYTES):
            yield self.nearest(reach.rows, columns)
        else:
            skip, wanted = self.rows - reach.rows if self.before else 0, reach.rows
            for batch in self.reader.stream(*self._between(self.limit), columns):
                kept = batch.slice(min(skip, len(batch)), wanted)
                skip, wanted = max(0, skip - len(batch)), wanted - len(kept)
                yield kept
                if not wanted:
                    return

    def _edge_reach(self, edge: Edge, end: bool) -> FrameReach:
        match edge:
            case Distance(following=following) if following != self.before and self._key[-1].null_count == 0:
                # A NULL is at no distance from any value, so a cut at the NULLs is never widened.
                bound = self._beyond([*self.partition, moved_key(self._key[-1], edge, self.reader.ordering[-1])])
                return FrameReach(self._count(bound), bound)
            case Steps(groups=groups) if (steps := edge.beyond(self.before, end)) > 0 and self.rows:
                return self._groups_reach(steps) if groups else FrameReach(min(steps, self.rows))
        return FrameReach()

    def _groups_reach(self, groups: int) -> FrameReach:
        """Walk outwards, some keys at a time. Each step leaps the rest of the last group that it saw."""
        names = [key.name for key in self.reader.keys]
        bound, step = self.cut, groups
        while groups:
            step = min(2 * step, 1 << 18)
            keys = self.nearest(step, names, bound)
            if not keys.num_rows:
                break
            starts = np.flatnonzero(changes(keys.columns))
            starts = (starts[::-1] if self.before else starts)[:groups]
            bound, groups = self._beyond(keys.slice(int(starts[-1]), 1).columns), groups - len(starts)
        return FrameReach(self._count(bound), bound)

    def _beyond(self, key: Sequence[pa.Array]) -> Bound:
        """The point on the far side of the rows that have this key."""
        return Bound(encode_rows(key)[0], BEFORE_TIES if self.before else AFTER_TIES)

    def _between(self, far: Bound | None) -> tuple[Bound | None, Bound | None]:
        return (far, self.cut) if self.before else (self.cut, far)

    def _count(self, far: Bound | None) -> int:
        return self.reader.count(*self._between(far))
