"""The Arrow types in which DuckDB exports columns."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
from cachetools import LRUCache

from cutline_common.plan.records import Column, empty_relation

if TYPE_CHECKING:
    import duckdb

_fields: LRUCache[tuple[str, str], pa.Field] = LRUCache(4096)  # By DuckDB's type and the time zone.
_lock = threading.Lock()


def arrow_schema(columns: Sequence[Column], connection: "duckdb.DuckDBPyConnection", timezone: str) -> pa.Schema:
    """`timezone` is the connection's. Only a field's metadata tells a VARIANT from its bytes."""
    types = {column.type for column in columns}
    with _lock:
        fields = {type_: _fields[type_, timezone] for type_ in types if (type_, timezone) in _fields}
    if unknown := list(types - fields.keys()):
        probe = empty_relation(tuple(Column(f"c{at}", type_) for at, type_ in enumerate(unknown)))
        fields.update(zip(unknown, connection.sql(probe).to_arrow_table().schema, strict=True))
        with _lock:
            _fields.update({(type_, timezone): fields[type_] for type_ in unknown})
    return pa.schema(fields[column.type].with_name(column.name) for column in columns)
