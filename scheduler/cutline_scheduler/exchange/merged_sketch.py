"""The sketches of some producers, merged at a k so large that nothing is compacted.

That adds no error to the producers' own, and every item still knows its producer, which is what splits a tie.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from cutline_common.keys import Columns, changes, sort_order
from cutline_common.keys.arrays import concatenate, take
from cutline_common.plan.ordering import Ordering
from cutline_common.sketch.kll import EXTREME, Sketch, Stack

# The scheduler loads no kernel until a stage has a few hundred producers.
FEW_ITEMS = 1 << 18
_NULL_HEIGHT = np.array([EXTREME], np.int8)


class MergedSketch:
    """Items in the total order (key, producer). A producer's NULL run is one item. Some sketch must have rows."""

    def __init__(self, sketches: Mapping[int, Sketch], ordering: Ordering) -> None:
        stacks: list[tuple[int, Stack]] = []
        null_runs = []
        for producer, sketch in sorted(sketches.items()):
            if stack := sketch.stack():
                stacks.append((producer, stack))
            if sketch.nulls:
                stacks.append((producer, Stack([pa.nulls(1, sketch.types[0])], _NULL_HEIGHT)))
                null_runs.append(sketch.nulls)
        self.ordering = ordering
        self.nulls, self._null_items = sum(null_runs), len(null_runs)
        self._stack_producers = [producer for producer, _ in stacks]
        self._stack_starts = np.cumsum([0, *(len(stack.heights) for _, stack in stacks)])
        columns = concatenate([stack.columns for _, stack in stacks])
        self._order = sort_order(columns, ordering, few_rows=FEW_ITEMS)
        self.columns = take(columns, self._order)
        heights = np.concatenate([stack.heights for _, stack in stacks]).take(self._order)

        self.before = np.zeros(len(heights) + 1, np.int64)  # The rows before each item, and last all rows.
        weights = self.before[1:]
        np.left_shift(1, heights, out=weights, where=heights != EXTREME, dtype=np.int64)
        if null_runs:
            weights[slice(len(null_runs)) if ordering[0].nulls_first else slice(-len(null_runs), None)] = null_runs
        weights.cumsum(out=weights)
        self.count = int(self.before[-1])

    def items_at(self, ranks: np.ndarray) -> np.ndarray:
        """The items that stand for these rows, counted from 1, NULLs included."""
        return self.before.searchsorted(ranks) - 1

    def extremes(self) -> tuple[int, int]:
        """The items that are the first and the last value."""
        first = self._null_items if self.ordering[0].nulls_first else 0
        return first, first + len(self._order) - self._null_items - 1

    @cached_property
    def _changes(self) -> bytes:
        return changes(self.columns).tobytes() + b"\1"

    def peers(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of some ascending items, where those with its key start and stop."""
        spans, start, stop = [], 0, 0
        for item in items.tolist():
            if item >= stop:
                start, stop = self._changes.rindex(1, 0, item + 1), self._changes.index(1, item + 1)
            spans.append((start, stop))
        starts, stops = np.array(spans, np.int64).reshape(-1, 2).T
        return starts, stops

    def tied(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Whether these peers are known to be several rows. One value alone is no sign of that, whatever its weight."""
        first, last = self.extremes()
        repeated = self.items_at(self.before[starts] + 1) < self.items_at(self.before[stops])
        return repeated | (starts < first) | (starts > last)

    def producer_of(self, item: int, first_peer: int) -> tuple[int, int]:
        """An item's producer, and that producer's first item with the same key."""
        stack = self._stack_starts.searchsorted(self._order[item], "right") - 1
        first = first_peer + self._order[first_peer:item].searchsorted(self._stack_starts[stack])
        return self._stack_producers[stack], int(first)

    def divide(self, sizes: list[int], groups: list[int]) -> list[list[int]]:
        """Each group's rows in ranges of these sizes, which split no item. A group is so many producers, from 0 on."""
        producers = np.repeat(self._stack_producers, np.diff(self._stack_starts))[self._order]
        group = np.cumsum(groups).searchsorted(producers, "right")
        ranges = np.cumsum(sizes[:-1]).searchsorted(self.before[:-1], "right")
        rows = np.zeros((len(groups), len(sizes)), np.int64)
        np.add.at(rows, (group, ranges), np.diff(self.before))
        return rows.tolist()

    def heavy_keys(self, rows: float) -> Columns:
        """The keys that more than so many rows share."""
        return take(self.columns, self._heavy(rows)[0])

    def heaviest_keys(self, rows: float) -> tuple[Columns, list[int]]:
        """The same keys and their rows, the heaviest first."""
        items, weights = self._heavy(rows)
        order = np.argsort(-weights, kind="stable")
        return take(self.columns, items[order]), weights[order].tolist()

    def _heavy(self, rows: float) -> tuple[np.ndarray, np.ndarray]:
        starts, stops = self.peers(self.items_at(np.arange(1, self.count + 1, max(int(rows), 1))))
        weights = self.before[stops] - self.before[starts]
        heavy = (weights > rows) & self.tied(starts, stops)
        items, first = np.unique(starts[heavy], return_index=True)
        return items, weights[heavy][first]

    def sample(self, count: int) -> list[pa.Array]:
        """The keys at so many even ranks, NULLs included."""
        return take(self.columns, self.items_at(1 + np.arange(count) * self.count // count))

    def quantiles(self, steps: int) -> Columns:
        """The values at `steps` + 1 even ranks, from the first to the last. There must be values."""
        values = self.count - self.nulls
        ranks = 1 + np.arange(steps + 1) * (values - 1) // steps
        items = self.items_at(ranks + (self.nulls if self.ordering[0].nulls_first else 0))
        items[0], items[-1] = self.extremes()
        return take(self.columns, items)
