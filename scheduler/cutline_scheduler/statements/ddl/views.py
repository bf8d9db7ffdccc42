"""CREATE, ALTER and DROP of views. Each statement is rebuilt from its checked parts before DuckDB runs it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import duckdb
from msgspec.structs import replace

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import identifier
from cutline_scheduler.catalog.entries import Entry, Kind, recursive
from cutline_scheduler.catalog.names import FullName
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.commit.turns import Intent
from cutline_scheduler.sources import locate
from cutline_scheduler.statements.checks import check_query
from cutline_scheduler.statements.ddl.entries import check_place, drop_entry, read_body, record
from cutline_scheduler.statements.ddl.heads import read_create, read_drop
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.table_scopes import find_relation, missing, mistaken, read_table_name, taken
from cutline_scheduler.statements.token_reader import TokenReader


def create_view(statement: Statement) -> None:
    session, reader = statement.session, TokenReader(statement.sql)
    head = read_create(reader, "VIEW", "RECURSIVE VIEW")
    name, columns = session.place(head.name, head.temporary), []
    if reader.take("("):
        columns = reader.names(",")
        reader.expect(")")
    deferred = bool(reader.take("WITH ( DEFER_BINDING )"))
    reader.expect("AS")
    query = read_body(session.cursor, reader)
    if head.kind != "VIEW":
        query = recursive(name.name, ", ".join(map(identifier, columns)), query)
    if check_query(session.cursor, query):
        raise QueryError("A view cannot have parameters. Use a table macro or a variable.")
    entry = Entry(Kind.VIEW, name, locate(session.cursor, query, session.catalog.storage), tuple(columns))

    with _after_writes(statement, name):
        is_table = (name.temporary or name.folded.sql in session.catalog.tables) and holds_table(session, name)
        if head.if_not_exists and (is_table or session.view(name)):
            return
        if is_table:
            raise mistaken(name, "Table", "replace with") if head.replace else taken("Table", name)
        check_place(session, name, "CREATE VIEW")
        with session.catalog.lock:
            session.show_table(name, exists=False)
            session.cursor.execute(entry.create(replace=head.replace, deferred=deferred))
            record(session, [entry])
    if not (name.temporary or deferred) and (
        session.entries or session.assignments or session.tables or session.functions
    ):
        _note_if_private(statement, name)


def drop_view(statement: Statement) -> None:
    session, head = statement.session, read_drop(statement.sql, "VIEW")
    if not (name := find_relation(session, head.name)):
        if not head.if_exists:
            raise missing("View", head.name)
    elif view := session.view(name):
        drop_entry(session, view)
    else:
        raise mistaken(name, "Table", "drop")


def alter_view(statement: Statement) -> None:
    session, reader = statement.session, TokenReader(statement.sql)
    reader.expect("ALTER VIEW")
    if_exists = reader.take("IF EXISTS")
    written = read_table_name(reader)
    reader.expect("RENAME TO")
    new_name = reader.name()
    reader.end()
    if not (name := find_relation(session, written)):
        if not if_exists:
            raise missing("View", written)
    elif view := session.view(name):
        rename_view(session, view, new_name)
    else:
        raise QueryError("Catalog Error: Can only modify table with ALTER TABLE statement")


def rename_view(session: SessionState, view: Entry, new_name: str) -> None:
    check_place(session, view.name, "ALTER VIEW")
    renamed = replace(view, name=FullName(view.name.schema, new_name))
    check_name_is_free(session, view.name, renamed.name)
    with session.catalog.lock:
        session.show_table(renamed.name, exists=False)
        session.cursor.execute(f"ALTER VIEW {view.name.sql} RENAME TO {identifier(new_name)}")
        record(session, [renamed], [view])


def check_name_is_free(session: SessionState, old: FullName, new: FullName) -> None:
    if new.folded != old.folded and (session.view(new) or holds_table(session, new)):
        raise QueryError(
            f"Catalog Error: Could not rename {identifier(old.name)} to {identifier(new.name)}: "
            "another entry with this name already exists!"
        )


def holds_table(session: SessionState, name: FullName) -> bool:
    if name.temporary:
        return session.has_temporary_table(name) or session.is_registered(name)
    return not session.view(name) and bool(session.catalog.attachment(name) or session.version(name))


@contextmanager
def _after_writes(statement: Statement, name: FullName) -> Iterator[None]:
    """A job may be making a table of this name."""
    catalog = statement.session.catalog
    with ExitStack() as held:
        if catalog.table_folder and catalog.is_own(name):
            turn = catalog.journal.turns.take(catalog.folder.location(name), Intent.APPEND, statement.cluster.stopping)
            held.callback(catalog.journal.turns.end, turn)
        yield


def _note_if_private(statement: Statement, name: FullName) -> None:
    with statement.session.catalog.cursor() as stranger:
        try:
            stranger.execute(f"DESCRIBE {name.sql}")
        except duckdb.Error:
            statement.notices.append(
                f"View {name.name} is shared, but other connections cannot read it: it needs this one's temporary"
                " views, macros, functions, variables or registered tables. CREATE TEMP VIEW keeps it to this"
                " connection."
            )
