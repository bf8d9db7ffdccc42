"""Rows put in a given order. Arrow's `take` is as fast as a kernel for everything but strings."""

import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import bitmap, fixed_bits, offset_type, validity_of, wrap

FEW_ROWS = 4096  # Too few to load numba for.


def gather(rows: pa.RecordBatch | pa.Table, order: np.ndarray) -> pa.RecordBatch:
    """Row `order[i]` as row i. Every index must be among the rows: none is checked.

    A table's chunks are joined one column at a time, which brings that column into the cache just before it is read
    at random. That is quicker than reading the chunks where they lie.
    """
    if not rows.num_columns:
        return pa.RecordBatch.from_struct_array(pa.Array.from_buffers(pa.struct([]), len(order), [None]))
    order = np.ascontiguousarray(order, np.int64)
    if len(order) <= FEW_ROWS:
        return _take(_batch(rows), order)
    if len(order) == len(rows) and order[0] == 0 and (order[1:] > order[:-1]).all():
        return _batch(rows)
    columns = [_gather_column(_batch(rows.select([place])).column(0), order) for place in range(rows.num_columns)]
    return pa.RecordBatch.from_arrays(columns, schema=rows.schema)


def _batch(rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch:
    if isinstance(rows, pa.RecordBatch):
        return rows
    columns = [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in rows.columns]
    return pa.RecordBatch.from_arrays(columns, schema=rows.schema)


def _gather_column(column: pa.Array, order: np.ndarray) -> pa.Array:
    if dtype := offset_type(column.type):
        from cutline_executor.kernels.gather_strings import gather_strings

        buffers = gather_strings(column, dtype, order)
    elif column.null_count and fixed_bits(column.type):  # Arrow would branch on each row's validity.
        values = pa.Array.from_buffers(column.type, len(column), [None, column.buffers()[1]], offset=column.offset)
        buffers = _take(values, order).buffers()[1:]
    else:
        return _take(column, order)
    valid = validity_of(column)
    return pa.Array.from_buffers(column.type, len(order), [None if valid is None else bitmap(valid[order]), *buffers])


def _take(rows: pa.RecordBatch | pa.Array, order: np.ndarray) -> pa.RecordBatch | pa.Array:
    import pyarrow.compute as pc

    return pc.call_function("take", [rows, wrap(order)], pc.TakeOptions(boundscheck=False))
