"""How far a running task has got, from its counters and DuckDB's estimate."""

from collections.abc import Iterator

import duckdb
import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.plan.reports import TaskProgress
from cutline_common.plan.scans import Split
from cutline_common.plan.stages import Shuffle
from cutline_executor.context import TaskContext

MEASURED_BYTES = MIB  # Asking DuckDB for estimates would show in the time of a task with smaller files.
MOST_SHARE = 0.99


class Meter:
    def __init__(self, context: TaskContext, connection: duckdb.DuckDBPyConnection) -> None:
        self._context = context
        self._connection = connection
        task = context.task
        self._split = next((each for each in task.spec.partitions.values() if isinstance(each, Split)), Split())
        small = self._split.parts and sum(part.file.size for part in self._split.parts) <= MEASURED_BYTES
        # DuckDB makes no estimate for a query that reads Arrow.
        if not small and not any(isinstance(each.source, Shuffle) for each in task.context.stage.inputs):
            connection.execute("SET enable_progress_bar_print = false; SET enable_progress_bar = true")

    def read(self) -> TaskProgress | None:
        """Any thread may ask, and never waits."""
        try:
            share = share_of(self._split, self._connection.query_progress() / 100)
        except duckdb.ConnectionException:  # The task ended meanwhile.
            return None
        if self._context.rows_decoded:
            share = min(MOST_SHARE, self._context.rows_decoded / self._split.rows)
        scanned = int((share or 0) * self._split.rows)  # A scan counts its rows only when it ends.
        return TaskProgress(self._context.rows_in + scanned, self._context.rows_out, share)


def share_of(split: Split, estimate: float) -> float | None:
    """DuckDB's estimate is of whole Parquet files, and takes the rows before a span for done."""
    if split.file_rows > split.rows > 0:
        start, _ = split.parts[0].span or (0, None)
        estimate = (estimate * split.file_rows - start) / split.rows
    return min(MOST_SHARE, estimate) if estimate > 0 else None


def counted(batches: Iterator[pa.RecordBatch], context: TaskContext) -> Iterator[pa.RecordBatch]:
    def count(batch: pa.RecordBatch) -> pa.RecordBatch:
        context.rows_out += batch.num_rows
        return batch

    return map(count, batches)  # A generator would hold each batch until the next is made.
