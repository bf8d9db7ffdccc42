"""What SQLAlchemy asks about the catalog. A query of the catalog opens every table, so one serves a whole inspector."""

from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import Connection, exc
from sqlalchemy.engine import ObjectKind, ObjectScope
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.engine.reflection import cache

from cutline.sqlalchemy.types import reflected
from cutline_common.sql.types import SqlType

_RELATIONS = """
    SELECT *, current_database() AS default_database, current_schema() AS default_schema FROM (
        SELECT database_name, schema_name, table_name, temporary, false AS is_view, comment, sql FROM duckdb_tables()
        UNION ALL
        SELECT database_name, schema_name, view_name, temporary, true, comment, sql FROM duckdb_views()
        WHERE NOT internal
    )
"""
_CATALOG = f"""
    FROM ({_RELATIONS})
    NATURAL LEFT JOIN (
        SELECT database_name, schema_name, table_name,
            list((column_name, data_type, is_nullable, column_default, comment) ORDER BY column_index) AS columns
        FROM duckdb_columns() WHERE NOT internal GROUP BY ALL
    )
    NATURAL LEFT JOIN (
        SELECT database_name, schema_name, table_name,
            list((constraint_type, constraint_column_names, expression) ORDER BY constraint_index) AS constraints
        FROM duckdb_constraints() GROUP BY ALL
    )
"""


def _catalog(
    connection: Connection, info_cache: dict[Any, Any] | None, schema: str | None = None, names: Collection[str] = ()
) -> list[Any]:
    """It is read again if it lacks one of the names, which may be newer."""
    kept = {} if info_cache is None else info_cache
    if _CATALOG not in kept or not _within(kept[_CATALOG], schema).keys() >= set(map(str.lower, names)):
        kept[_CATALOG] = connection.exec_driver_sql(_CATALOG).all()
    return kept[_CATALOG]


def _within(
    rows: Collection[Any], schema: str | None, kind: ObjectKind = ObjectKind.ANY, scope: ObjectScope = ObjectScope.ANY
) -> dict[str, Any]:
    """By folded name. A temporary table or view hides a shared one."""

    def wanted(row: Any) -> bool:
        if (ObjectKind.VIEW if row.is_view else ObjectKind.TABLE) not in kind:
            return False
        if row.temporary:
            return ObjectScope.TEMPORARY in scope and schema in (None, "temp")
        meanings = f"{row.default_database}.{schema or row.default_schema}".lower(), (schema or "").lower()
        return ObjectScope.DEFAULT in scope and f"{row.database_name}.{row.schema_name}".lower() in meanings

    return {row.table_name.lower(): row for row in sorted(filter(wanted, rows), key=lambda row: row.temporary)}


def _names(kind: ObjectKind, scope: ObjectScope) -> Any:
    def method(self: Any, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        found = _within(_catalog(connection, kw.get("info_cache")), schema, kind, scope)
        return sorted(row.table_name for row in found.values())

    return method


def _of_many(describe: Callable[[Any], Any]) -> Any:
    def method(
        self: Any,
        connection: Connection,
        *,
        schema: str | None = None,
        filter_names: Collection[str] | None = None,
        kind: ObjectKind = ObjectKind.ANY,
        scope: ObjectScope = ObjectScope.ANY,
        info_cache: dict[Any, Any] | None = None,
        **_: Any,
    ) -> list[Any]:
        found = _within(_catalog(connection, info_cache, schema, filter_names or ()), schema, kind, scope)
        names = filter_names or [row.table_name for row in found.values()]
        return [((schema, name), describe(found[name.lower()])) for name in names if name.lower() in found]

    return method


def _of_one(describe: Callable[[Any], Any], kind: ObjectKind = ObjectKind.ANY) -> Any:
    def method(self: Any, connection: Connection, table_name: str, schema: str | None = None, **kw: Any) -> Any:
        asked = {"schema": schema, "filter_names": [table_name], "kind": kind, "info_cache": kw.get("info_cache")}
        for _, answer in _of_many(describe)(self, connection, **asked):
            return answer
        raise exc.NoSuchTableError(f"{schema}.{table_name}" if schema else table_name)

    return method


def _of_one_and_many(describe: Callable[[Any], Any]) -> tuple[Any, Any]:
    return _of_one(describe), _of_many(describe)


def _columns(row: Any) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "type": reflected(SqlType.parse(type_)),
            "nullable": nullable,
            "default": default,
            "autoincrement": False,
            "comment": comment,
        }
        for name, type_, nullable, default, comment in row.columns or ()
    ]


def _keys(row: Any, wanted: str) -> list[list[str]]:
    return [list(columns) for kind, columns, _ in row.constraints or () if kind == wanted]


def _checks(row: Any) -> list[dict[str, Any]]:
    return [{"name": None, "sqltext": text} for kind, _, text in row.constraints or () if kind == "CHECK"]


class Reflection(DefaultDialect):
    get_table_names = _names(ObjectKind.TABLE, ObjectScope.DEFAULT)
    get_view_names = _names(ObjectKind.VIEW, ObjectScope.DEFAULT)
    get_temp_table_names = _names(ObjectKind.TABLE, ObjectScope.TEMPORARY)
    get_temp_view_names = _names(ObjectKind.VIEW, ObjectScope.TEMPORARY)
    get_view_definition = _of_one(lambda row: row.sql, ObjectKind.VIEW)

    get_columns, get_multi_columns = _of_one_and_many(_columns)
    get_table_comment, get_multi_table_comment = _of_one_and_many(lambda row: {"text": row.comment})
    get_check_constraints, get_multi_check_constraints = _of_one_and_many(_checks)
    get_pk_constraint, get_multi_pk_constraint = _of_one_and_many(
        lambda row: {"name": None, "constrained_columns": next(iter(_keys(row, "PRIMARY KEY")), [])}
    )
    get_unique_constraints, get_multi_unique_constraints = _of_one_and_many(
        lambda row: [{"name": None, "column_names": columns} for columns in _keys(row, "UNIQUE")]
    )
    # Cutline has neither.
    get_foreign_keys, get_multi_foreign_keys = get_indexes, get_multi_indexes = _of_one_and_many(lambda _: [])

    @cache
    def has_table(self, connection: Connection, table_name: str, schema: str | None = None, **_: Any) -> bool:
        self._ensure_has_table_connection(connection)
        return table_name.lower() in _within(connection.exec_driver_sql(_RELATIONS).all(), schema)

    def has_multi_table(self, connection: Connection, table_names: Any, schema: str | None = None, **kw: Any) -> Any:
        self._ensure_has_table_connection(connection)
        found = _within(_catalog(connection, kw.get("info_cache")), schema)
        return [((schema, name), name.lower() in found) for name in table_names]

    @cache
    def get_schema_names(self, connection: Connection, **_: Any) -> list[str]:
        query = """
            SELECT if(database_name = current_database(), '', database_name || '.') || schema_name
            FROM duckdb_schemas() WHERE database_name NOT IN ('system', 'temp') ORDER BY 1
        """
        return list(connection.exec_driver_sql(query).scalars())

    def _get_default_schema_name(self, connection: Connection) -> str:
        return connection.exec_driver_sql("SELECT current_schema()").scalar_one()
