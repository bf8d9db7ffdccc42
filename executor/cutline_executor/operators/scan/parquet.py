"""The SQL that reads a split of Parquet, with its partition values and without its deleted rows."""

import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby

import duckdb
from cachetools import LRUCache

from cutline_common.plan.scans import Deleted, File, FilePart, ScanSpec, Split
from cutline_common.readers.advice import other_column_error
from cutline_common.readers.parquet_schema import top_level
from cutline_common.sql.quoting import literal
from cutline_common.storage.paths import escape
from cutline_executor.operators.scan.readers import SplitReader, call, file_index, leaving_out, runs, select
from cutline_executor.operators.scan.stored_fields import narrowed, schema_options

_SCHEMAS = """
    SELECT file_name, list(name ORDER BY column_id) AS names, list(num_children ORDER BY column_id) AS children
    FROM parquet_schema({}) GROUP BY file_name
"""

_first_seen: LRUCache[str, File] = LRUCache(200_000)
_lock = threading.Lock()


class ParquetReader(SplitReader):
    def open(self, stack: ExitStack, versions: Sequence[File], connection: duckdb.DuckDBPyConnection) -> str:
        stack.enter_context(_fresh_footers(versions, connection))
        if unopened := [self._split.parts[at].file.path for at in self._split.unopened]:
            self._read_footers(f"[{', '.join(literal(escape(path)) for path in unopened)}]", connection)
        scan, split = self._scan, self._split
        schemas: dict[int, tuple[str, ...]] = {}
        if scan.stored_fields:
            scan = narrowed(scan)
            files, constants = [part.file for part in split.parts], [part.constants or {} for part in split.parts]
            options = schema_options(scan.stored_fields, files, constants, connection)
            schemas = {part.index: (option,) for part, option in zip(split.parts, options, strict=True)}
        return " UNION ALL ".join(
            _select_run(scan, split, list(alike), schema)
            for run in runs(scan, split)
            for schema, alike in groupby(run, key=lambda part: schemas.get(part.index, ()))
        )

    def _read_footers(self, paths: str, connection: duckdb.DuckDBPyConnection) -> None:
        """Do what the scheduler does with the footers that it reads. DuckDB keeps them for the scan."""
        if self._split.all_columns:
            folder, known = self._split.all_columns
            schemas = f"SELECT min(file_name), names, children FROM ({_SCHEMAS.format(paths)}) GROUP BY ALL ORDER BY 1"
            for path, names, children in connection.execute(schemas).fetchall():
                if other := [name for name in top_level(names, children) if name.lower() not in known]:
                    raise other_column_error(path, other[0], folder)
        [(rows,)] = connection.execute(f"SELECT sum(num_rows) FROM parquet_file_metadata({paths})").fetchall()
        self._context.rows_in += rows


def _select_run(scan: ScanSpec, split: Split, run: Sequence[FilePart], schema: tuple[str, ...]) -> str:
    own = [part.file.path for part in run]
    schema_files = [file.path for file in split.schema_files]
    filters = leaving_out(schema_files, own, "filename")
    start, stop = run[0].span or (0, None)
    filters += [f"file_row_number {test} {row}" for test, row in ((">=", start), ("<", stop)) if row]
    filters += [_is_live(run[0].deleted_rows)] if run[0].deleted_rows else []
    wanted = {at: column.name for column, at in scan.wanted}  # A failed cast may name its column by the alias.
    aliases = [wanted.get(position, f"column{position}") for position in range(len(scan.names))]
    # The aliases also uncover a virtual column that a real one of its name would hide.
    reader = call(scan, map(escape, dict.fromkeys(schema_files + own)), (*scan.options, *schema))
    source = f"{reader} AS files({', '.join(aliases)})" if aliases else reader
    virtual = {"filename": "filename", "file_row_number": "file_row_number"}
    partition = [
        f"CAST({_by_file([part.partition[at] for part in run], own)} AS {column.type})"
        for at, column in enumerate(scan.partition_columns)
    ]
    # Given one file, DuckDB takes a bare key's min and max from the statistics of the column that it hides.
    stored = [
        f"coalesce({alias}, {alias})" if name in scan.hive_keys else alias
        for name, alias in zip(scan.names, aliases, strict=True)
    ]
    return select(
        scan, stored + partition, {**virtual, "file_index": file_index(run, own, "filename")}, source, filters
    )


def _by_file(values: Sequence[str | None], paths: Sequence[str]) -> str:
    texts = ["NULL" if value is None else literal(value) for value in values]
    if len(set(texts)) == 1:
        return texts[0]
    return f"[{', '.join(texts)}][list_position([{', '.join(map(literal, paths))}], filename)]"


def _is_live(deleted: Deleted) -> str:
    """A test against a bitmap, which unlike an anti join keeps the rows in order."""
    first, last = deleted.first, deleted.last
    bitmap = f"unhex('{zlib.decompress(deleted.bits).hex()}')::BIT"
    return (
        f"CASE WHEN file_row_number BETWEEN {first} AND {last} "
        f"THEN get_bit({bitmap}, (file_row_number - {first})::INTEGER) = 0 ELSE true END"
    )


@contextmanager
def _fresh_footers(versions: Sequence[File], connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Go round DuckDB's footer cache for a file that was rewritten: one that kept its size and time would fool it."""
    with _lock:
        pairs = [(_first_seen.setdefault(version.path, version), version) for version in versions]
    if all(first == version for first, version in pairs):
        yield
        return
    connection.execute("SET SESSION parquet_metadata_cache = false")
    try:
        yield
    finally:
        connection.execute("SET SESSION parquet_metadata_cache = true")
