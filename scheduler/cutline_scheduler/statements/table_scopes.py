"""Finds the table that a statement changes: a temporary, shared or attached one, or one of an Iceberg catalog."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.sql.quoting import identifier
from cutline_scheduler.catalog.names import FullName, QualifiedName
from cutline_scheduler.catalog.readying import ready
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.sources.lake.table import LakeTable
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.token_reader import TokenReader


@dataclass(frozen=True)
class TableHandle:
    name: str
    table: LakeTable
    temporary: bool = False
    changed: Callable[[], None] = lambda: None  # To call after a commit, on any thread.


def read_table_name(reader: TokenReader) -> QualifiedName:
    *qualifiers, name = reader.names(".")
    return QualifiedName(tuple(qualifiers), name)


def find_relation(session: SessionState, name: QualifiedName) -> FullName | None:
    """The table or view that the name means in a query."""
    for full in session.meanings(name):
        if session.is_registered(full) or session.has_temporary_table(full) or session.view(full):
            return full
        if full.temporary or (full.schema.is_iceberg and not session.catalog.has_schema(full.schema)):
            continue
        if session.catalog.attachment(full) or session.version(full):
            return full
    return None


def find_table(statement: Statement, name: QualifiedName) -> TableHandle:
    session = statement.session
    full = find_relation(session, name)
    if full and session.view(full):
        raise QueryError(f"Catalog Error: {identifier(name.name)} is a view, not a table")
    handle = full and open_table(statement, full)
    if not handle or not (version := full and session.version(full)):
        raise missing("Table", name)
    definition = version.definition
    if expressions := [*filter(None, (column.default for column in definition.columns)), *definition.checks]:
        ready(session, "\n".join(expressions))
    handle.changed()  # Another scheduler may have made it.
    return handle


def open_table(statement: Statement, name: FullName) -> TableHandle:
    """For a change. There need be no table yet."""
    session, catalog = statement.session, statement.session.catalog
    session.check_may_change(name)
    if session.is_registered(name):
        raise QueryError(f"Table {name.name} was registered by the client, and SQL can only read it or drop it.")
    if (attached := catalog.attachment(name)) and attached.read_only:
        raise QueryError(
            f"Invalid Input Error: Cannot change {identifier(name.name)}, which is attached in read-only mode!"
        )
    table = session.table(name)
    if catalog.is_hidden(table):
        raise QueryError(f"Table {name.name} is being renamed. Try again", ErrorKind.TRANSIENT)
    if name.temporary:
        assert catalog.temporary
        catalog.temporary.claim(session.id)
        session.has_files = True
        return TableHandle(name.name, table, temporary=True)  # Only the session's own thread may give it its view.
    if catalog.is_own(name):
        catalog.released.migrate(catalog.folder.target(name), table, statement.cluster.stopping)
    return TableHandle(name.name, table, changed=partial(catalog.add_table, name))


def missing(kind: str, name: QualifiedName) -> QueryError:
    return QueryError(f"Catalog Error: {kind} with name {name.name} does not exist!")


def taken(kind: str, name: FullName) -> QueryError:
    return QueryError(f"Catalog Error: {kind} with name {identifier(name.name)} already exists!")


def mistaken(name: FullName, kind: str, attempt: str) -> QueryError:
    other = "View" if kind == "Table" else "Table"
    return QueryError(
        f"Catalog Error: Existing object {identifier(name.name)} is of type {kind}, trying to {attempt} type {other}"
    )


def refuse_in_transaction(session: SessionState, what: str) -> None:
    if session.transaction:
        raise QueryError(f"{what} cannot be rolled back, so it is refused inside a transaction. Run it before BEGIN.")
