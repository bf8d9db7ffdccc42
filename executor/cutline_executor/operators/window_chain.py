"""Windows over windows, on a few hash buckets at a time. No partition crosses a cut, so nothing is borrowed."""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import assert_never

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cutline_common.config.settings import MIB
from cutline_common.keys import changes, sort_order
from cutline_common.plan.records import Column
from cutline_common.plan.stages import Input, ReadMode, Shuffle
from cutline_common.plan.tasks import Buckets, HashPartition
from cutline_common.plan.window_chains import ComputeStep, PythonStep, SortStep, Step, WindowChain, WindowStep
from cutline_common.rpc.shuffle import RunSlice
from cutline_executor.context import TaskContext
from cutline_executor.kernels.gather import gather
from cutline_executor.operators import window
from cutline_executor.operators.compute import compute
from cutline_executor.operators.window.relations import query
from cutline_executor.operators.window.scratch import Scratch, blocks
from cutline_executor.shuffle.reader import Producers

CACHED_BYTES = 16 * MIB
THICK_SLICE_BYTES = 256 << 10
COPIES = 8  # Of a group's rows that fit the task's memory: each step makes one.


def run(chain: WindowChain, input: Input, producers: Producers, context: TaskContext) -> Iterator[pa.RecordBatch]:
    source, partition = input.source, context.task.spec.partitions[input.name]
    assert isinstance(source, Shuffle) and isinstance(partition, HashPartition)
    names = tuple(column.name for column in source.columns)
    for buckets in partition.buckets:
        for slices in _groups(buckets, producers, names, context.memory):
            scratch = Scratch(context)
            batches = scratch.collect(batch for page in producers.fetch(slices, names) for batch in page)
            context.rows_in += sum(map(len, batches))
            with context.phase("merge"):
                rows = _joined(batches, scratch)
                for name, key in chain.numbered.items():
                    rows = rows.append_column(name, pc.dictionary_encode(rows[key], "encode").indices)
            batches = [rows]
            for step in chain.steps:
                if not (batches := _apply(step, batches, scratch)):
                    break
            yield from (batch.select([column.name for column in input.columns]) for batch in batches)


def _groups(buckets: Buckets, producers: Producers, names: tuple[str, ...], memory: int) -> Iterator[list[RunSlice]]:
    """The slices of neighbouring buckets, as many at a time as suit the cache."""

    def locate(start: int, stop: int) -> list[RunSlice]:
        return producers.locate(range(len(producers.sources)), names, HashPartition((Buckets(start, stop),)))

    slices = locate(buckets.start, buckets.stop)
    budget = min(max(CACHED_BYTES, THICK_SLICE_BYTES * len(slices)), memory // COPIES)
    count = min(math.ceil(sum(each.size for each in slices) / budget), buckets.stop - buckets.start)
    edges = np.linspace(buckets.start, buckets.stop, count + 1).round().astype(int).tolist()
    return filter(None, [slices] if count < 2 else (locate(*span) for span in pairwise(edges)))


def _joined(batches: list[pa.RecordBatch], scratch: Scratch) -> pa.RecordBatch:
    names = batches[0].schema.names
    return pa.RecordBatch.from_arrays([scratch.concat([batch[name] for batch in batches]) for name in names], names)


def _apply(step: Step, batches: list[pa.RecordBatch], scratch: Scratch) -> list[pa.RecordBatch]:
    match step:
        case ComputeStep():
            with scratch.context.phase("sql"):
                return _compute(step, batches, scratch)
        case SortStep():
            with scratch.context.phase("sort"):
                return _sorted(step, batches, scratch)
        case WindowStep():
            return _windows(step, batches, scratch)
        case PythonStep():
            with scratch.context.phase("python"):
                return _python(step, batches, scratch)
        case _:
            assert_never(step)


def _compute(step: ComputeStep, batches: list[pa.RecordBatch], scratch: Scratch) -> list[pa.RecordBatch]:
    def answer(items: str, rows: pa.Table) -> pa.Table:
        return query(scratch, f"SELECT {items} FROM window_input", {Column(n, ""): rows[n] for n in step.reads})

    return compute(step, batches, answer)


def _sorted(step: SortStep, batches: list[pa.RecordBatch], scratch: Scratch) -> list[pa.RecordBatch]:
    rows = _joined(batches, scratch)
    order = sort_order([rows[key] for key in step.keys], step.ordering)
    pieces = [slice(0, len(rows))] if scratch.fits(rows.nbytes) else blocks(0, len(rows))
    return scratch.collect(gather(rows, order[piece]) for piece in pieces)


def _python(step: PythonStep, batches: list[pa.RecordBatch], scratch: Scratch) -> list[pa.RecordBatch]:
    def whole(column: Column) -> pa.Array:
        values = scratch.concat([batch[column.name] for batch in batches])
        return (
            scratch.concat(query(scratch, "FROM window_input", {column: values})[0].chunks) if column.type else values
        )

    context = scratch.context
    assert context.python
    offsets = scratch.places(changes([whole(Column(name, "")) for name in step.partition])).tolist()
    (type_,) = context.arrow_schema((step.made,)).types
    answers = context.python.window(step.function, list(map(whole, step.arguments)), offsets, type_)
    starts = accumulate(map(len, batches), initial=0)
    return [
        batch.append_column(step.made.name, answers.slice(start, len(batch)))
        for batch, start in zip(batches, starts, strict=False)
    ]


def _windows(step: WindowStep, batches: list[pa.RecordBatch], scratch: Scratch) -> list[pa.RecordBatch]:
    source = Shuffle(0, ReadMode.RANGE, step.passed, step.keys, step.ordering, step.windows)
    input = Input("chain", (*step.passed, *step.made), source)
    own = Scratch(scratch.context)  # The kernels' arrays are freed when the step ends.
    return scratch.collect(window.evaluate(input, own.collect(batches), own))
