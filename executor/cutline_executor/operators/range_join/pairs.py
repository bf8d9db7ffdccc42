"""The pairs of a left and a right chunk, a bounded number at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.keys.arrays import allocate, values_of
from cutline_common.plan.range_joins import RangeJoin
from cutline_executor.context import TaskContext
from cutline_executor.kernels import sweep
from cutline_executor.kernels.gather import gather
from cutline_executor.operators.range_join.intervals import IntervalBatch, comparable, groups

_MOST_PAIRS = 1 << 17
_MOST_BYTES = 16 * MIB

Pairs = list[np.ndarray]  # Positions in the left batch, and in the right.


def pairs(
    join: RangeJoin, chunks: Sequence[IntervalBatch], context: TaskContext, of: int | None = None
) -> Iterator[Pairs]:
    """With `of`, it is enough to name each row of that side that has a match."""
    if not all(len(chunk.swept) for chunk in chunks):
        return
    with context.phase("join"):
        names = [(chunk, name) for chunk in chunks for name in (chunk.side.start, chunk.side.end)]
        times, numbers = comparable([chunk.swept[name] for chunk, name in names]), groups(chunks)
        starts, ends = times[::2], times[1::2]
        width = sum(chunk.widest_row for chunk in chunks)
    room = max(1, min(_MOST_PAIRS, min(_MOST_BYTES, context.memory // 8) // width))
    # The first sweep finds the pairs whose right row starts no earlier than the left, and the second the rest.
    for outer, inner in ((0, 1), (1, 0))[: 1 if join.sides[1].start == join.sides[1].end else 2]:
        wanted = sweep.EACH_INTERVAL if of == outer else sweep.EACH_ROW
        wanted = sweep.EVERY_PAIR if of is None or join.predicate else wanted
        intervals = numbers[outer], starts[outer], ends[outer], join.sides[outer].open_end
        rows = numbers[inner], starts[inner], sweep.maxima(ends[inner]), join.sides[inner].open_end
        state, count = np.zeros(3, np.int64), room
        while count == room:
            with context.phase("join"):
                found = [allocate(room, np.int64) for _ in chunks]
                count = sweep.sweep(*intervals, *rows, outer == 0, wanted, state, found[outer], found[inner])
                found = [
                    at[:count] if chunk.places is None else chunk.places.take(at[:count])
                    for chunk, at in zip(chunks, found, strict=True)
                ]
                if count and join.predicate:
                    found = _passing(join, chunks, found, context)
            if len(found[0]):
                yield found


def columns_of(chunks: Sequence[IntervalBatch], found: Pairs, names: Sequence[str]) -> pa.RecordBatch:
    columns: dict[str, pa.Array] = {}
    for chunk, rows in zip(chunks, found, strict=True):
        own = [name for name in chunk.batch.schema.names if name in names]
        columns.update(zip(own, gather(chunk.batch.select(own), rows).columns, strict=True))
    return pa.RecordBatch.from_arrays([columns[name] for name in names], list(names))


def _passing(join: RangeJoin, chunks: Sequence[IntervalBatch], found: Pairs, context: TaskContext) -> Pairs:
    connection = context.connection
    connection.register("pairs", pa.Table.from_batches([columns_of(chunks, found, join.predicate_columns)]))
    try:
        verdicts = connection.sql(f"SELECT ({join.predicate}) IS TRUE FROM pairs").to_arrow_table()
    finally:
        connection.unregister("pairs")
    passes = np.concatenate([values_of(part) for part in verdicts[0].chunks])
    return [rows[passes] for rows in found]
