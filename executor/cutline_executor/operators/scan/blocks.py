"""The blocks of a range input that is read in place: reading one, and the survey that describes them all."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.keys import sort_order
from cutline_common.keys.arrays import column_of, dtype_of, take, values_of
from cutline_common.keys.rows import encode_rows
from cutline_common.keys.shortening import KEY_BYTES
from cutline_common.plan.ordering import Ordering
from cutline_common.plan.records import Column
from cutline_common.plan.reports import Run, Written
from cutline_common.plan.scans import Split
from cutline_common.plan.stages import Block, InPlace
from cutline_common.sketch import wire
from cutline_common.sketch.kll import Sketch
from cutline_common.sql.types import SqlType
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import concat
from cutline_executor.operators.scan.scan import scan_query
from cutline_executor.operators.streams import VECTOR_ROWS, stream

_OFFSET_BYTES = 4
_BELOW_ONE = 1 - 2**-40  # So that no rounding passes a bound.


def read_block(
    source: InPlace, block: Split, items: Sequence[str], rows: int, context: TaskContext
) -> Iterator[pa.RecordBatch]:
    """Expressions over the block's rows, in the files' order, so many rows at a time."""
    # The task's own connection may be in the middle of a query that is pulling these rows.
    with context.connection.cursor() as cursor, scan_query(source.scan, block, context, cursor) as scan:
        query = f"WITH {source.name} AS NOT MATERIALIZED ({scan}) SELECT {', '.join(items)} FROM ({source.select})"
        with closing(stream(cursor, query, rows)) as reader:
            yield from reader


def key_order(keys: Sequence[pa.Array], ordering: Ordering) -> np.ndarray | None:
    """What sorts the rows, or None if they are in order."""
    if len(keys) == 1 and _is_integer(keys[0].type) and not keys[0].null_count:
        values = values_of(keys[0])
        falls = values[1:] > values[:-1] if ordering[0].descending else values[1:] < values[:-1]
        if not falls.any():
            return None
        if falls.all():
            return np.arange(len(values) - 1, -1, -1)
    order = sort_order(keys, ordering)
    return None if (order[1:] > order[:-1]).all() else order


def check_bounds(block: Block, key: pa.Array) -> None:
    assert block.bounds
    values = values_of(key)
    if key.null_count or not block.bounds[0] <= int(values.min()) <= int(values.max()) <= block.bounds[1]:
        paths = " or ".join(part.file.path for part in block.split.parts[:3])
        raise QueryError(f"The statistics of {paths} are wrong. Write the file again, or SET read_in_place = false")


def survey(source: InPlace, context: TaskContext) -> Written:
    """Reports the task's blocks as if each had been written as a sorted run. No row is written."""
    surveyor = _Surveyor(source, context)
    runs = tuple(map(surveyor.describe, source.blocks[context.task.id.task]))
    return Written(0, 0, runs, wire.encode(surveyor.sketch), source.ordering)


class _Surveyor:
    """Reads only what a block's statistics leave unknown, which may be nothing."""

    def __init__(self, source: InPlace, context: TaskContext) -> None:
        self._source, self._context = source, context
        columns = {column.name: column for column in source.columns}
        self._keys = context.arrow_schema(tuple(columns[key] for key in source.keys))
        self._fixed_keys = all(_width(columns[key]) for key in source.keys)
        others = [column for column in source.columns if column.name not in source.keys]
        strings = [column.name for column in others if column.type == "VARCHAR"]
        self._unsized = [column.name for column in others if not _width(column) and column.name not in strings]
        self._lengths = " + ".join(f"coalesce(strlen({name}), 0)" for name in strings)
        self._row_bytes = sum(map(_width, others)) + _OFFSET_BYTES * len(strings)
        self.sketch = Sketch(self._keys.types, source.ordering)

    def describe(self, block: Block) -> Run:
        if block.bounds and not self._unsized:
            return self._by_bounds(block.split, *block.bounds)
        with self._context.phase("sql"):
            batches, size = self._read_keys(block.split)
        keys = concat(batches, self._keys).columns
        if not (rows := len(keys[0])):
            return Run(0, 0, None, None, size)
        with self._context.phase("sort"):
            order = key_order(keys, self._source.ordering)
            keys = keys if order is None else take(keys, order)
        with self._context.phase("sketch"):
            self.sketch.add_sorted(keys)
        least, greatest = encode_rows(take(keys, np.array([0, rows - 1])))
        if max(len(least), len(greatest)) >= KEY_BYTES:
            return Run(rows, 0, None, None, size)
        return Run(rows, keys[0].null_count if len(keys) == 1 else 0, least, greatest, size, order is None)

    def _by_bounds(self, split: Split, least: int, greatest: int) -> Run:
        """The sketch takes the keys to lie evenly between the bounds, so a cut errs by a block at most."""
        source, rows, lengths = self._source, split.rows, 0
        if source.filtered or self._lengths or split.unopened or any(part.deleted_rows for part in split.parts):
            with self._context.phase("sql"):
                (totals,) = read_block(
                    source, split, ["count(*)", f"sum({self._lengths or 0})::BIGINT"], 1, self._context
                )
            rows, lengths = (column[0].as_py() for column in totals.columns)
        if not rows:
            return Run(0, 0, None, None)
        (kind,), turn = self._keys.types, slice(None, None, -1 if source.ordering[0].descending else 1)
        dtype = dtype_of(kind)

        def spread(count: int) -> list[pa.Array]:
            offsets = np.linspace(0, (greatest - least) * _BELOW_ONE, count).astype(np.uint64)
            return [column_of((offsets[turn] + np.uint64(least % 2**64)).astype(dtype), kind)]

        with self._context.phase("sketch"):
            self.sketch.add_evenly(rows, spread)
        first, last = encode_rows([column_of(np.array([least, greatest][turn], dtype), kind)])
        return Run(rows, 0, first, last, rows * (self._row_bytes + dtype.itemsize) + lengths)

    def _read_keys(self, split: Split) -> tuple[list[pa.RecordBatch], int]:
        """The keys, and the bytes of all columns. A block that is too large to be read in place gives no keys."""
        exported = [*self._source.keys, *self._unsized]
        rows = VECTOR_ROWS * (64 if self._fixed_keys and not self._unsized else 1)
        batches, size = [], 0
        for batch in read_block(self._source, split, [*exported, *filter(None, [self._lengths])], rows, self._context):
            size += self._row_bytes * len(batch) + batch.select(range(len(exported))).nbytes
            size += int(values_of(batch.columns[-1]).sum()) if self._lengths else 0
            if size > self._source.block_bytes:
                return [], size
            batches.append(batch.select(range(len(self._keys))))
        return batches, size


def _is_integer(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _width(column: Column) -> int:
    return SqlType.parse(column.type).decoded_bytes or 0
