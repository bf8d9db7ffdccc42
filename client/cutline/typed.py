"""A result's rows in a DuckDB of this process, with the types that the query gave them."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from cutline_common.errors import CutlineError, QueryError
from cutline_common.sql.quoting import identifier, literal
from cutline_common.sql.types import SqlType

if TYPE_CHECKING:
    import pandas


def open_duckdb() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    connection.execute("SET enable_progress_bar = false").fetchall()
    return connection


def adopt_time_zone(connection: duckdb.DuckDBPyConnection, schema: pa.Schema) -> None:
    if zone := next(_time_zones(pa.struct(schema)), None):
        connection.execute(f"SET TimeZone = {literal(zone)}").fetchall()


def declared_type(field: pa.Field) -> str:
    """Empty if Arrow's type says it all."""
    return (field.metadata or {}).get(b"duckdb_type", b"").decode()


def typed(
    connection: duckdb.DuckDBPyConnection,
    rows: pa.Table | pa.RecordBatchReader,
    type_of: Callable[[pa.Field], str] = declared_type,
) -> duckdb.DuckDBPyRelation:
    columns = []
    for position, field in enumerate(rows.schema, 1):
        type_ = type_of(field)
        columns.append(f"#{position}{type_ and f'::{type_}'} AS {identifier(field.name or '?')}")
    return connection.from_arrow(rows).project(", ".join(columns))


def to_pandas(rows: pa.Table) -> "pandas.DataFrame":
    if not rows.num_columns:
        return rows.to_pandas()
    with open_duckdb() as connection:
        adopt_time_zone(connection, rows.schema)
        try:
            return typed(connection, rows, _type_for_pandas).df()
        except duckdb.Error as error:
            raise CutlineError(f"Cannot make a DataFrame: {error}. Cast the column, or say exact=True.") from None


def to_rows(batch: pa.RecordBatch) -> list[tuple[Any, ...]]:
    with _shared_duckdb().cursor() as connection:
        try:
            rows = typed(connection, _with_bits_marked(batch))
            if any("TIME WITH TIME ZONE" in declared_type(field) for field in batch.schema):
                # Arrow has such a time in UTC, and the cast gives it the offset of the connection's zone.
                connection.execute("SET TimeZone = 'UTC'").fetchall()
                rows.query("arrived", "CREATE TEMP TABLE cast_in_utc AS FROM arrived")
                rows = connection.table("cast_in_utc")
            adopt_time_zone(connection, batch.schema)
            return rows.fetchall()
        except duckdb.Error as error:
            raise QueryError(f"{error}. Cast the column, or read the result as Arrow.") from None


def type_names(schema: pa.Schema) -> list[str]:
    with _shared_duckdb().cursor() as connection:
        inferred = connection.from_arrow(pa.Table.from_batches([], schema)).types
    return [declared_type(field) or str(type_) for field, type_ in zip(schema, inferred, strict=True)]


def reserved_words() -> set[str]:
    with _shared_duckdb().cursor() as connection:
        words = connection.execute("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
        return {word for (word,) in words.fetchall()}


@cache
def _shared_duckdb() -> duckdb.DuckDBPyConnection:
    """Opening one takes longer than a small query does."""
    connection = open_duckdb()
    connection.execute("SET threads = 1").fetchall()
    return connection


def _with_bits_marked(batch: pa.RecordBatch) -> pa.Table:
    """Arrow has a BIT as DuckDB stores it. Unless it is marked, DuckDB would take its padding for bits."""
    table = pa.Table.from_batches([batch])
    for index, field in enumerate(batch.schema):
        if "BIT" in (declared := declared_type(field)):
            marked = _marked(field, SqlType.parse(declared))
            table = table.set_column(index, marked, batch.column(index).view(marked.type))
    return table


def _marked(field: pa.Field, declared: SqlType) -> pa.Field:
    type_ = field.type
    if declared.kind == "BIT" and pa.types.is_binary(type_):
        return field.with_type(pa.opaque(type_, "bit", "DuckDB"))
    if not (declared.is_nested and declared.holds("BIT")):
        return field
    holder = type_.field(0).type if declared.kind == "MAP" else type_
    inner = [_marked(holder.field(index), member) for index, (_, member) in enumerate(declared.members)]
    match declared.kind:
        case "LIST" | "ARRAY":
            return field.with_type(pa.list_(inner[0], declared.length or -1))
        case "MAP":
            return field.with_type(pa.map_(*inner))
        case "UNION":
            return field.with_type(pa.sparse_union(inner))
        case _:
            return field.with_type(pa.struct(inner))


def _type_for_pandas(field: pa.Field) -> str:
    """`df()` refuses a TIMETZ and a BIGNUM, and gives a BIT as the bytes that Arrow already has."""
    type_ = declared_type(field)
    if "TIME WITH TIME ZONE" in type_ or (re.search(r"\bBIT\b(?![ '])", type_) and "binary" in str(field.type)):
        return ""
    return re.sub(r"\bBIGNUM\b(?![ '])", "VARCHAR", type_)


def _time_zones(type_: pa.DataType) -> Iterator[str]:
    if pa.types.is_timestamp(type_) and type_.tz:
        yield type_.tz
    for index in range(type_.num_fields):
        yield from _time_zones(type_.field(index).type)
