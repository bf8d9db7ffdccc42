"""A projection or a filter of Arrow columns, of which DuckDB is given only those that its expressions read."""

from collections.abc import Callable

import pyarrow as pa

from cutline_common.plan.window_chains import ComputeStep


def compute(
    step: ComputeStep, batches: list[pa.RecordBatch], answer: Callable[[str, pa.Table], pa.Table]
) -> list[pa.RecordBatch]:
    """`answer` evaluates a SELECT list over a table."""
    rows = pa.concat_tables([pa.Table.from_batches([batch]) for batch in batches], promote_options="permissive")
    columns = {name: rows[old] for name, old in step.copies.items()}
    for name in step.uuids:
        from cutline_executor.kernels.uuids import spell  # It loads numba.

        columns[name] = pa.chunked_array([spell(chunk) for chunk in columns[name].chunks if len(chunk)], pa.string())
    if step.computed:
        answers = answer(", ".join(f"{sql} AS {name}" for name, sql in step.computed.items()), rows.select(step.reads))
        columns |= {name: answers[name] for name in step.computed}
    table = pa.table(columns)
    if step.keep:
        table = table.drop_columns(step.keep).filter(table[step.keep])
    return [batch for batch in table.to_batches() if len(batch)]
