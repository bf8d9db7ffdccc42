"""Runs a stage that has steps instead of a query, so that most of its columns never enter DuckDB."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from cutline_common.plan.window_chains import ComputeStep
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import regroup
from cutline_executor.operators.compute import compute
from cutline_executor.operators.streams import stream
from cutline_executor.shuffle.writer import LARGEST_PLAIN_RUN
from cutline_executor.task.batching import batch_bytes


def run_steps(
    steps: Sequence[ComputeStep], batches: Iterator[pa.RecordBatch], columns: list[str], context: TaskContext
) -> Iterator[pa.RecordBatch]:
    if not steps[0].computed and not steps[0].uuids:  # Then it is the only one.
        picked = [steps[0].copies[name] for name in columns]
        yield from (batch.select(picked) for batch in batches)
        return

    def answer(items: str, rows: pa.Table) -> pa.Table:
        context.connection.register("bypass", rows)
        try:
            with stream(context.connection, f"SELECT {items} FROM bypass", len(rows)) as reader:
                return reader.read_all()
        finally:
            context.connection.unregister("bypass")

    if steps[0].computed:
        groups = regroup(batches, batch_bytes(context.memory))
    else:  # With no query to run, a large batch may stay whole.
        groups = (group for batch in batches for group in regroup([batch], min(LARGEST_PLAIN_RUN, context.memory // 8)))
    for group in groups:
        with context.phase("sql"):
            for step in steps:
                group = group and compute(step, group, answer)
        yield from (batch.select(columns) for batch in group)
