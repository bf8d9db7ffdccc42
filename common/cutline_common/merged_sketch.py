"""The sketches of a stage's producers, merged at a k so large that nothing is compacted.

That adds no error to the producers' own, and every item still knows its producer, which is what splits a tie.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from cutline_common.keys import Columns, changes, sort_order
from cutline_common.keys.arrays import concatenate, take
from cutline_common.ordering import Ordering
from cutline_common.sketch import EXTREME, WEIGHTS, Sketch

# The scheduler loads no kernel until a stage has a few hundred producers.
FEW_ITEMS = 1 << 18
_NULL_HEIGHT = np.array([EXTREME], np.int8)


class Series:
    """The keys of some sketches, end to end. A producer's NULL run is one more key, after its greatest."""

    def __init__(self, sketches: Mapping[int, Sketch]) -> None:
        pieces: list[Columns] = []
        heights, producers, self.null_counts = [], [], {}
        for producer, sketch in sorted(sketches.items()):
            if stack := sketch.stack():
                pieces.append(stack.columns)
                heights.append(stack.heights)
                producers.append(producer)
            if sketch.nulls:
                self.null_counts[len(pieces)] = sketch.nulls  # By piece.
                pieces.append([pa.nulls(1, sketch.types[0])])
                heights.append(_NULL_HEIGHT)
                producers.append(producer)
        self.columns = concatenate(pieces)
        self.heights = np.concatenate(heights)
        self.piece_starts = np.cumsum([0, *map(len, heights)])
        self.piece_producers = np.array(producers)

    def weights(self) -> np.ndarray:
        weights = WEIGHTS[self.heights]
        weights[self.piece_starts[list(self.null_counts)]] = list(self.null_counts.values())
        return weights


class MergedSketch:
    """Items in the total order (key, producer). At least one sketch must have rows."""

    def __init__(self, sketches: Mapping[int, Sketch], ordering: Ordering) -> None:
        series = Series(sketches)
        self.ordering = ordering
        self.nulls = sum(series.null_counts.values())
        self._null_items = len(series.null_counts)
        self._piece_starts, self._piece_producers = series.piece_starts, series.piece_producers
        self._order = sort_order(series.columns, ordering, few_rows=FEW_ITEMS)
        self.columns = take(series.columns, self._order)
        self.before = np.zeros(len(self._order) + 1, np.int64)  # Rows before each item, and last all rows.
        series.weights().take(self._order).cumsum(out=self.before[1:])
        self.count = int(self.before[-1])

    def items_at(self, ranks: np.ndarray) -> np.ndarray:
        """The items that stand for these rows, counted from 1, NULLs included."""
        return self.before.searchsorted(ranks) - 1

    def extremes(self) -> tuple[int, int]:
        """The items that are the first and the last value."""
        first = self._null_items if self.ordering[0].nulls_first else 0
        return first, first + len(self._order) - self._null_items - 1

    @cached_property
    def peer_edges(self) -> np.ndarray:
        """The first item of each key, and last the number of items."""
        return np.append(np.flatnonzero(changes(self.columns)), len(self._order))

    def peers(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each item, where those with its key start and stop."""
        following = self.peer_edges.searchsorted(items, "right")
        return self.peer_edges[following - 1], self.peer_edges[following]

    def tied(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Whether these peers are known to be several rows. One value alone is no sign of that, whatever its weight."""
        first, last = self.extremes()
        repeated = self.items_at(self.before[starts] + 1) < self.items_at(self.before[stops])
        return repeated | (starts < first) | (starts > last)

    def producer_of(self, item: int, first_peer: int) -> tuple[int, int]:
        """An item's producer, and that producer's first item with the same key."""
        piece = self._piece_starts.searchsorted(self._order[item], "right") - 1
        first = first_peer + self._order[first_peer:item].searchsorted(self._piece_starts[piece])
        return int(self._piece_producers[piece]), int(first)

    def heavy_keys(self, rows: float) -> Columns:
        """The keys that more than so many rows share."""
        edges = self.peer_edges
        heavy = np.flatnonzero(np.diff(self.before[edges]) > rows)
        return take(self.columns, edges[heavy[self.tied(edges[heavy], edges[heavy + 1])]])

    def quantiles(self, steps: int) -> Columns:
        """The values at `steps` + 1 even ranks, from the first to the last. There must be values."""
        values = self.count - self.nulls
        ranks = 1 + np.arange(steps + 1) * (values - 1) // steps
        items = self.items_at(ranks + (self.nulls if self.ordering[0].nulls_first else 0))
        items[0], items[-1] = self.extremes()
        return take(self.columns, items)
