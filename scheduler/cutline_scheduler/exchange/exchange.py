"""What the scheduler knows about one stage's output."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cutline_common.config.settings import Settings
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.keys import Columns
from cutline_common.keys.arrays import values_of
from cutline_common.keys.rows import decode_rows, encode_rows, plain
from cutline_common.plan.ordering import SortField
from cutline_common.plan.reports import HOT_KEY_ROWS, HOT_KEYS, Run, Written
from cutline_common.plan.stages import Hashed, Plain, Ranged, Stage, slice_bytes
from cutline_common.sketch import wire
from cutline_common.sketch.kll import K, Sketch
from cutline_scheduler.exchange.blocks import must_move
from cutline_scheduler.exchange.counts import range_count, task_count
from cutline_scheduler.exchange.merged_sketch import MergedSketch
from cutline_scheduler.plans import FOR_THE_PLANNER, SAMPLE, Capacity, KeySample, StageStats

_BLOCKS_A_RANGE = 8  # A halo costs a block, however few its rows.
_HOT_SHARE = 0.1
_MOST_NAMED_HASHES = 1024


@dataclass(frozen=True)
class SketchSummary:
    """A sketch as it was decoded, for the log. An extreme is a plain value, or a list for a key of several columns."""

    bytes: int
    k: int
    count: int
    nulls: int
    min: Any
    max: Any


class Exchange:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        # For the report and the log: how a consumer has cut this output, and the estimated rows of each partition.
        self.cuts: list[list[Any]] = []
        self.sizes: list[int] = []
        self.ordering = stage.output.ordering if isinstance(stage.output, Ranged) else (SortField(),)
        self._written: dict[int, tuple[int, int]] = {}  # By task: rows and bytes.
        self.runs: dict[int, int] = {}  # By task.
        self.sketches: dict[int, Sketch] = {}  # Of the tasks that wrote rows.
        self.blocks: dict[int, tuple[Run, ...]] = {}  # By task, if the rows are read in place.
        self._inline: dict[int, bytes | None] = {}  # By task, if the planner reads the rows.
        self._merged: MergedSketch | None = None
        self._named: dict[int, bytes] = {}  # The key row of each hash that was common in some task.

    def accept(self, task: int, written: Written) -> SketchSummary | None:
        """Takes in a task's output, in place of an earlier attempt's."""
        if self.stage.in_place:
            self.blocks[task] = runs = written.runs
            written = Written(
                sum(run.rows for run in runs), sum(run.size for run in runs), (), written.sketch, written.ordering
            )
        sketch = None if isinstance(self.stage.output, Plain) else self._decode(written)
        self._written[task] = written.rows, written.bytes_out
        if self.stage.output in (Plain(FOR_THE_PLANNER), Plain(SAMPLE)):
            self._inline[task] = written.inline
        self.runs[task] = len(written.runs)
        if len(self._named) < _MOST_NAMED_HASHES:
            self._named.update(written.common_keys)
        self._merged = None
        self.sketches.pop(task, None)
        if sketch is None:
            return None
        if sketch.count:
            self.sketches[task] = sketch
        return _summary(sketch, len(written.sketch))

    def _decode(self, written: Written) -> Sketch:
        ordering = written.ordering if isinstance(self.stage.output, Ranged) else self.ordering
        sketch = wire.decode(written.sketch, ordering)
        other = next(iter(self.sketches.values()), sketch)
        if ordering != self.ordering:
            fault = "its ordering is not its stage's"
        elif sketch.count != written.rows:
            fault = f"it counts {sketch.count} rows, but the task wrote {written.rows}"
        elif sketch.count and sketch.types != other.types:
            fault = "its key types are not those of the stage's other tasks"
        else:
            return sketch
        raise QueryError(f"A task's sketch is corrupt: {fault}.", ErrorKind.INTERNAL)

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self._written.values())

    @property
    def size(self) -> int:
        return sum(size for _, size in self._written.values())

    @property
    def thick_range(self) -> int:
        """The bytes of a range that takes a good slice of every run, or that has several blocks."""
        if self.stage.in_place:
            return _BLOCKS_A_RANGE * max(block.size for block in self.all_blocks)
        return sum(self.runs.values()) * slice_bytes(len(self.stage.columns))

    @property
    def nulls(self) -> int:
        """Rows whose key, of one column, is NULL. The distribution leaves them out."""
        return sum(sketch.nulls for sketch in self.sketches.values())

    @property
    def nulls_first(self) -> bool:
        return self.ordering[0].nulls_first

    @property
    def peers_matter(self) -> bool:
        assert isinstance(self.stage.output, Ranged)
        return self.stage.output.peers_matter

    def has_rows(self, task: int) -> bool:
        return self._written[task][0] > 0

    def producer_sizes(self) -> list[int]:
        return [self._written[task][1] for task in range(len(self._written))]

    def measure(self, settings: Settings, capacity: Capacity) -> StageStats:
        rows, size = self.rows, self.size
        tasks = task_count(size, settings, capacity)
        hot = isinstance(self.stage.output, Hashed) and tasks > 1 and len(self.heavy_hashes(rows / tasks)) > 0
        stats = StageStats(rows, size, hot, must_move=self._must_move())
        if self._inline and None not in self._inline.values():
            return replace(stats, inline=tuple(filter(None, self._inline.values())))
        if not isinstance(self.stage.output, Ranged) or not self.sketches:
            return stats
        merged, ranges = self.merged(), range_count(size, self.thick_range, settings, capacity)
        return replace(stats, sample=lambda: KeySample(merged.sample(16 * ranges), ranges))

    def _must_move(self) -> bool:
        types = next((sketch.types for sketch in self.sketches.values()), ())
        return self.stage.in_place is not None and must_move(self.all_blocks, types, self.stage.in_place)

    @property
    def all_blocks(self) -> list[Run]:
        return [block for task in sorted(self.blocks) for block in self.blocks[task]]

    def merged(self) -> MergedSketch:
        if self._merged is None:
            self._merged = MergedSketch(self.sketches, self.ordering)
        return self._merged

    def distribution(self) -> list[list[Any]]:
        """The key at every percentile of the values so far, in the key's order."""
        if all(sketch.count == sketch.nulls for sketch in self.sketches.values()):
            return []
        keys = self.merged().quantiles(100)
        return values_of(keys[0])[:, None].tolist() if isinstance(self.stage.output, Hashed) else _plain_rows(keys)

    def hot_keys(self) -> list[dict[str, Any]]:
        """The few commonest keys, each with its share of the rows, if that is large."""
        if (rows := self.rows) < HOT_KEY_ROWS or not self.sketches:
            return []
        keys, weights = self.merged().heaviest_keys(rows * _HOT_SHARE)
        hashed = isinstance(self.stage.output, Hashed)
        named = map(self._named.get, values_of(keys[0]).tolist()) if hashed else encode_rows(keys)
        return [
            {"key": plain(decode_rows([key])[0]), "share": round(weight / rows, 3)}
            for key, weight in zip(named, weights, strict=True)
            if key
        ][:HOT_KEYS]

    def heavy_hashes(self, rows: float) -> np.ndarray:
        """The hashes that more than so many rows share."""
        return values_of(self.merged().heavy_keys(rows)[0]) if self.sketches else np.empty(0, np.uint64)

    def bucket_rows(self, bits: int) -> np.ndarray:
        """The estimated rows in each bucket of a hash output, if a bucket were this many of the highest bits."""
        if not self.sketches:
            return np.zeros(1 << bits, np.int64)
        merged = self.merged()
        edges = np.arange(1 << bits, dtype=np.uint64) << np.uint64(64 - bits)
        return np.diff(merged.before[values_of(merged.columns[0]).searchsorted(edges)], append=merged.count)


def _plain_rows(keys: Columns) -> list[list[Any]]:
    return plain(decode_rows(encode_rows(keys)))


def _summary(sketch: Sketch, size: int) -> SketchSummary:
    least = greatest = None
    if keys := sketch.extremes():
        extremes = _plain_rows(keys)
        if sketch.ordering[0].descending:
            extremes.reverse()
        least, greatest = (key[0] if len(key) == 1 else key for key in extremes)
    return SketchSummary(size, K, sketch.count, sketch.nulls, least, greatest)
