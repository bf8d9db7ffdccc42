"""A DuckDB instance that reaches only a Storage's data, and whose settings SQL cannot change."""

import re
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import duckdb

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.readers.object_files import ObjectFiles
from cutline_common.readers.text import served
from cutline_common.readers.text.mending import open_mended
from cutline_common.storage.s3.client import UNREACHABLE
from cutline_common.storage.scope import Storage

_SESSION_SETTINGS = ["TimeZone", "Calendar", "default_order", "default_null_order", "search_path", "schema"]
_OWN_SETTINGS = ["enable_profiling", "parquet_metadata_cache", "max_expression_depth", "disabled_optimizers"]
_OWN_SETTINGS += ["enable_progress_bar", "enable_progress_bar_print", "disable_parquet_prefetching"]
_PASSED_THROUGH = re.compile(
    r"(?:[\w ]+: )*(?:Traceback \(most.*\n(?:  .*\n)*|Python exception .*?: )?(?:QueryError|ForeignTable): (.*)"
)
_START = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "enable_external_file_cache": False,  # It would know an object only by its time, to the second.
}


def open_sandboxed(storage: Storage, settings: Mapping[str, Any]) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={**_START, **settings})
    # Only a slot's instance has a folder to spill to. The others are shared between statements.
    connection.register_filesystem(ObjectFiles(shared=not settings.get("temp_directory")))
    connection.register_filesystem(served.ServedFiles(partial(open_mended, storage)))
    # Most writers leave NaN out of a column's statistics, which would then prune the rows that hold it.
    connection.execute("SET GLOBAL parquet_can_have_nan = true; SET GLOBAL parquet_metadata_cache = true")
    if not storage.unrestricted:
        connection.execute("SET allowed_directories = ?", [[*storage.data, served.PREFIX]])
        connection.execute("SET enable_external_access = false")
    connection.execute(f"SET allowed_configs = {_SESSION_SETTINGS + _OWN_SETTINGS}; SET lock_configuration = true")
    return connection


def recover_error(error: Exception) -> QueryError | None:
    """The QueryError that a filesystem or a function of ours raised, of which DuckDB keeps only the text."""
    match = _PASSED_THROUGH.match(str(error))
    if not match:
        return None
    return QueryError(match[1], ErrorKind.TRANSIENT if match[1].startswith(UNREACHABLE) else ErrorKind.USER)


def side_cursor(storage: Storage) -> duckdb.DuckDBPyConnection:
    """A cursor for looking at files, which is no session's or task's and so is never busy."""
    return _side_instance(storage).cursor()


@cache
def _side_instance(storage: Storage) -> duckdb.DuckDBPyConnection:
    return open_sandboxed(storage, {"threads": 1, "temp_directory": ""})
