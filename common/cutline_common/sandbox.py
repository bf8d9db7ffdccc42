"""A DuckDB instance that reaches only a Storage's data, and whose settings SQL cannot change."""

from collections.abc import Mapping
from typing import Any

import duckdb

from cutline_common.storage import SESSION_SETTINGS, Storage

_START = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


def open_sandboxed(storage: Storage, settings: Mapping[str, Any]) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={**_START, **settings})
    # Most writers leave NaN out of a column's statistics, which would then prune the rows that hold it.
    connection.execute("SET GLOBAL parquet_can_have_nan = true; SET GLOBAL parquet_metadata_cache = true")
    if not storage.unrestricted:
        connection.execute("SET allowed_directories = ?", [list(storage.data)])
        connection.execute("SET enable_external_access = false")
    connection.execute(f"SET allowed_configs = {SESSION_SETTINGS}; SET lock_configuration = true")
    return connection
