"""Rows put in a given order."""

import numpy as np
import pyarrow as pa

from cutline_executor.kernels.buffers import wrap


def gather(batch: pa.RecordBatch, order: np.ndarray) -> pa.RecordBatch:
    """Row `order[i]` of the batch as row i. Every index must be in the batch: none is checked."""
    import pyarrow.compute as pc

    indices = wrap(order)
    columns = [pc.take(column, indices, boundscheck=False) for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)
