"""What a client can learn without running anything: a statement's shape, and the catalog's tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from cutline_common.config import limits
from cutline_common.errors import QueryError
from cutline_common.plan.arrow_schemas import arrow_schema
from cutline_common.plan.records import Column
from cutline_common.sql.quoting import fold
from cutline_scheduler.catalog import catalog_functions
from cutline_scheduler.catalog.names import FullName, Schema
from cutline_scheduler.catalog.readying import begin_statement
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.sources import locate
from cutline_scheduler.statements import describing, dispatch, pivots, queries
from cutline_scheduler.statements.checks import check_query
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.token_reader import parameter_names, split

_REMARKS = b"ARROW:FLIGHT:SQL:REMARKS"
_PRIMARY_KEYS = """
    SELECT table_oid, constraint_name, constraint_column_names FROM system.main.duckdb_constraints()
    WHERE constraint_type = 'PRIMARY KEY'
"""


@dataclass(frozen=True)
class Signature:
    schema: pa.Schema | None  # None if there are no rows, or if only running the statement will tell.
    parameters: tuple[str, ...]  # Positional ones are named 1, 2 and so on.


@dataclass(frozen=True)
class TableInfo:
    catalog: str
    schema: str
    name: str
    kind: str  # TABLE or VIEW
    columns: pa.Schema | None  # None if a view's files cannot be read.
    primary_key: tuple[str, ...] = ()
    key_name: str | None = None


@dataclass(frozen=True)
class Listing:
    schemas: list[tuple[str, str]]  # Each with its catalog.
    tables: list[TableInfo]


def prepare(statement: Statement) -> Signature:
    limits.check_sql(statement.sql)
    with queries.reading(statement.session):
        begin_statement(statement.session, statement.sql, statement.notices)
        return _signature(statement)


def _signature(statement: Statement) -> Signature:
    cursor = statement.session.cursor
    pieces = split(statement.sql)
    handlers = [dispatch.handler_for(piece) for piece in pieces]
    names = tuple(dict.fromkeys(name for piece in pieces for name in parameter_names(piece)))
    if handlers in ([queries.explain], [dispatch.explain_analyze]):
        return Signature(queries.EXPLANATION, names)
    if handlers not in ([queries.select], [describing.describe]) or pivots.lacks_values(cursor, pieces[0]):
        return Signature(None, names)
    unknown = dict.fromkeys(check_query(cursor, pieces[0]))
    sql = locate(cursor, pieces[0], statement.session.catalog.storage, once=True)
    try:
        return Signature(_schema(statement.session, sql, unknown), names)
    except duckdb.Error:
        if unknown:  # It may bind once it has values: read_parquet(?) does.
            return Signature(None, names)
        raise


def tables(session: SessionState, wanted: Callable[[str], bool]) -> Listing:
    """Every schema, and the tables and views whose folded names are wanted."""
    cursor, found = session.cursor, []

    def rows(function: str, items: str) -> list[Any]:
        return cursor.execute(f"SELECT {items} FROM ({catalog_functions.truthful(session, function)})").fetchall()

    catalog_functions.withdraw(session)
    with queries.reading(session), catalog_functions.whole_catalog(session, [], wanted):
        keys = {table: (tuple(columns), name) for table, name, columns in cursor.execute(_PRIMARY_KEYS).fetchall()}
        for kind in ("table", "view"):
            items = f"database_name, schema_name, {kind}_name, {kind}_oid"
            for catalog, schema, name, oid in rows(f"duckdb_{kind}s", items):
                if not wanted(fold(name)):
                    continue
                full = FullName(Schema(fold(catalog), fold(schema)), name)
                try:
                    columns = _described(session, full, kind)
                except (duckdb.Error, QueryError):
                    columns = None
                found.append(TableInfo(catalog, schema, name, kind.upper(), columns, *keys.get(oid, ((), None))))
        schemas = [each for each in rows("duckdb_schemas", "database_name, schema_name") if each[0] != "system"]
    return Listing(sorted(schemas), sorted(found, key=lambda each: (each.catalog, each.schema, each.name)))


def _described(session: SessionState, name: FullName, kind: str) -> pa.Schema:
    """With the columns' nullability and comments."""
    schema, view = _schema(session, name.sql, {}), session.view(name)
    comments, required = dict(view.comments if view else ()), set()
    if kind == "table" and not session.is_registered(name) and (version := session.version(name)):
        comments = {column.name: column.comment for column in version.definition.columns if column.comment}
        required = {column.name for column in version.definition.columns if column.not_null}
    fields = (field.with_nullable(field.name not in required) for field in schema)
    return pa.schema(
        field.with_metadata({**(field.metadata or {}), _REMARKS: comments[field.name]})
        if field.name in comments
        else field
        for field in fields
    )


def _schema(session: SessionState, sql: str, values: dict[str, None]) -> pa.Schema:
    described = session.cursor.execute(f"DESCRIBE {sql}", values or None).fetchall()
    return arrow_schema([Column(*row[:2]) for row in described], session.cursor, session.settings.timezone)
