"""What views, macros and types share: being found, made and dropped, for one connection or for all."""

from collections.abc import Iterable

import duckdb

from cutline_common.errors import QueryError
from cutline_scheduler.catalog.entries import Entry, Kind
from cutline_scheduler.catalog.names import FullName, QualifiedName
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.statements import pivots
from cutline_scheduler.statements.table_scopes import refuse_in_transaction
from cutline_scheduler.statements.token_reader import TokenReader


def find_entry(session: SessionState, name: QualifiedName, *kinds: Kind) -> Entry | None:
    found = (session.entry(kind, full) for full in session.meanings(name) for kind in kinds)
    return next(filter(None, found), None)


def check_place(session: SessionState, name: FullName, what: str) -> None:
    session.check_may_change(name)
    if name.schema.is_iceberg:
        raise QueryError(f"{what} is not supported in an Iceberg catalog, which holds only tables.")
    if not name.temporary:
        refuse_in_transaction(session, what)


def record(session: SessionState, added: Iterable[Entry] = (), removed: Iterable[Entry] = ()) -> None:
    """Keep what has been done in DuckDB. The entries are all temporary, or all shared and the lock is held."""
    added, removed = list(added), list(removed)
    if not (added or removed)[0].name.temporary:
        session.catalog.change(added, removed)
        return
    for entry in (*removed, *added) if session.transaction else ():
        session.undo.setdefault(entry.key, session.entries.get(entry.key))
    for entry in removed:
        del session.entries[entry.key]
    session.entries.update((entry.key, entry) for entry in added)


def drop_entry(session: SessionState, entry: Entry) -> None:
    check_place(session, entry.name, f"DROP {entry.kind.value}")
    with session.catalog.lock:
        session.cursor.execute(f"DROP {entry.kind.value} IF EXISTS {entry.name.sql}")
        record(session, removed=[entry])


def read_body(cursor: duckdb.DuckDBPyConnection, reader: TokenReader) -> str:
    body = reader.rest()
    if pivots.lacks_values(cursor, body):
        raise QueryError("A PIVOT in a view or a macro must list its values: PIVOT ... ON x IN (value, ...).")
    return body
