"""Gathers the rows that `store_rejects` sets aside, for the task's report."""

import secrets
from collections.abc import Sequence
from typing import Self

import duckdb
import msgspec
import pyarrow as pa
import xxhash

from cutline_common import ipc
from cutline_common.plan.scans import FilePart, ScanSpec
from cutline_common.sql.quoting import literal
from cutline_executor.context import TaskContext


class RejectLog:
    """DuckDB writes a scan's rejects to two temporary tables. Each scan has its own, dropped when it ends."""

    def __init__(
        self,
        scan: ScanSpec,
        parts: Sequence[tuple[str, FilePart]],
        context: TaskContext,
        connection: duckdb.DuckDBPyConnection,
    ) -> None:
        """Each part comes with the name by which DuckDB reads it."""
        self._scan = scan
        self._parts = parts
        self._context = context
        self._connection = connection
        self._tables: list[tuple[str, str]] = []

    def options(self) -> list[str]:
        """For one call of the reader."""
        if not self._scan.rejects:
            return []
        key = secrets.token_hex(8)
        self._tables.append((f"errors_{key}", f"scans_{key}"))
        return ["store_rejects = true", f"rejects_table = 'errors_{key}'", f"rejects_scan = 'scans_{key}'"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for errors, scans in self._tables:
            if not failure and self._exists(scans):
                self._report(errors, scans)
            self._connection.execute(f"DROP TABLE IF EXISTS temp.{errors}; DROP TABLE IF EXISTS temp.{scans}")

    def _exists(self, table: str) -> bool:
        """DuckDB makes the tables only if the scan ran to its end."""
        return bool(self._connection.execute("FROM duckdb_tables() WHERE table_name = ?", [table]).fetchall())

    def _report(self, errors: str, scans: str) -> None:
        """A row for each error, and one for each file that has none. Files are numbered as in the whole table."""
        target = self._scan.rejects
        assert target
        files = ", ".join(f"({literal(name)}, {literal(part.file.path)}, {part.index})" for name, part in self._parts)
        scan_id = xxhash.xxh64_intdigest(msgspec.msgpack.encode([self._scan.options, self._scan.names]))
        query = f"""
            SELECT ? AS errors_table, ? AS scans_table, {scan_id}::UBIGINT AS scan_id, files.place::UBIGINT AS file_id,
                   scans.* EXCLUDE (scan_id, file_id)
                       REPLACE (? AS user_arguments, if(file_path IS NULL, NULL, files.path) AS file_path),
                   errors.* EXCLUDE (scan_id, file_id) REPLACE (error_type::VARCHAR AS error_type)
            FROM (VALUES {files}) AS files(name, path, place)
            LEFT JOIN temp.{scans} AS scans ON files.name = scans.file_path
            LEFT JOIN temp.{errors} AS errors USING (scan_id, file_id)"""
        parameters = [target.errors_table, target.scans_table, ", ".join(self._scan.options)]
        earlier = [ipc.to_table(self._context.rejects)] if self._context.rejects else []
        added = self._connection.execute(query, parameters).to_arrow_table()
        self._context.rejects = ipc.to_bytes(pa.concat_tables([*earlier, added]))
