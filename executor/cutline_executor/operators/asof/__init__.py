"""An ASOF join of one range: a sweep over both sides that holds each key's latest right row.

It starts with what other ranges leave open: one borrowed row, or their summaries if ranges are on the time alone.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from cutline_common.keys.rows import encode_rows
from cutline_common.plan.asof import Asof, AsofOperator, AsofSide, AsofSummary
from cutline_common.plan.ordering import AFTER_TIES, Bound
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import concat, conform, nulls
from cutline_executor.kernels.gather import gather
from cutline_executor.operators.asof.matching import KeyedRows, Matches, match
from cutline_executor.operators.asof.pairs import pairs, side_by_side
from cutline_executor.operators.asof.stretches import abreast, backwards, stretch_bytes, stretches
from cutline_executor.operators.inputs import OperatorInputs
from cutline_executor.shuffle.ranges import RangeReader


def run(operator: AsofOperator, inputs: OperatorInputs) -> Iterator[pa.RecordBatch]:
    if isinstance(operator, AsofSummary):
        return _summarise(operator, inputs.reader, inputs.context)
    names = [column.name for column in inputs.input.columns]
    return (batch.select(names) for batch in _join(operator, inputs))


def _join(spec: Asof, inputs: OperatorInputs) -> Iterator[pa.RecordBatch]:
    context, lefts, rights = inputs.context, inputs.reader, inputs.paired
    assert rights is not None

    def matches(left: pa.RecordBatch, right: pa.RecordBatch) -> Matches:
        with context.phase("join"):
            sides = KeyedRows(left, spec.left), KeyedRows(right, spec.right)
            return match(*sides, by_key=not spec.summaries, forward=spec.forward, inclusive=spec.inclusive)

    def alone(right: pa.RecordBatch) -> pa.RecordBatch:
        return side_by_side(nulls(lefts.schema, len(right)), right)

    held = _carried(spec, inputs, rights) if spec.summaries else _borrowed(rights, spec.forward)
    owed = np.zeros(len(held), bool)  # Which held rows are this range's own, and in no pair so far.
    for left, arrived in abreast(
        [stretches(reader.rows(), reader.schema, spec.forward, context) for reader in (lefts, rights)],
        [nulls(reader.schema, 0) for reader in (lefts, rights)],
        [[key.name for key in reader.keys] for reader in (lefts, rights)],
        forward=spec.forward,
        inclusive=spec.inclusive,
        every_right=spec.keeps_right,
    ):
        right = concat([held, arrived], rights.schema)
        found, still_open = matches(left, right)
        yield from pairs(spec, left, right, found, stretch_bytes(context))
        held = gather(right, still_open)
        if spec.keeps_right:
            unpaired = np.concatenate([owed, np.ones(len(arrived), bool)])
            unpaired[found[found >= 0]] = False
            owed = unpaired[still_open]
            unpaired[still_open] = False
            yield alone(gather(right, np.flatnonzero(unpaired)))
    if owed.any():
        # If any left row of a later range takes the held row, the first one does.
        left, rival = (_beyond(reader, before=spec.forward) for reader in (lefts, rights))
        if 0 not in matches(left, concat([held, rival], rights.schema)).rights:
            yield alone(held)


def _beyond(reader: RangeReader, *, before: bool) -> pa.RecordBatch:
    """The nearest row on that side of the range, if there is one."""
    bound = reader.lower if before else reader.upper
    return nulls(reader.schema, 0) if bound is None else conform(reader.borrow(bound, 1, before=before), reader.schema)


def _borrowed(rights: RangeReader, forward: bool) -> pa.RecordBatch:
    row = _beyond(rights, before=not forward)
    if not forward or not len(row):
        return row
    (key,) = encode_rows([row[key.name] for key in rights.keys])
    return conform(rights.borrow(Bound(key, AFTER_TIES), 1, before=True), rights.schema)


def _carried(spec: Asof, inputs: OperatorInputs, rights: RangeReader) -> pa.RecordBatch:
    assert spec.summaries
    summarisers, columns = inputs.beside(spec.summaries)
    others = range(rights.index + 1, len(summarisers.sources)) if spec.forward else range(rights.index)
    rows = (batch for page in summarisers.pages(others, columns, None) for batch in page)
    return _open_rows(rows, rights.schema, spec.right, spec.forward, inputs.context)


def _summarise(spec: AsofSummary, rights: RangeReader, context: TaskContext) -> Iterator[pa.RecordBatch]:
    if (rights.lower if spec.forward else rights.upper) is None:
        return  # No range follows it in the sweep.
    held = _open_rows(rights.rows(), rights.schema, spec.right, spec.forward, context, spec.most_bytes)
    if held.nbytes > spec.most_bytes:
        yield nulls(rights.schema, spec.most_rows + 1)
    else:
        yield backwards(held) if spec.forward else held


def _open_rows(
    ascending: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    side: AsofSide,
    forward: bool,
    context: TaskContext,
    most_bytes: float = float("inf"),
) -> pa.RecordBatch:
    """Each key's latest row, in the order of the sweep. It stops as soon as they pass `most_bytes`."""
    held = nobody = nulls(schema, 0)
    for arrived in stretches(ascending, schema, forward, context):
        with context.phase("join"):
            right = concat([held, arrived], schema)
            sides = KeyedRows(nobody, side), KeyedRows(right, side)
            found = match(*sides, by_key=False, forward=forward, inclusive=True)
            held = gather(right, found.open)
        if held.nbytes > most_bytes:
            break
    return held
