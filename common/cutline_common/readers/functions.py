"""The SQL functions that `locating` puts around paths. Stored views call them, so their signatures must stay."""

import re

import duckdb
from duckdb.func import FunctionNullHandling

from cutline_common.errors import QueryError
from cutline_common.plan.scans import Format
from cutline_common.readers import abridging, listings
from cutline_common.readers.folders import expand, plain_files
from cutline_common.readers.lake_calls import cutline_lake
from cutline_common.readers.locating import WORKBOOK, format_of_table_name, rewrite_paths
from cutline_common.readers.recording import collected_versions, shows_names
from cutline_common.readers.sandbox import side_cursor
from cutline_common.readers.table_functions import READERS
from cutline_common.readers.text.calls import ReaderCall
from cutline_common.readers.text.mending import origin, workbook_error
from cutline_common.readers.text_files import prepare
from cutline_common.storage import files
from cutline_common.storage.paths import escape, is_glob
from cutline_common.storage.scope import Storage


def add_functions(connection: duckdb.DuckDBPyConnection, storage: Storage) -> None:
    def cutline_files(paths, format):  # type: ignore[no-untyped-def]  # DuckDB would read types off annotations.
        if isinstance(paths, str):
            return find(paths, format, alone=True)
        return [found for path in paths for found in find(path, format)]

    def find(path: object, format: str, alone: bool = False) -> list[str]:
        if not isinstance(path, str):
            raise QueryError(f"A path must be text, not {path!r}")
        real, mended = origin(path)
        if mended:
            find(escape(real), format)
            return [path]
        if format == Format.PARQUET and WORKBOOK.search(path):
            raise workbook_error(path)
        found = abridging.find(path, Format(format) if format else None, storage, alone=alone)
        if format and (versions := collected_versions.get()) is not None:
            expanded = (expand(each, storage) if is_glob(each) else [each] for each in found)
            paths = [path for each in expanded for path in each]
            versions += filter(None, files.versions(paths, storage))
        return found

    def cutline_text(paths, function, options):  # type: ignore[no-untyped-def]
        if function not in READERS:  # It goes into SQL as it is.
            raise QueryError(f"{function!r} is not a reader of files")
        found = prepare(paths, ReaderCall(function, options), storage, checking=collected_versions.get() is not None)
        if shows_names.get() and any(origin(path)[1] for path in found):
            raise QueryError(
                f"This query runs whole, and so cannot use filename while {origin(found[0])[0]} is decoded or has "
                "lines left out. First copy the rows and their filename to a table"
            )
        return found

    def cutline_query(sql: str) -> str:
        with side_cursor(storage) as cursor:
            return rewrite_paths(cursor, sql, storage)

    def cutline_tables(names):  # type: ignore[no-untyped-def]
        names = [names] if isinstance(names, str) else names
        for name in names:
            if format := format_of_table_name(path := re.sub('"("?)', r"\1", str(name))):
                plain_files(path, format, storage)  # DuckDB will read all that it matches.
                listings.find(path, format, storage)
        return names

    texts = duckdb.list_type(duckdb.sqltypes.VARCHAR)
    connection.create_function("cutline_files", cutline_files, None, texts)
    connection.create_function("cutline_text", cutline_text, None, texts)
    connection.create_function("cutline_tables", cutline_tables, None, texts)
    connection.create_function("cutline_query", cutline_query)
    connection.create_function("cutline_lake", cutline_lake, null_handling=FunctionNullHandling.SPECIAL)
