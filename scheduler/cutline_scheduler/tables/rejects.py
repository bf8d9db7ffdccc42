"""Puts the rows that tasks set aside into a connection's tables, as `store_rejects` does in one DuckDB."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from cutline_common.quoting import identifier

_ERROR_TYPE = (
    "ENUM('CAST', 'MISSING COLUMNS', 'TOO MANY COLUMNS', 'UNQUOTED VALUE', 'LINE SIZE OVER MAXIMUM', "
    "'INVALID ENCODING', 'INVALID STATE')"
)
_SCANS = """scan_id, file_id, file_path, delimiter, quote, escape, newline_delimiter, skip_rows, has_header, columns,
    date_format, timestamp_format, user_arguments"""
_ERRORS = f"""scan_id, file_id, line, line_byte_position, byte_position, column_idx, column_name,
    CAST(error_type AS {_ERROR_TYPE}) AS error_type, csv_line, error_message"""


def store_rejects(connection: duckdb.DuckDBPyConnection, streams: Sequence[bytes]) -> None:
    """`streams` are the tasks' reports of one job. A file that several of them read counts once."""
    if not streams:
        return
    connection.register("cutline_rejects", pa.concat_tables(pa.ipc.open_stream(data).read_all() for data in streams))
    try:
        for errors, scans in connection.execute(
            "SELECT DISTINCT errors_table, scans_table FROM cutline_rejects"
        ).fetchall():
            _store(connection, errors, scans)
    finally:
        connection.unregister("cutline_rejects")


def _store(connection: duckdb.DuckDBPyConnection, errors: str, scans: str) -> None:
    tables = {
        f"temp.{identifier(errors)}": (_ERRORS, "line IS NOT NULL"),
        f"temp.{identifier(scans)}": (_SCANS, "true"),
    }
    for table, (columns, _) in tables.items():
        connection.execute(f"CREATE TEMP TABLE IF NOT EXISTS {table} AS SELECT {columns} FROM cutline_rejects LIMIT 0")
    ((first,),) = connection.execute(f"SELECT coalesce(max(scan_id) + 1, 0) FROM temp.{identifier(scans)}").fetchall()
    numbered = f"""SELECT * REPLACE ({first} + dense_rank() OVER (ORDER BY scan_id) - 1 AS scan_id)
        FROM cutline_rejects WHERE errors_table = ? AND scans_table = ?"""
    for table, (columns, wanted) in tables.items():
        rows = f"SELECT DISTINCT {columns} FROM ({numbered}) WHERE {wanted} ORDER BY ALL"
        connection.execute(f"INSERT INTO {table} {rows}", [errors, scans]).fetchall()
