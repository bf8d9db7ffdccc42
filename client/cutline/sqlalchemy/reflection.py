"""What SQLAlchemy asks about the catalog. A query of the catalog opens every table, so each serves many."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import Connection, exc
from sqlalchemy.engine import ObjectKind, ObjectScope
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.engine.reflection import cache

from cutline.sqlalchemy.types import reflected
from cutline_common.sql.types import SqlType

_RELATIONS = """
    SELECT database_name, schema_name, table_name, temporary, false AS is_view, comment, sql FROM duckdb_tables()
    UNION ALL
    SELECT database_name, schema_name, view_name, temporary, true, comment, sql FROM duckdb_views() WHERE NOT internal
"""
_COLUMNS = f"""
    SELECT relation.* EXCLUDE (comment), part.comment, column_name, data_type, is_nullable, column_default
    FROM ({_RELATIONS}) AS relation JOIN duckdb_columns() AS part USING (database_name, schema_name, table_name)
    ORDER BY column_index
"""
_CONSTRAINTS = f"""
    SELECT relation.*, constraint_type, constraint_column_names, expression
    FROM ({_RELATIONS}) AS relation LEFT JOIN duckdb_constraints() USING (database_name, schema_name, table_name)
    ORDER BY constraint_index
"""


def _relations(
    connection: Connection, query: str, schema: str | None, kind: ObjectKind, scope: ObjectScope
) -> dict[str, list[Any]]:
    """The query's rows for each table or view. A temporary one hides a shared one of its name."""
    rows = connection.exec_driver_sql(query).all()
    database, name = connection.exec_driver_sql("SELECT current_database(), current_schema()").one()
    wanted = {f"{database}.{schema or name}".lower(), (schema or "").lower()}
    shared, temporary = defaultdict(list), defaultdict(list)
    for row in rows:
        if (ObjectKind.VIEW if row.is_view else ObjectKind.TABLE) not in kind:
            continue
        if row.temporary and ObjectScope.TEMPORARY in scope and schema in (None, "temp"):
            temporary[row.table_name].append(row)
        elif ObjectScope.DEFAULT in scope and f"{row.database_name}.{row.schema_name}".lower() in wanted:
            shared[row.table_name].append(row)
    return {**shared, **temporary}


def _names(kind: ObjectKind, scope: ObjectScope) -> Any:
    def method(self: Any, connection: Connection, schema: str | None = None, **_: Any) -> list[str]:
        return sorted(_relations(connection, _RELATIONS, schema, kind, scope))

    return method


def _of_many(query: str, describe: Callable[[list[Any]], Any]) -> Any:
    def method(
        self: Any,
        connection: Connection,
        *,
        schema: str | None = None,
        filter_names: Collection[str] | None = None,
        kind: ObjectKind = ObjectKind.ANY,
        scope: ObjectScope = ObjectScope.ANY,
        **_: Any,
    ) -> list[Any]:
        found = _relations(connection, query, schema, kind, scope)
        folded = {name.lower(): rows for name, rows in found.items()}
        names = [name for name in filter_names or found if name.lower() in folded]
        return [((schema, name), describe(folded[name.lower()])) for name in names]

    return method


def _of_one(of_many: Any) -> Any:
    def method(self: Any, connection: Connection, table_name: str, schema: str | None = None, **_: Any) -> Any:
        for _key, answer in of_many(self, connection, schema=schema, filter_names=[table_name]):
            return answer
        raise exc.NoSuchTableError(f"{schema}.{table_name}" if schema else table_name)

    return method


def _columns(rows: list[Any]) -> list[dict[str, Any]]:
    return [
        {
            "name": row.column_name,
            "type": reflected(SqlType.parse(row.data_type)),
            "nullable": row.is_nullable,
            "default": row.column_default,
            "autoincrement": False,
            "comment": row.comment,
        }
        for row in rows
    ]


def _primary_key(rows: list[Any]) -> dict[str, Any]:
    keys = (row.constraint_column_names for row in rows if row.constraint_type == "PRIMARY KEY")
    return {"name": None, "constrained_columns": next(keys, [])}


def _unique(rows: list[Any]) -> list[dict[str, Any]]:
    return [
        {"name": None, "column_names": row.constraint_column_names} for row in rows if row.constraint_type == "UNIQUE"
    ]


def _checks(rows: list[Any]) -> list[dict[str, Any]]:
    return [{"name": None, "sqltext": row.expression} for row in rows if row.constraint_type == "CHECK"]


class Reflection(DefaultDialect):
    get_table_names = _names(ObjectKind.TABLE, ObjectScope.DEFAULT)
    get_view_names = _names(ObjectKind.VIEW, ObjectScope.DEFAULT)
    get_temp_table_names = _names(ObjectKind.TABLE, ObjectScope.TEMPORARY)
    get_temp_view_names = _names(ObjectKind.VIEW, ObjectScope.TEMPORARY)

    get_multi_columns = _of_many(_COLUMNS, _columns)
    get_multi_pk_constraint = _of_many(_CONSTRAINTS, _primary_key)
    get_multi_unique_constraints = _of_many(_CONSTRAINTS, _unique)
    get_multi_check_constraints = _of_many(_CONSTRAINTS, _checks)
    get_multi_table_comment = _of_many(_RELATIONS, lambda rows: {"text": rows[0].comment})
    get_multi_foreign_keys = get_multi_indexes = _of_many(_RELATIONS, lambda _: [])  # Cutline has neither.

    get_columns = _of_one(get_multi_columns)
    get_pk_constraint = _of_one(get_multi_pk_constraint)
    get_unique_constraints = _of_one(get_multi_unique_constraints)
    get_check_constraints = _of_one(get_multi_check_constraints)
    get_table_comment = _of_one(get_multi_table_comment)
    get_foreign_keys = get_indexes = _of_one(get_multi_indexes)

    @cache
    def has_table(self, connection: Connection, table_name: str, schema: str | None = None, **_: Any) -> bool:
        self._ensure_has_table_connection(connection)
        return table_name.lower() in map(
            str.lower, _relations(connection, _RELATIONS, schema, ObjectKind.ANY, ObjectScope.ANY)
        )

    def get_view_definition(self, connection: Connection, view_name: str, schema: str | None = None, **_: Any) -> str:
        for name, rows in _relations(connection, _RELATIONS, schema, ObjectKind.VIEW, ObjectScope.ANY).items():
            if name.lower() == view_name.lower():
                return rows[0].sql
        raise exc.NoSuchTableError(view_name)

    @cache
    def get_schema_names(self, connection: Connection, **_: Any) -> list[str]:
        query = """
            SELECT if(database_name = current_database(), '', database_name || '.') || schema_name
            FROM duckdb_schemas() WHERE database_name NOT IN ('system', 'temp') ORDER BY 1
        """
        return list(connection.exec_driver_sql(query).scalars())

    def _get_default_schema_name(self, connection: Connection) -> str:
        return connection.exec_driver_sql("SELECT current_schema()").scalar_one()
