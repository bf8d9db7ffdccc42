"""Divides an aggregate's input into the rows whose key no other row has, which need no hash table, and the rest.

A key's rows are all in one bucket, so a few buckets are divided at a time. The aggregate can take any row, and gets
all that are left once dividing stops.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from cutline_common.keys.arrays import wrap
from cutline_common.plan.stages import UNIQUE_ROWS
from cutline_common.plan.tasks import HashPartition
from cutline_executor.context import TaskContext

_FIRST_SHARE = 1 / 16  # Of the buckets. They show whether to go on, and how large a bucket is.
_STEP_SHARE, _HELD_SHARE = 1 / 16, 1 / 4  # Of the task's memory: for a step's rows, and with those held back.
_SCRATCH_BYTES_A_ROW = 16
_LEAST_UNIQUE_SHARE = 0.4  # With fewer, copying the two parts costs more than it saves.


class DividedRows:
    """The two parts may be read in any order, on any thread. While one is read, the other is held."""

    def __init__(
        self,
        read: Callable[[HashPartition], Generator[pa.RecordBatch, None, None]],
        partition: HashPartition,
        keys: Sequence[str],
        context: TaskContext,
    ) -> None:
        self._read = read
        self._keys = keys
        self._context = context
        self._left = deque(partition.buckets)
        self._step = max(1, int(sum(each.stop - each.start for each in self._left) * _FIRST_SHARE))  # 0 once stopped.
        self._least_rows = UNIQUE_ROWS * _FIRST_SHARE  # Of the first step.
        self._unique, self._others = deque[pa.RecordBatch](), deque[pa.RecordBatch]()
        self._unread: Generator[pa.RecordBatch, None, None] | None = None  # Of a step that proved too large.
        self._stepping = threading.Lock()

    def unique(self) -> Iterator[pa.RecordBatch]:
        return self._divided(self._unique)

    def others(self) -> Iterator[pa.RecordBatch]:
        """Those of one key are in the order in which they came."""
        yield from self._divided(self._others)
        yield from self._unread or ()
        if self._left:
            yield from self._read(HashPartition(tuple(self._left)))

    def close(self) -> None:
        if self._unread:
            self._unread.close()

    def _divided(self, part: deque[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        while True:
            with self._stepping:
                while not part and self._step and self._left:
                    self._divide()
                if not part:
                    return
                batch = part.popleft()
            yield batch

    def _divide(self) -> None:
        """Add the next buckets' rows to the two parts."""
        buckets = self._left.popleft()
        if (stop := buckets.start + self._step) < buckets.stop:
            self._left.appendleft(replace(buckets, start=stop))
            buckets = replace(buckets, stop=stop)
        self._step, self._unread = 0, self._read(HashPartition((buckets,)))
        batches, size = deque[pa.RecordBatch](), 1
        room = self._context.memory * _HELD_SHARE - sum(batch.nbytes for batch in self._unique + self._others)
        for batch in self._unread:
            batches.append(batch)
            if (size := size + batch.nbytes + _SCRATCH_BYTES_A_ROW * len(batch)) > room:
                break
        if size > room or not (masks := self._unique_masks(batches)):
            self._others += batches
            return
        self._step = max(1, int((buckets.stop - buckets.start) * self._context.memory * _STEP_SHARE / size))
        self._least_rows = 0
        with self._context.phase("divide"):
            for mask in masks:
                batch = batches.popleft()
                self._unique.append(batch.filter(wrap(mask)))
                self._others.append(batch.filter(wrap(~mask)))

    def _unique_masks(self, batches: Sequence[pa.RecordBatch]) -> list[np.ndarray] | None:
        """None if too few rows are unique."""
        if (rows := sum(map(len, batches))) < self._least_rows:
            return None
        from cutline_executor.kernels.hash import Hasher  # These load numba.
        from cutline_executor.kernels.repeats import occur_once

        with self._context.phase("hash"):
            once = occur_once(Hasher().hash_batches(batches, self._keys))
        if np.count_nonzero(once) < rows * _LEAST_UNIQUE_SHARE:
            return None
        return [once[start:stop] for start, stop in pairwise(accumulate(map(len, batches), initial=0))]
