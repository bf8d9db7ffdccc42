"""A task's rows, written as runs: as they came, sorted for a range exchange, or scattered for a hash exchange.

The kernels are imported where they are used, so that a query with no exchange never loads numba.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.keys.arrays import wrap
from cutline_common.plan.ordering import SortField
from cutline_common.plan.reports import INLINE_BYTES, INLINE_TASKS, Run, Written
from cutline_common.plan.stages import Hashed, Plain, Ranged
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import concat, conform, regroup, with_keys_joined
from cutline_executor.kernels.gather import gather
from cutline_executor.shuffle import inline
from cutline_executor.shuffle.store import Store

PLAIN_RUN_BYTES = 4 * MIB
LARGEST_PLAIN_RUN = 128 * MIB
LEAST_COLUMN_BYTES = 32 << 10  # Each column of each run has an entry in the index, which stays in memory.
# Shorter runs sort within the cache, but each range has to search and read every run.
SORTED_RUN_BYTES = 24 * MIB
# While a run is made it is held as it came and in order, beside its joined keys and the sort's scratch.
COPIES_OF_A_RUN = 4
SCRATCH_BYTES_A_ROW = 8  # Without this a run of booleans would have far too many rows.


Groups = Iterator[list[pa.RecordBatch]]  # The batches of each run, or of each segment of one.


def write_output(batches: Iterable[pa.RecordBatch], schema: pa.Schema, context: TaskContext, store: Store) -> Written:
    return write_groups(_groups(batches, schema, context), schema, context, store)


def write_groups(groups: Groups, schema: pa.Schema, context: TaskContext, store: Store) -> Written:
    match output := context.task.context.stage.output:
        case Plain():
            return _write_plain(output, groups, schema, context, store)
        case Ranged():
            return _write_ranged(output, groups, schema, context, store)
        case Hashed():
            return _write_hashed(output, groups, schema, context, store)


def _groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema, context: TaskContext) -> Groups:
    most = max(1, context.memory // COPIES_OF_A_RUN)
    match output := context.task.context.stage.output:
        case Plain():
            groups = _plain_groups(batches, max(PLAIN_RUN_BYTES, len(schema) * LEAST_COLUMN_BYTES), most)
        case Ranged():
            groups = regroup(batches, min(max(SORTED_RUN_BYTES, output.run_bytes), most), SCRATCH_BYTES_A_ROW)
        case Hashed():
            run_bytes = max(context.task.context.settings.scatter_bytes, output.run_bytes)
            groups = regroup(batches, min(run_bytes, most), SCRATCH_BYTES_A_ROW)
    for group in groups:
        group[:] = [conform(batch, schema) for batch in group]
        yield group
        group.clear()  # Or they would stay in memory while the next run gathers.


def _plain_groups(batches: Iterable[pa.RecordBatch], run_bytes: int, most: int) -> Groups:
    def is_run(batch: pa.RecordBatch) -> bool:
        """Whether it can stay whole, and so uncopied. Readers divide a run by its rows, which must be about even."""
        if not run_bytes // 2 <= (size := batch.nbytes) <= min(most, LARGEST_PLAIN_RUN):
            return False
        step = max(1, len(batch) * run_bytes // size)
        return all(batch.slice(start, step).nbytes <= 1.5 * run_bytes for start in range(0, len(batch), step))

    for whole, stretch in groupby(batches, is_run):
        if whole:
            yield from ([batch] for batch in stretch)
        else:
            yield from regroup(stretch, min(run_bytes, most))


def _write_plain(output: Plain, groups: Groups, schema: pa.Schema, context: TaskContext, store: Store) -> Written:
    small: list[pa.RecordBatch] = []
    with store.writing(context.task.id, schema) as writer:
        for group in groups:
            with context.phase("write"):
                run = concat(group, schema)
                writer.append(run)
            if writer.size <= INLINE_BYTES:
                small.append(run)
    wanted = output.purpose == "result" or context.task.id.task < INLINE_TASKS
    rows = inline.encode(concat(small, schema)) if wanted and writer.size <= INLINE_BYTES else None
    return Written(writer.rows, writer.size, inline=rows)


def _write_ranged(output: Ranged, groups: Groups, schema: pa.Schema, context: TaskContext, store: Store) -> Written:
    from cutline_common.sketch import wire
    from cutline_common.sketch.kll import Sketch

    sketch = Sketch([schema.field(key).type for key in output.keys], output.ordering)
    runs, merges = [], context.task.context.stage.merges
    with store.writing(context.task.id, schema, output.keys, output.ordering, one_run=merges) as writer:
        for group in groups:
            with context.phase("sort"):
                run = concat(group, schema) if merges else _sorted(group, output)
                group.clear()
            with context.phase("sketch"):
                keys = [run[key] for key in output.keys]
                sketch.add_sorted(keys)
                runs.append(_describe_run(keys, output))
            with context.phase("write"):
                writer.append(run)
    with context.phase("sketch"):
        return Written(
            writer.rows, writer.size, _joined(runs) if merges else tuple(runs), wire.encode(sketch), output.ordering
        )


def _sorted(batches: list[pa.RecordBatch], output: Ranged) -> pa.RecordBatch:
    from cutline_common.keys import sort_order
    from cutline_executor.kernels.top_n import keep_top

    rows, keys = with_keys_joined(batches, output.keys)
    order = sort_order(keys, output.ordering)
    return gather(rows, keep_top(keys, order, output.top) if output.top else order)


def _describe_run(keys: list[pa.Array], output: Ranged) -> Run:
    from cutline_common.keys.rows import encode_rows
    from cutline_common.keys.shortening import shorten

    rows = len(keys[0])
    nulls = keys[0].null_count if len(keys) == 1 else 0  # In a longer key NULL is an ordinary component.
    if nulls == rows:
        return Run(rows, nulls, None, None)
    ends = [nulls, rows - 1] if output.ordering[0].nulls_first else [0, rows - nulls - 1]
    least, greatest = encode_rows(shorten([key.take(wrap(np.array(ends))) for key in keys]))
    return Run(rows, nulls, least, greatest)


def _joined(segments: list[Run]) -> tuple[Run, ...]:
    rows, nulls = sum(each.rows for each in segments), sum(each.nulls for each in segments)
    keyed = [each for each in segments if each.least is not None]
    least, greatest = (keyed[0].least, keyed[-1].greatest) if keyed else (None, None)
    return (Run(rows, nulls, least, greatest),) if segments else ()


def _write_hashed(output: Hashed, groups: Groups, schema: pa.Schema, context: TaskContext, store: Store) -> Written:
    from cutline_common.sketch import wire
    from cutline_common.sketch.kll import Sketch
    from cutline_executor.kernels.hash import Hasher
    from cutline_executor.kernels.scatter import scatter
    from cutline_executor.shuffle.common_keys import CommonKeys

    ordering = (SortField(),)
    sketch = Sketch([pa.uint64()], ordering)
    hasher, common = Hasher(), CommonKeys(output.keys)
    wanted, rows = context.task.id.task < INLINE_TASKS, None
    runs, merges = [], context.task.context.stage.merges
    with store.writing(context.task.id, schema, one_run=merges) as writer:
        for group in groups:
            with context.phase("hash"):
                hashes = hasher.hash_batches(group, output.keys)
                common.add(group, hashes)
            with context.phase("scatter"):
                run, bucket_edges = scatter(group, schema, hashes, output.bucket_bits)
            with context.phase("sketch"):
                sketch.add([wrap(hashes)])
            with context.phase("write"):
                writer.append(run, bucket_edges)
            runs.append(Run(run.num_rows, 0, None, None))
            small = wanted and len(runs) == 1 and writer.size <= INLINE_BYTES
            rows = inline.encode(run, bucket_edges) if small else None
    if wanted and not runs:
        rows = inline.encode(concat([], schema))
    with context.phase("sketch"):
        kept = _joined(runs) if merges else tuple(runs)
        return Written(
            writer.rows, writer.size, kept, wire.encode(sketch), ordering, inline=rows, common_keys=common.commonest()
        )
