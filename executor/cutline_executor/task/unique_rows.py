"""Divides an aggregate's input into the rows whose key no other row has, which need no hash table, and the rest."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import allocate, wrap
from cutline_common.plan.stages import UNIQUE_ROWS
from cutline_executor.context import TaskContext

_HELD_SHARE = 1 / 2  # Of the task's memory. A larger input is not divided.
_SCRATCH_BYTES_A_ROW = 16
_LEAST_UNIQUE_SHARE = 0.4  # With fewer, copying the two parts costs more than it saves.

_Parts = tuple[list[pa.RecordBatch], list[pa.RecordBatch]]  # The unique rows, and the others.


class DividedRows:
    """Either part may be read first, on any thread."""

    def __init__(self, batches: Iterator[pa.RecordBatch], keys: Sequence[str], context: TaskContext) -> None:
        self._batches = batches
        self._keys = keys
        self._context = context
        self._parts: _Parts | None = None
        self._dividing = threading.Lock()

    def unique(self) -> Iterator[pa.RecordBatch]:
        yield from _drained(self._held()[0])

    def others(self) -> Iterator[pa.RecordBatch]:
        """In the order in which they came."""
        yield from _drained(self._held()[1])
        yield from self._batches

    def _held(self) -> _Parts:
        with self._dividing:
            self._parts = self._parts or self._divide()
            return self._parts

    def _divide(self) -> _Parts:
        held, size = [], 0
        for batch in self._batches:
            held.append(batch)
            size += batch.nbytes + _SCRATCH_BYTES_A_ROW * len(batch)
            if size > self._context.memory * _HELD_SHARE:
                return [], held
        if (rows := sum(map(len, held))) < UNIQUE_ROWS:
            return [], held
        with self._context.phase("hash"):
            masks = self._unique_masks(held)
        if sum(map(np.count_nonzero, masks)) < rows * _LEAST_UNIQUE_SHARE:
            return [], held
        unique, others = [], []
        with self._context.phase("divide"):
            for batch, mask in zip(_drained(held), masks, strict=True):
                unique.append(batch.filter(wrap(mask)))
                others.append(batch.filter(wrap(~mask)))
        return unique, others

    def _unique_masks(self, batches: Sequence[pa.RecordBatch]) -> list[np.ndarray]:
        from cutline_executor.kernels.hash import Hasher  # These load numba.
        from cutline_executor.kernels.repeats import occur_once

        hasher, hashes = Hasher(), [allocate(len(batch), np.uint64) for batch in batches]
        for batch, out in zip(batches, hashes, strict=True):
            hasher.hash([batch[key] for key in self._keys], out)
        return occur_once(hashes)


def _drained(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Each is freed once its reader has done with it."""
    batches.reverse()
    while batches:
        yield batches.pop()
