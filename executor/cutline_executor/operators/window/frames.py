"""One call's view of a window input: the rows that it may see, and each row's frame among them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cutline_common.plan.windows import Exclude, Frame
from cutline_executor.operators.window.input import RowBlock, WindowInput

FrameSlice = tuple[np.ndarray, np.ndarray]  # Each row's start and stop. No stop is before its start.
Evaluator = Callable[[RowBlock], pa.Array]  # Called with each block of a window input in turn.

SLICE_COUNTS = {Exclude.NOTHING: 1, Exclude.ROW: 2, Exclude.GROUP: 2, Exclude.TIES: 3}


@dataclass(frozen=True)
class Carry:
    """What stands for a straddling partition's rows beyond the halo on each side: a few rows, or states, in order."""

    before: list[pa.Array] = field(default_factory=list)
    after: list[pa.Array] = field(default_factory=list)
    gaps: list[pa.Array] = field(default_factory=list)  # A wide frame has these instead: one for each gap.

    @property
    def parts(self) -> list[list[pa.Array]]:
        """In the order of `Frames.holders`."""
        return [self.before, self.after, *([gap] for gap in self.gaps)]


class Frames:
    """Frames as positions in the carry before, then the frame's span of the window input, then the carry after.

    The carries of a wide frame stand in the gaps of the input.
    """

    def __init__(
        self, window_input: WindowInput, frame: Frame, carry: Carry | None = None, rows: slice | None = None
    ) -> None:
        """`rows`, if given, are the own rows of one partition, and the others are left out."""
        self._window_input, self._frame, self._carry = window_input, frame, carry or Carry()
        self.span = window_input.span(frame, rows)
        self.slice_count = SLICE_COUNTS[frame.exclude]
        self._before, self._after = sum(map(len, self._carry.before)), sum(map(len, self._carry.after))
        self._filled = list(zip((gap.place for gap in window_input.gaps), self._carry.gaps, strict=False))

    def values(self, name: str) -> pa.Array:
        rows, pieces, start = self._window_input[name][self.span], [], 0
        for place, carried in self._filled:
            pieces += [rows[start:place], carried]
            start = place
        return self._window_input.scratch.concat([*self._carry.before, *pieces, rows[start:], *self._carry.after])

    def holders(self, block: RowBlock) -> list[slice]:
        """The block's rows whose frames hold the carry before, the carry after, and each gap."""
        holders = [slice(*rows.indices(block.size)[:2]) for rows in (block.head, block.tail)]
        for gap in self._window_input.gaps:
            start, stop = self._ends(block)
            holders.append(slice(int((stop <= gap.place).sum()), int((start < gap.place).sum())))
        return holders

    def _ends(self, block: RowBlock) -> FrameSlice:
        """In the window input. An edge at a gap leaves it out, so an unbounded one goes a step past the input."""
        start, stop = block.edge(self._frame.start, end=False), block.edge(self._frame.end, end=True)
        if self._frame.start is None:
            start = start.copy()
            start[block.head] = -1
        if self._frame.end is None:
            stop = stop.copy()
            stop[block.tail] = self._window_input.rows + 1
        return start, stop

    def slices(self, block: RowBlock) -> list[FrameSlice]:
        """The frames, in order. An exclusion leaves a slice on each side of its hole; TIES leaves the row too."""
        frame, own = self._frame, self._window_input.own
        shift = self._before - self.span.start
        first, last = block.edge(frame.start, end=False), block.edge(frame.end, end=True)
        start, stop = first + shift, last + shift
        for place, carried in self._filled:
            start += (first >= place) * len(carried)
            stop += (last > place) * len(carried)
        if frame.start is None:
            start[block.head] = 0
        if frame.end is None:
            stop[block.tail] = self.span.stop + shift + self._after + sum(map(len, self._carry.gaps))
        shift += sum(len(carried) for place, carried in self._filled if place <= own.start)
        np.maximum(start, stop, out=stop)
        if frame.exclude is Exclude.NOTHING:
            return [(start, stop)]
        row = [block.positions, block.positions + 1]
        if frame.exclude is Exclude.ROW:
            holes = row
        else:
            holes = [block.peers.first, *(row if frame.exclude is Exclude.TIES else ()), block.peers.stop]
        edges = [start, *(np.clip(edge + shift, start, stop) for edge in holes), stop]
        return list(zip(edges[::2], edges[1::2], strict=True))
