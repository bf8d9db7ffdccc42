"""CREATE TABLE and DROP TABLE."""

from dataclasses import dataclass

from msgspec.structs import replace

from cutline_common.errors import QueryError
from cutline_common.sql.tokens import tokens
from cutline_scheduler.catalog import registration
from cutline_scheduler.catalog.entries import Kind
from cutline_scheduler.catalog.mirror import mirrored
from cutline_scheduler.catalog.names import TEMP_SCHEMA, FullName
from cutline_scheduler.sources.lake.definition import Definition, TableColumn
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.statements import queries
from cutline_scheduler.statements.checks import check_statement
from cutline_scheduler.statements.clauses import Clauses, distinct_titles, numbered
from cutline_scheduler.statements.ddl.declarations import (
    read_arrangement,
    read_definition,
    refuse_unsupported,
    with_arrangement,
)
from cutline_scheduler.statements.ddl.heads import Creation, read_create, read_drop
from cutline_scheduler.statements.dml.constraints import checked
from cutline_scheduler.statements.statement import Answer, Statement
from cutline_scheduler.statements.table_scopes import (
    find_relation,
    missing,
    mistaken,
    open_table,
    refuse_in_transaction,
    taken,
)
from cutline_scheduler.statements.table_write import TableWrite


@dataclass(frozen=True)
class CreateTable:
    head: Creation
    items: list[str]  # Columns and constraints, or with a query only names.
    arrangement: Definition  # It has no columns.
    query: str | None


def read_create_table(sql: str) -> CreateTable:
    reader = Clauses(sql)
    head = read_create(reader, "TABLE")
    items = reader.items() if reader.take("(") else []
    refuse_unsupported(", ".join(items))
    arrangement = read_arrangement(reader, Definition(head.name.name, ()))
    reader.take("ON COMMIT PRESERVE ROWS")
    if items and not reader.peek():
        return CreateTable(head, items, arrangement, None)
    reader.expect("AS")
    return CreateTable(head, items, arrangement, reader.rest())


def create_table(statement: Statement) -> Answer:
    session, parts = statement.session, read_create_table(sql := numbered(statement.sql))
    head, query = parts.head, parts.query
    name = session.place(head.name, head.temporary)
    if session.view(name):
        if head.if_not_exists:
            return None
        raise mistaken(name, "View", "replace with") if head.replace else taken("View", name)
    if head.if_not_exists and (session.is_registered(name) or session.version(name)):
        session.show_table(name, exists=session.version(name) is not None)
        return None
    if query:
        opening, query = sql.removesuffix(query), queries.resolve_pivots(statement.with_sql(query)).sql
        statement = statement.with_sql(opening + query)

    with TableWrite(statement, open_table(statement, name), reads=True) as write:
        if write.version and head.if_not_exists:
            return None
        if session.view(name) or (write.version and not head.replace):
            raise taken("View" if session.view(name) else "Table", name)
        removed = [file.path for file in write.version.files] if write.version else []
        if query:
            columns, rows = _queried(statement, parts.items, query)
            definition = _arranged(Definition(name.name, columns), parts, write.version)
            answer = write.rows(rows, definition=definition, removed=removed)
        else:
            definition = _arranged(_declared(statement, name.name, parts.items), parts, write.version)
            answer = write.commit(definition=definition, removed=removed)
        if name.temporary or session.transaction:  # Otherwise the commit shows it.
            session.show_table(name, exists=True)
        if session.transaction:
            session.uncommitted.add(name)
        return answer


def drop_table(statement: Statement) -> None:
    session, head = statement.session, read_drop(statement.sql, "TABLE")
    if not (name := find_relation(session, head.name)):
        if not head.if_exists:
            raise missing("Table", head.name)
    elif session.view(name):
        raise mistaken(name, "View", "drop")
    elif session.is_registered(name):
        registration.unregister(session, name.name)
    elif name.temporary and not session.version(name):  # Its files went with an earlier session.
        session.show_table(name, exists=False)
    elif session.catalog.attachment(name):
        raise QueryError(f"Table {name.name} is attached, and Cutline does not delete it. Use DETACH.")
    else:
        remove_table(statement, name)


def remove_table(statement: Statement, name: FullName) -> None:
    session, catalog = statement.session, statement.session.catalog
    session.check_may_change(name)
    refuse_in_transaction(session, "DROP TABLE")
    if catalog.is_own(name) and catalog.released.drop(catalog.folder.target(name), catalog.table(name)):
        session.show_table(name, exists=False)
        return
    with TableWrite(statement, open_table(statement, name), reads=True) as write:
        if version := write.version:
            if not getattr(version, "own", True):
                raise QueryError(f"Cutline did not make the table in {version.location}, and so does not delete it.")
            write.drop()
        session.show_table(name, exists=False)
        if catalog.is_own(name):
            catalog.released.dropped(catalog.folder.target(name))


def _declared(statement: Statement, name: str, items: list[str]) -> Definition:
    scratch = FullName(TEMP_SCHEMA, name)
    create = f"CREATE OR REPLACE TEMP TABLE {scratch.sql} ({', '.join(items)})"
    check_statement(statement.session.cursor, create)
    with mirrored(statement.session, ()):
        if statement.session.entry(Kind.VIEW, scratch):
            statement.session.cursor.execute(f"DROP VIEW {scratch.sql}")
        statement.session.cursor.execute(create)
        return read_definition(statement.session.cursor, scratch)


def _queried(statement: Statement, renames: list[str], source: str) -> tuple[tuple[TableColumn, ...], str]:
    """A query's columns, and the query with exactly their names and types."""
    limit = ""
    if "DATA" in source[-200:].upper():
        ending = list(tokens(source))[-3:]
        words = [token.key for token in ending]
        if words == ["WITH", "NO", "DATA"] or words[-2:] == ["WITH", "DATA"]:
            limit, source = " LIMIT 0" * ("NO" in words), source[: ending[words.index("WITH")].start]
    query = queries.plan(statement.with_sql(source))
    if len(renames) > len(query.schema):
        raise QueryError("Binder Error: Target table has more column names than the query has columns.")
    titles = distinct_titles(statement, [*map(_only_name, renames), *query.schema.names[len(renames) :]])
    columns = tuple(
        TableColumn(title, query.names.type(column).sql, query.names.collation(column))
        for title, column in zip(titles, query.graph.result, strict=True)
    )
    return columns, checked(Definition("given", columns), f"{source}\n") + limit


def _arranged(definition: Definition, parts: CreateTable, replaced: Version | None) -> Definition:
    """Replacing a table does not give up its history."""
    definition = with_arrangement(definition, parts.arrangement)
    return replace(definition, keeps_history=True) if replaced and replaced.definition.keeps_history else definition


def _only_name(item: str) -> str:
    reader = Clauses(item)
    name = reader.name()
    reader.end()
    return name
