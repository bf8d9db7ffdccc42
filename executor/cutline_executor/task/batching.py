"""Batches of about so many bytes from DuckDB, which counts only rows."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.plan.records import Column
from cutline_executor.kernels.batches import concat
from cutline_executor.operators.streams import VECTOR_ROWS

MOST_ROWS = 60 * VECTOR_ROWS
MOST_BYTES = 8 * MIB
BATCHES_IN_MEMORY = 16
_WIDEST_VALUE = 16
_FIXED_WIDTH = re.compile(
    r"BOOLEAN|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)|DATE|TIME[\w ]*|INTERVAL"
)


def batch_bytes(memory: int) -> int:
    return min(MOST_BYTES, memory // BATCHES_IN_MEMORY)


def rows_at_a_time(columns: Sequence[Column], size: int) -> int:
    """As many as are sure to fit. A string or a list may be of any length, so those come a vector at a time."""
    if not columns or not all(_FIXED_WIDTH.fullmatch(column.type) for column in columns):
        return VECTOR_ROWS
    vectors = size // (len(columns) * _WIDEST_VALUE * VECTOR_ROWS)
    return min(max(vectors, 1) * VECTOR_ROWS, MOST_ROWS)


def next_batch(batches: Iterator[pa.RecordBatch], size: int) -> pa.RecordBatch | None:
    """The next vectors as one batch, since each batch costs its reader some Python. None at the end."""
    parts, rows, held = [], 0, 0
    for batch in batches:
        parts.append(batch)
        rows += batch.num_rows
        held += batch.get_total_buffer_size()
        if batch.num_rows > VECTOR_ROWS or rows >= MOST_ROWS or 2 * held >= size:
            break
    return concat(parts, parts[0].schema) if parts else None
