"""A small output travels in its task's report and then with its readers' tasks, which saves them a fetch."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cutline_common import ipc
from cutline_common.plan.reports import INLINE_BYTES
from cutline_common.plan.tasks import HashPartition

_EDGES = b"bucket_edges"


def encode(run: pa.RecordBatch, bucket_edges: np.ndarray | None = None) -> bytes | None:
    """None if it is too large."""
    if bucket_edges is not None:
        run = run.replace_schema_metadata({_EDGES: bucket_edges.astype("<u4").tobytes()})
    data = ipc.to_bytes(run)
    return data if len(data) <= INLINE_BYTES else None


def decode(data: bytes, buckets: HashPartition | None) -> Iterator[pa.RecordBatch]:
    """All the rows, or those of some buckets."""
    for run in ipc.to_table(data).to_batches():
        rows = run.replace_schema_metadata()
        if buckets is None:
            yield rows
        elif len(run):
            edges = np.frombuffer(run.schema.metadata[_EDGES], "<u4")
            yield from (rows[slice(*each.rows_in(edges))] for each in buckets.buckets)
