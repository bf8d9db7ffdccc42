"""The summary stage, from which `carries.py` folds the carries.

For each cut, the range on either side sums up its rows of the partition that straddles the cut. A consumer takes
the summaries of its neighbours, outwards, until one says that the partition ends there.

A frame such as UNBOUNDED PRECEDING AND 3 PRECEDING has a halo on its unbounded side, and the carry must stop where
that begins. So the rows that a range sums up are shifted: it adds its own halo, and leaves out its neighbour's.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa

from cutline_common import ipc
from cutline_common.keys import changes
from cutline_common.keys.arrays import take
from cutline_common.keys.rows import encode_rows
from cutline_common.plan.ordering import Bound
from cutline_common.plan.records import Column
from cutline_common.plan.windows import (
    MinMax,
    Moments,
    NthValue,
    Rank,
    SumCount,
    WindowFunction,
    WindowSummary,
    arguments,
    is_wide,
    summarised,
)
from cutline_executor.operators.window import nth_value
from cutline_executor.operators.window.boundaries import ROW_BYTES, Boundary, FrameReach
from cutline_executor.operators.window.functions import kernel
from cutline_executor.operators.window.scratch import Scratch
from cutline_executor.operators.window.sections import RangeSections
from cutline_executor.shuffle.ranges import RangeReader

Span = tuple[Bound | None, Bound | None]
SECTIONS = 16  # Of a range. A task borrows about one more than it needs for each edge of a wide frame.
PROBED_ROWS = 256  # How far to look for values that are not NULL, before reading the whole range.


class PartitionSummary(msgspec.Struct, array_like=True):
    """What one range tells the ranges on one side of it, for one call."""

    range: int
    call: str
    before: bool  # Whether this is for those that have it before them.
    spans: bool  # Whether the partition goes on beyond its far end.
    state: bytes | None  # An IPC stream.


RangeSummary = tuple[list[PartitionSummary], RangeSections | None]


class Summariser:
    def __init__(self, spec: WindowSummary, reader: RangeReader, columns: Sequence[Column], scratch: Scratch) -> None:
        self._spec, self._reader, self._scratch = spec, reader, scratch
        self._columns = {column.name: column for column in columns}
        self._read: dict[Span, list[pa.RecordBatch]] = {}

    def summary(self) -> bytes:
        return msgspec.msgpack.encode(([*self._entries(before=True), *self._entries(before=False)], self._sections()))

    def _sections(self) -> RangeSections | None:
        """They end between peer groups, and where a partition that may straddle a cut does."""
        calls, reader = list(filter(is_wide, self._spec.calls)), self._reader
        if not calls or not (batches := self._rows((reader.lower, reader.upper))):
            return None
        columns = {name: self._scratch.concat([batch[name] for batch in batches]) for name in batches[0].schema.names}
        keys = [columns[key.name] for key in reader.keys]
        peers, rows = self._scratch.places(changes(keys)), len(keys[0])
        even = np.arange(SECTIONS + 1) * rows // SECTIONS
        # On both sides of each, so that a large peer group is a section by itself.
        places = {*peers[peers.searchsorted(even)].tolist()}
        starts = peers[peers.searchsorted(even, "right") - 1]
        places |= {*starts[peers[peers.searchsorted(even)] - starts > rows // SECTIONS].tolist()}
        if partition := keys[: self._spec.partition_columns]:
            places |= {*self._scratch.places(changes(partition))[[1, -2]].tolist()}
        spans = list(pairwise(sorted(places)))
        bounds = list(map(Bound, encode_rows(take(keys, np.array([start for start, _ in spans])))))
        states = {}
        for call in filter(arguments, calls):
            read = {self._columns[name]: columns[name] for name in arguments(call)}
            parts = ({column: values[start:stop] for column, values in read.items()} for start, stop in spans)
            each = [state for part in parts if (state := kernel(call).summarise(part, self._scratch)) is not None]
            states[call.name] = _serialised(self._scratch.concat(each)), list(map(len, each))
        return RangeSections(reader.index, [reader.lower, *bounds[1:]], [stop - start for start, stop in spans], states)

    def _entries(self, before: bool) -> Iterator[PartitionSummary]:
        reader = self._reader
        near_cut, far_cut = (reader.upper, reader.lower) if before else (reader.lower, reader.upper)
        calls = [call for call in self._spec.calls if summarised(call, before)]
        if near_cut is None or not calls:
            return
        near = self._boundary(near_cut, before)
        far = self._boundary(far_cut, before) if far_cut else None
        if far and not _same_partition(near, far):
            far = None
        far_end = far.cut if far else near.limit
        span = (far_end, near.cut) if before else (near.cut, far_end)
        for call in calls:
            state = self._state(call, span, near, far)
            data = None if state is None else _serialised(state)
            yield PartitionSummary(reader.index, call.name, before, far is not None, data)

    def _boundary(self, cut: Bound, before: bool) -> Boundary:
        return Boundary(self._reader, cut, before, self._spec.partition_columns, self._scratch)

    def _state(self, call: WindowFunction, span: Span, near: Boundary, far: Boundary | None) -> pa.Array | None:
        names = self._reads(call)
        left_out = added = FrameReach()
        if not isinstance(call, Rank):
            left_out, added = near.reach(call.frame), far.reach(call.frame) if far else FrameReach()
        if isinstance(call, NthValue) and (state := self._from_one_end(call, span)) is not None:
            return state
        halo, rows = far.halo(added, names) if far else [], self._rows(span)
        batches = [*halo, *rows] if near.before else [*rows, *halo]
        count = sum(map(len, batches)) - left_out.rows
        if count <= 0:
            return None
        start = 0 if near.before else left_out.rows
        columns = [
            self._scratch.concat([batch.column(name) for batch in batches]).slice(start, count) for name in names
        ]
        typed = {self._columns[name]: column for name, column in zip(names, columns, strict=True)}
        return kernel(call).summarise(typed, self._scratch)

    def _from_one_end(self, call: NthValue, span: Span) -> pa.Array | None:
        """The state from a few rows at one end, if enough of them are not NULL."""
        start, stop = span[::-1] if call.from_end else span
        wanted = call.nth + PROBED_ROWS
        if not _carry_starts_at_cut(call) or not self._scratch.fits(wanted * ROW_BYTES):
            return None
        values = self._reader.borrow(start, wanted, before=call.from_end, stop=stop, columns=[call.value]).column(0)
        state = nth_value.summarise(call, values)
        return state if len(state) == call.nth or len(values) < wanted else None

    def _reads(self, call: WindowFunction) -> list[str]:
        return [key.name for key in self._reader.keys] if isinstance(call, Rank) else list(arguments(call))

    def _rows(self, span: Span) -> list[pa.RecordBatch]:
        """Read once for all the calls, and left unsorted if none of them minds."""
        if span not in self._read:
            calls = self._spec.calls
            keys = [key.name for key in self._reader.keys] if any(map(is_wide, calls)) else []
            names = list(dict.fromkeys([*keys, *(name for call in calls for name in self._reads(call))]))
            unordered = not keys and all(
                isinstance(call, SumCount | MinMax | Moments) and _carry_starts_at_cut(call) for call in calls
            )
            if unordered and self._scratch.fits(self._reader.count(*span) * len(names) * ROW_BYTES // 4):
                self._read[span] = self._scratch.collect([self._reader.read(*span, names, ordered=False)])
            else:
                self._read[span] = self._scratch.collect(self._reader.stream(*span, names))
        return self._read[span]


def _serialised(state: pa.Array) -> bytes:
    return ipc.to_bytes(pa.RecordBatch.from_arrays([state], ["state"]))


def _carry_starts_at_cut(call: SumCount | MinMax | Moments | NthValue) -> bool:
    """Whether the frame has no halo on an unbounded side."""
    frame = call.frame
    return not any(frame.unbounded(before) and frame.reaches(before) for before in (True, False))


def _same_partition(one: Boundary, other: Boundary) -> bool:
    pairs = [pa.concat_arrays(pair) for pair in zip(one.partition, other.partition, strict=True)]
    return not pairs or not changes(pairs)[1]
