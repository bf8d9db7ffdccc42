"""Windows over one range of a range exchange. `functions.py` lists them.

A cut is the key where one range ends and the next begins. A frame that crosses one needs a halo, which is some rows
borrowed from beyond the cut, or a carry, which is a small state that sums up all the rows there.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.plan.records import Column
from cutline_common.plan.stages import Input, Shuffle
from cutline_common.plan.windows import Rank, WindowFunction, Windows, WindowSummary, arguments, is_wide
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import concat, conform, regroup
from cutline_executor.operators.inputs import OperatorInputs
from cutline_executor.operators.window.carries import Carries
from cutline_executor.operators.window.frames import Carry, Evaluator
from cutline_executor.operators.window.functions import kernel
from cutline_executor.operators.window.input import RowBlock, WindowInput
from cutline_executor.operators.window.offsets import measured
from cutline_executor.operators.window.scratch import Scratch, blocks
from cutline_executor.operators.window.summary import Summariser
from cutline_executor.shuffle.ranges import RangeReader

OUTPUT_BYTES = 128 * MIB  # Far below what 32-bit offsets address.
ANSWERS_IN_MEMORY = 16


def shared_carries(spec: Windows | WindowSummary, inputs: OperatorInputs, name: str) -> Carries:
    """The summaries of that input, which an executor fetches and folds once."""
    summarisers, columns = inputs.beside(name)

    def fold() -> tuple[Carries, int]:
        pages = summarisers.pages(range(len(summarisers.sources)), columns, None)
        folded = Carries((batch for page in pages for batch in page), spec.calls, Scratch(inputs.context))
        return folded, folded.size

    return summarisers.once(("carries", inputs.context.task.context.stage.id, inputs.input.name), fold)


def run(
    input: Input, reader: RangeReader, carries: Callable[[str], Carries], context: TaskContext
) -> Iterator[pa.RecordBatch]:
    """The range's rows with their windows' values, in order, or its summary. `carries` takes a summary's name."""
    source = input.source
    assert isinstance(source, Shuffle) and isinstance(source.operator, Windows | WindowSummary)
    spec, schema, scratch = source.operator, context.arrow_schema(input.columns), Scratch(context)
    columns = _needed(source, spec)
    if isinstance(spec, WindowSummary):
        with context.phase("summarise"):
            summary = Summariser(spec, reader, columns, scratch).summary()
        buffers = [None, pa.py_buffer(np.array([0, len(summary)], np.int32)), pa.py_buffer(summary)]
        yield pa.RecordBatch.from_arrays([pa.Array.from_buffers(pa.binary(), 1, buffers)], schema=schema)
        return

    known = {column.name for column in (*source.columns, *source.keys)}
    read = dict.fromkeys([*(name for name in schema.names if name in known), *(column.name for column in columns)])
    if own := scratch.collect(reader.stream(reader.lower, reader.upper, list(read))):
        yield from evaluate(input, own, scratch, reader, carries)


def _needed(source: Shuffle, spec: Windows | WindowSummary) -> list[Column]:
    """The keys and the arguments."""
    known = {column.name: column for column in (*source.columns, *source.keys)}
    needed = [key.name for key in source.keys] + [name for call in spec.calls for name in arguments(call)]
    return [known[name] for name in dict.fromkeys(needed)]


def evaluate(
    input: Input,
    own: list[pa.RecordBatch],
    scratch: Scratch,
    reader: RangeReader | None = None,
    carries: Callable[[str], Carries] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Sorted rows with their windows' values. Whole partitions need no `reader` to borrow from, and no `carries`."""
    source, context = input.source, scratch.context
    assert isinstance(source, Shuffle) and isinstance(source.operator, Windows)
    spec, schema, columns = source.operator, context.arrow_schema(input.columns), _needed(source, source.operator)
    with context.phase("window"):
        known = {column.name: column for column in (*source.columns, *source.keys)}
        results = {column.name: column for column in input.columns}
        calls = [measured(call, own, known, scratch) for call in spec.calls if call.name in results]
        frames = [call.frame for call in calls if not isinstance(call, Rank) and not is_wide(call)]
        window_input = WindowInput(source, reader, own, spec.partition_columns, frames, columns, scratch)
        straddles = window_input.lower or window_input.upper
        carried = carries(spec.summary) if carries and spec.summary and straddles else None
        wide_input = window_input
        if carried and (wide_frames := [call.frame for call in calls if not isinstance(call, Rank) and is_wide(call)]):
            wide_input = WindowInput(
                source, reader, own, spec.partition_columns, wide_frames, columns, scratch, carried.sections
            )

        def evaluator(call: WindowFunction) -> Evaluator:
            rows, carry = window_input, carried.of(call, reader.index) if carried and reader else Carry()
            if carried and is_wide(call):
                gaps = wide_input.gaps if arguments(call) else []
                rows, carry = wide_input, Carry(gaps=[carried.sections.states(call.name, gap.sections) for gap in gaps])
            return kernel(call).evaluator(rows, carry, results[call.name], schema.field(call.name).type)

        evaluators = {call.name: (evaluator(call), is_wide(call)) for call in calls}
    shift = wide_input.own.start - window_input.own.start
    answered = pa.schema(map(schema.field, evaluators))

    def answer(rows: slice) -> pa.RecordBatch:
        with context.phase("window"):
            block = RowBlock(window_input, rows)
            wide_block = RowBlock(wide_input, slice(rows.start + shift, rows.stop + shift))
            arrays = [compute(wide_block if wide else block) for compute, wide in evaluators.values()]
            return conform(pa.RecordBatch.from_arrays(arrays, answered.names), answered)

    start = window_input.own.start
    for batch in chain.from_iterable(regroup(own, OUTPUT_BYTES)):
        if evaluators:
            yield from _beside(batch, map(answer, blocks(start, start + len(batch))), schema, context)
        else:
            yield conform(batch.select(schema.names), schema)
        start += len(batch)


def _beside(
    rows: pa.RecordBatch, answers: Iterator[pa.RecordBatch], schema: pa.Schema, context: TaskContext
) -> Iterator[pa.RecordBatch]:
    """The blocks' answers are joined, so that the other columns leave whole. A store would copy slices of them."""
    for group in regroup(answers, max(1, min(OUTPUT_BYTES, context.memory // ANSWERS_IN_MEMORY))):
        with context.phase("window"):
            joined = concat(group, group[0].schema)
            group.clear()
            own, rows = rows[: len(joined)], rows[len(joined) :]
            arrays = [(joined if name in joined.schema.names else own)[name] for name in schema.names]
            batch = conform(pa.RecordBatch.from_arrays(arrays, schema.names), schema)
        yield batch
