"""Windows over one range of a range exchange. docs/windows.md tells how they cross its cuts."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from cutline_common.program import Input, Shuffle
from cutline_common.records import Column
from cutline_common.windows import Call, Delegated, Extreme, Pick, Rank, Total, Windows, WindowSummary, arguments
from cutline_executor.batches import conform
from cutline_executor.context import TaskContext
from cutline_executor.ranges import RangeReader
from cutline_executor.windows import delegated, extremes, picks, ranks, totals
from cutline_executor.windows.frames import Carry, Evaluator
from cutline_executor.windows.sheet import Sheet
from cutline_executor.windows.summary import Summariser, carries
from cutline_executor.windows.workspace import Workspace


def run(
    input: Input, reader: RangeReader, whole: Callable[[str], pa.Table], context: TaskContext
) -> Iterator[pa.RecordBatch]:
    """The range's rows with their windows' values, in order, or its summary."""
    source = input.source
    assert isinstance(source, Shuffle) and isinstance(source.operator, Windows | WindowSummary)
    spec, schema, workspace = source.operator, context.arrow_schema(input.columns), Workspace(context)
    known = {column.name: column for column in (*source.columns, *source.keys)}
    needed = [key.name for key in source.keys] + [name for call in spec.calls for name in arguments(call)]
    columns = [known[name] for name in dict.fromkeys(needed)]

    if isinstance(spec, WindowSummary):
        with context.phase("summarise"):
            summary = Summariser(spec, reader, columns, workspace).summary()
        buffers = [None, pa.py_buffer(np.array([0, len(summary)], np.int32)), pa.py_buffer(summary)]
        yield pa.RecordBatch.from_arrays([pa.Array.from_buffers(pa.binary(), 1, buffers)], schema=schema)
        return

    passed = [name for name in schema.names if name in known]
    own = workspace.collect(reader.stream(reader.lower, reader.upper, list(dict.fromkeys(passed + needed))))
    if not own:
        return
    with context.phase("window"):
        frames = [call.frame for call in spec.calls if not isinstance(call, Rank)]
        sheet = Sheet(reader, own, spec.partition_columns, frames, columns, workspace)
        carried = carries(whole(spec.summary), reader.index) if spec.summary and (sheet.lower or sheet.upper) else {}
        results = {column.name: column for column in input.columns}
        evaluators = {
            call.name: _evaluator(call, sheet, carried.get(call.name, Carry()), results[call.name], schema)
            for call in spec.calls
            if call.name in results
        }
    for block, rows in sheet.blocks():
        with context.phase("window"):
            arrays = [evaluators[name](block) if name in evaluators else rows[name] for name in schema.names]
            batch = conform(pa.RecordBatch.from_arrays(arrays, schema.names), schema)
        yield batch


def _evaluator(call: Call, sheet: Sheet, carry: Carry, result: Column, schema: pa.Schema) -> Evaluator:
    match call:
        case Rank():
            return ranks.evaluator(call, sheet, carry)
        case Total():
            return totals.evaluator(call, sheet, carry, result, schema.field(call.name).type)
        case Extreme():
            return extremes.evaluator(call, sheet, carry)
        case Pick():
            return picks.evaluator(call, sheet, carry)
        case Delegated():
            return delegated.evaluator(call, sheet)
    return delegated.merging_evaluator(call, sheet, carry)
