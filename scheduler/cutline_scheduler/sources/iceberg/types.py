"""Iceberg's types and values, and DuckDB's."""

import datetime
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from pyiceberg import types as iceberg
from pyiceberg.utils.datetime import date_to_days, datetime_to_micros, micros_to_time, time_to_micros

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold, identifier
from cutline_common.sql.types import SqlType
from cutline_scheduler.sources.lake.table import blob_text

_READ_AS = {
    "boolean": "BOOLEAN",
    "int": "INTEGER",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMP WITH TIME ZONE",
    "timestamp_ns": "TIMESTAMP_NS",
    "string": "VARCHAR",
    "uuid": "UUID",
    "binary": "BLOB",
}
# Nanoseconds need format version 3, which pyiceberg does not write.
_STORED_AS = {
    **{sql: name for name, sql in _READ_AS.items() if sql != "TIMESTAMP_NS"},
    **dict.fromkeys(["TINYINT", "SMALLINT", "UTINYINT", "USMALLINT", "NULL"], "int"),
    **dict.fromkeys(["HUGEINT", "UHUGEINT"], "decimal(38, 0)"),
    **dict.fromkeys(["TIMESTAMP_S", "TIMESTAMP_MS"], "timestamp"),
    **dict.fromkeys(["ENUM", "JSON"], "string"),
    "UINTEGER": "long",
    "UBIGINT": "decimal(20, 0)",
}
TIME_UNITS = {"date": "D", "timestamp": "us", "timestamptz": "us", "timestamp_ns": "ns"}  # As numpy names them.


def parts(type_: Any) -> tuple[Any, ...]:
    """The fields directly inside a type."""
    if isinstance(type_, iceberg.ListType):
        return (type_.element_field,)
    if isinstance(type_, iceberg.MapType):
        return type_.key_field, type_.value_field
    return tuple(type_.fields) if isinstance(type_, iceberg.StructType) else ()


def sql_type(type_: Any) -> str:
    """What DuckDB reads it as."""
    inner = [sql_type(part.field_type) for part in parts(type_)]
    if isinstance(type_, iceberg.ListType):
        return f"{inner[0]}[]"
    if isinstance(type_, iceberg.MapType):
        return f"MAP({inner[0]}, {inner[1]})"
    if isinstance(type_, iceberg.StructType) and inner:
        check_names(type_.fields)
        members = (f"{identifier(part.name)} {sql}" for part, sql in zip(type_.fields, inner, strict=True))
        return SqlType.parse(f"STRUCT({', '.join(members)})").sql
    if isinstance(type_, iceberg.DecimalType):
        return f"DECIMAL({type_.precision},{type_.scale})"
    if isinstance(type_, iceberg.FixedType):
        return "BLOB"
    if str(type_) not in _READ_AS:
        raise QueryError(f"The Iceberg type {type_} is not supported")
    return _READ_AS[str(type_)]


def check_names(fields: Any) -> None:
    names = [fold(field.name) for field in fields]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise QueryError(f'Iceberg columns whose names differ only in case are not supported: "{twice}"')


def iceberg_type(type_: SqlType, next_id: Callable[[], int]) -> Any:
    """What a declared type is stored as."""
    inner = [iceberg_type(member, next_id) for _, member in type_.members if type_.kind != "UNION"]
    match type_.kind:
        case "LIST" | "ARRAY":
            return iceberg.ListType(next_id(), inner[0], element_required=False)
        case "MAP":
            return iceberg.MapType(next_id(), inner[0], next_id(), inner[1], value_required=False)
        case "STRUCT":
            members = zip(type_.members, inner, strict=True)
            return iceberg.StructType(*(iceberg.NestedField(next_id(), name, part) for (name, _), part in members))
    name = type_.sql.lower() if type_.kind == "DECIMAL" else _STORED_AS.get(type_.kind)
    if not name:
        raise QueryError(f"An Iceberg table cannot hold the type {type_}. Cast it to another")
    return iceberg.NestedField(0, "", name).field_type


def as_text(type_: Any, value: Any) -> str:
    """Text that DuckDB casts to the value, whatever the time zone. Times may be given as Iceberg counts them."""
    name, value = str(type_), counted(value)
    if name == "uuid":
        return str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value)
    if isinstance(value, bytes):
        return blob_text(value)
    if name == "time":
        return str(micros_to_time(value))
    if unit := TIME_UNITS.get(name):
        if abs(value) == 2 ** (31 if name == "date" else 63) - 1:
            return "infinity" if value > 0 else "-infinity"
        return str(np.datetime64(value, unit)).replace("T", " ") + "+00" * (name == "timestamptz")  # type: ignore[call-overload]
    if isinstance(type_, iceberg.DecimalType):
        return f"{value:f}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def optional_text(type_: Any, value: Any) -> str | None:
    return None if value is None else as_text(type_, value)


def counted(value: Any) -> Any:
    """A date or a time as Iceberg holds it: in days or microseconds. Any other value is left as it is."""
    if isinstance(value, datetime.datetime):
        return datetime_to_micros(value)
    if isinstance(value, datetime.date):
        return date_to_days(value)
    return time_to_micros(value) if isinstance(value, datetime.time) else value
