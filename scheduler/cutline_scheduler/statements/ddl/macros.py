"""CREATE and DROP of macros."""

import duckdb
from msgspec.structs import replace

from cutline_common.config import limits
from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold
from cutline_common.sql.tokens import tokens
from cutline_scheduler.catalog.entries import MACROS, Entry, Kind
from cutline_scheduler.catalog.names import DEFAULT_SCHEMA, TEMP_SCHEMA, FullName
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.sources import locate
from cutline_scheduler.statements.checks import check_statement
from cutline_scheduler.statements.ddl.entries import check_place, drop_entry, find_entry, read_body, record
from cutline_scheduler.statements.ddl.heads import Creation, read_create, read_drop
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.table_scopes import missing, taken
from cutline_scheduler.statements.token_reader import TokenReader


def create_macro(statement: Statement) -> None:
    """A program may run the same plain CREATE MACRO on each new connection, as it may in each new DuckDB."""
    session, reader = statement.session, TokenReader(statement.sql)
    limits.check_size("The macro", len(statement.sql.encode()), limits.MACRO_BYTES, "Use a view or a variable.")
    head = read_create(reader, "MACRO", "FUNCTION")
    body = read_body(session.cursor, reader)
    check_statement(session.cursor, f"CREATE MACRO m{body}")
    body = _located(session, body)
    entry = Entry(_kind(body), session.place(head.name, head.temporary), body)
    private = replace(entry, name=FullName(TEMP_SCHEMA, head.name.name))
    if not head.name.qualifiers and private.key in session.own_macros:  # An earlier one could not be shared.
        entry = private
    with session.catalog.lock:
        existing = session.entry(entry.kind, entry.name)
        if existing and head.if_not_exists:
            return
        if existing and not head.replace and (entry.name.temporary or entry.key in session.own_macros):
            raise taken(_title(entry.kind), entry.name)
        if entry.name.temporary:
            _make(session, entry)
            return
        if existing and existing.body == body:
            pass
        elif not (reason := _reason_not_to_share(session, head, entry)):
            _make(session, entry)
        elif entry.name.schema == DEFAULT_SCHEMA:
            _make(session, entry := private)
            statement.notices.append(f"Macro {head.name} belongs to this connection alone: {reason}.")
        else:
            raise QueryError(f"Catalog Error: Macro {head.name} cannot be made: {reason}.")
    session.own_macros.add(entry.key)


def drop_macro(statement: Statement) -> None:
    session, head = statement.session, read_drop(statement.sql, "MACRO TABLE", "FUNCTION TABLE", "MACRO", "FUNCTION")
    if entry := find_entry(session, head.name, *((Kind.TABLE_MACRO,) if "TABLE" in head.kind else MACROS)):
        drop_entry(session, entry)
        session.own_macros.discard(entry.key)
    elif not head.if_exists:
        raise missing("Macro Function", head.name)


def _make(session: SessionState, entry: Entry) -> None:
    check_place(session, entry.name, "CREATE MACRO")
    if entry.name.temporary and fold(entry.name.name) in session.functions:
        raise QueryError(f"Catalog Error: {entry.name.name} is a Python function. Call remove_function first")
    session.cursor.execute(entry.create())
    record(session, [entry])


def _located(session: SessionState, body: str) -> str:
    head = "CREATE MACRO m"
    return locate(session.cursor, head + body, session.catalog.storage).removeprefix(head)


def _reason_not_to_share(session: SessionState, head: Creation, entry: Entry) -> str | None:
    if session.read_only:
        return "the token is read-only"
    if session.entry(entry.kind, entry.name) and not head.replace:
        return "a shared macro with this name already exists, and only CREATE OR REPLACE changes that one"
    if fold(entry.name.name) in session.catalog.built_in_functions:
        return "it has the name of a built-in function"
    if session.entries or session.functions or session.tables or session.assignments:
        with session.catalog.cursor() as stranger:
            try:
                stranger.execute("BEGIN")  # It ends with the cursor.
                stranger.execute(entry.create())
            except duckdb.Error:  # If it fails here too, the caller finds out.
                return "it needs something temporary"
    return None


def _title(kind: Kind) -> str:
    return "Table Macro Function" if kind is Kind.TABLE_MACRO else "Macro Function"


def _kind(body: str) -> Kind:
    depth, previous = 0, ""
    for token in tokens(body):
        if depth == 0 and previous == "AS":
            return Kind.TABLE_MACRO if token.key == "TABLE" else Kind.MACRO
        depth += (token.key == "(") - (token.key == ")")
        previous = token.key
    return Kind.MACRO
