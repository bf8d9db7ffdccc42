"""Drops, before they are sorted or gathered, most of the rows that a QUALIFY on a rank will not keep.

A row stays if its leading order key is among the best few values of its partition. Neither need be told exactly: to
take some values for equal, or one partition for two, only keeps more rows.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.keys.arrays import validity_of, values_of, wrap
from cutline_common.keys.codec import words
from cutline_common.plan.ordering import SortField
from cutline_common.plan.stages import Ranged
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import regroup

MOST_RANKS = 5  # Each takes a pass over the keys.
_MOST_BYTES = 512 * MIB
_SHARE_OF_MEMORY = 3
_SCRATCH_BYTES_A_ROW = 48
_WORST = np.iinfo(np.int64).max


def candidates(batches: Iterable[pa.RecordBatch], output: Ranged, context: TaskContext) -> Iterator[pa.RecordBatch]:
    """The rows that are left, in order. Far more are compared at once than a run holds, so far fewer stay."""
    top = output.top
    if not top or top.limit > MOST_RANKS or top.partition_columns == len(output.keys):
        yield from batches
        return
    partition, key = output.keys[: top.partition_columns], output.keys[top.partition_columns]
    for group in regroup(batches, min(_MOST_BYTES, context.memory // _SHARE_OF_MEMORY), _SCRATCH_BYTES_A_ROW):
        with context.phase("sort"):
            scores = _scores(pa.concat_arrays([batch[key] for batch in group]), output.ordering[len(partition)])
            kept = _among_best(scores, _numbers(group, partition), top.limit)
        group.reverse()
        while group:
            with context.phase("sort"):
                batch = group.pop()
                rows, kept = np.flatnonzero(kept[: len(batch)]), kept[len(batch) :]
                batch = batch if len(rows) == len(batch) else batch.take(wrap(rows))
            yield batch


def _scores(column: pa.Array, field: SortField) -> np.ndarray:
    """Integers that are less only for a value that comes earlier."""
    valid = validity_of(column)
    word = next(islice(words([column], (field,), compiled=True), int(valid is not None), None), None)
    if word is None:
        return np.zeros(len(column), np.int64)
    scores = word.read(None).astype(np.int64)
    if word.descending:
        np.invert(scores, out=scores)
    if valid is not None:
        scores[~valid] = ~_WORST if field.nulls_first else _WORST
    return scores


def _numbers(batches: list[pa.RecordBatch], partition: tuple[str, ...]) -> np.ndarray:
    """For each row a small integer, which no other partition has."""
    numbers = np.zeros(sum(map(len, batches)), np.int64)
    for at, name in enumerate(partition):
        codes = _encoded([batch[name] for batch in batches])
        numbers = _encoded([wrap(numbers << 32 | codes)]) if at else codes
    return numbers


def _encoded(chunks: list[pa.Array]) -> np.ndarray:
    encoded = pa.chunked_array(chunks).dictionary_encode(null_encoding="encode")
    return np.concatenate([values_of(chunk.indices) for chunk in encoded.chunks], dtype=np.int64)


def _among_best(scores: np.ndarray, numbers: np.ndarray, limit: int) -> np.ndarray:
    """Each pass adds the rows with the best score that their partition has left."""
    kept = np.zeros(len(scores), bool)
    for _ in range(limit):
        best = np.full(numbers.max() + 1, _WORST)
        np.minimum.at(best, numbers, scores)
        reached = scores == best[numbers]
        kept |= reached
        scores[reached] = _WORST
    return kept
