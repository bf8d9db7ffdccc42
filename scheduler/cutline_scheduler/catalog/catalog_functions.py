"""Makes `duckdb_tables()` and its kind tell the truth, and with them `information_schema` and `pg_catalog`.

For one statement, temporary macros of the same names hold the rows that the functions gave over mirrored tables.
Being plain SQL, they also serve a query that joins them with data, or that runs whole on an executor.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import duckdb

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import literal
from cutline_scheduler.catalog.entries import MACROS
from cutline_scheduler.catalog.literals import as_literals
from cutline_scheduler.catalog.mirror import definitions, mirrored
from cutline_scheduler.catalog.names import SHARED, FullName
from cutline_scheduler.catalog.reach import Reach, callees_first
from cutline_scheduler.catalog.session_state import SessionState

_TABLES = ("duckdb_databases", "duckdb_schemas", "duckdb_tables", "duckdb_views", "duckdb_constraints")
_SIZED = "duckdb_tables"
_WHO_ASKS = {
    "duckdb_tables": re.compile(r"information_schema|\bpg_[a-z]|sqlite_(temp_)?(master|schema)|\(\s*show\s"),
    "duckdb_columns": re.compile(r"(?s)information_schema.*columns|\bpg_(att|desc|dep|class)|\(\s*show\s|col_desc"),
    "duckdb_types": re.compile(r"\bpg_(type|enum|desc|proc)"),
    "duckdb_functions": re.compile(r"\bpg_(proc|desc)"),
}
_MAY_ASK = ("duckdb_", "information_schema", "pg_", "sqlite_", "show", "pragma_", "_description")
_OF_ONE_TABLE = re.compile(r"\b(pragma_table_info|pragma_show)\s*\(\s*'((?:[^']|'')*)'\s*\)")
# The others have many internal rows, which are the same in every DuckDB.
_GIVEN_WHOLE = ("duckdb_constraints", "duckdb_databases", "duckdb_schemas")


def withdraw(session: SessionState) -> None:
    for name in list(session.catalog_functions):
        session.cursor.execute(f"DROP MACRO TABLE IF EXISTS temp.main.{name}")
        del session.catalog_functions[name]


def supply(session: SessionState, found: Reach, notices: list[str]) -> None:
    text = "\n".join(each.text for each in found.texts)
    if not any(word in text for word in _MAY_ASK):
        return
    wanted = {name for name in (*_TABLES, *_WHO_ASKS) if name in text}
    wanted |= {name for name, askers in _WHO_ASKS.items() if askers.search(text)}
    if "duckdb_tables" in wanted:
        wanted.update(_TABLES)
    calls = sorted(set(_OF_ONE_TABLE.findall(text)))
    if not wanted and not calls:
        return
    macros, sizes = {}, _sizes(session) if _SIZED in text else {}
    with (
        whole_catalog(session, notices)
        if wanted
        else mirrored(session, definitions(session, session.tables_named(text)))
    ):
        for name in sorted(wanted):
            rows = as_literals(session.cursor, _with_sizes(truthful(session, name), sizes if name == _SIZED else {}))
            macros[name] = f"() AS TABLE {rows}" + (
                f" UNION ALL FROM system.main.{name}() WHERE internal" if name not in _GIVEN_WHOLE else ""
            )
        for name in {name for name, _ in calls}:
            macros[name] = _of_tables(session.cursor, name, [table for each, table in calls if each == name])
    for name, body in macros.items():
        session.catalog_functions[name] = f"CREATE OR REPLACE TEMP MACRO {name}{body}"
        session.cursor.execute(session.catalog_functions[name])


@contextmanager
def whole_catalog(
    session: SessionState, notices: list[str], wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[None]:
    """Meanwhile the session's cursor has every macro and comment, and each table whose folded name is wanted."""
    catalog = session.catalog
    try:
        catalog.list_tables(iceberg=True)
    except QueryError as error:
        notices.append(f"Some tables may be missing. {error}")
    entries = [*catalog.entries.values(), *session.entries.values()]
    for entry in callees_first(entries):
        if entry.kind in MACROS and not entry.name.temporary:
            with suppress(duckdb.Error):  # Its files have gone.
                catalog.make_macro(entry, session.cursor)
    names = [name for name in (*catalog.tables.values(), *session.temporary_tables()) if wanted(name.name)]
    with mirrored(session, definitions(session, names, notices)):
        for entry in entries:
            for statement in entry.commenting():
                with suppress(duckdb.BinderException, duckdb.CatalogException):  # The view has lost that column.
                    session.cursor.execute(statement)
        yield


def truthful(session: SessionState, function: str) -> str:
    """The function's other rows, with each Iceberg catalog as a database rather than a schema of schemas."""
    rows = f"FROM system.main.{function}() WHERE NOT {'false' if function in _GIVEN_WHOLE else 'internal'}"
    catalogs = ", ".join(map(literal, session.catalog.iceberg.names))
    if not catalogs or function in ("duckdb_types", "duckdb_functions"):
        return rows
    if function == "duckdb_databases":
        return f"""{rows} UNION ALL SELECT * REPLACE (unnest([{catalogs}]) AS database_name, 'iceberg' AS type)
            {rows} AND database_name = '{SHARED}'"""
    if function == "duckdb_schemas":
        return f"""
            SELECT * REPLACE (coalesce(parent_schema, database_name) AS database_name,
                CAST(NULL AS VARCHAR) AS parent_schema, CAST(NULL AS BIGINT) AS parent_schema_oid)
            {rows} AND (parent_schema IS NOT NULL OR lower(schema_name) NOT IN ({catalogs.lower()}))"""
    parent = "SELECT parent_schema FROM system.main.duckdb_schemas() WHERE oid = own.schema_oid"
    return f"SELECT * REPLACE (coalesce(({parent}), database_name) AS database_name) FROM ({rows}) AS own"


def _sizes(session: SessionState) -> dict[FullName, int | None]:
    """Each table's rows, as its log counts them."""
    sizes: dict[FullName, int | None] = {}
    with suppress(QueryError):
        session.catalog.list_tables(iceberg=True)
    for name in (*session.catalog.tables.values(), *session.temporary_tables()):
        with suppress(QueryError):
            if version := session.version(name):
                counts = [file.live_rows for file in version.files if file.live_rows is not None]
                sizes[name] = sum(counts) if len(counts) == len(version.files) else None
    return sizes


def _with_sizes(tables: str, sizes: dict[FullName, int | None]) -> str:
    if not sizes:
        return tables
    cases = " ".join(
        f"WHEN {literal(f'{name.schema.catalog}.{name.schema.name}.{name.name}'.lower())} "
        f"THEN {'NULL' if size is None else size}"
        for name, size in sizes.items()
    )
    size = f"CASE lower(concat_ws('.', database_name, schema_name, table_name)) {cases} ELSE estimated_size END"
    return f"SELECT * REPLACE (CAST({size} AS BIGINT) AS estimated_size) FROM ({tables})"


def _of_tables(cursor: duckdb.DuckDBPyConnection, function: str, tables: list[str]) -> str:
    rows = (as_literals(cursor, f"FROM system.main.{function}('{table}')") for table in tables)
    picked = [
        f"FROM ({each}) WHERE lower(of_table) = lower('{table}')" for each, table in zip(rows, tables, strict=True)
    ]
    known = ", ".join(f"lower('{table}')" for table in tables)
    others = f"FROM system.main.{function}(of_table) WHERE lower(of_table) NOT IN ({known})"
    return f"(of_table) AS TABLE {' UNION ALL '.join([*picked, others])}"
