"""A query's rows from DuckDB, as it makes them."""

import duckdb
import pyarrow as pa

VECTOR_ROWS = 2048  # DuckDB holds so many at once, however few it is asked for, and makes no smaller row group.


def stream(connection: duckdb.DuckDBPyConnection, query: str, rows: int) -> pa.RecordBatchReader:
    """What `sql(query).to_arrow_reader()` ends in. That binds twice, and `execute` holds every row in memory."""
    return connection._submit(query, None, "stream", rows).arrow_reader()
