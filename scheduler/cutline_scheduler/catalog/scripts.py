"""A session's state as statements, which rebuild it in a new session or in an executor's DuckDB."""

from collections.abc import Iterator
from dataclasses import asdict

import msgspec

from cutline_common import ipc
from cutline_common.config.settings import Settings
from cutline_common.plan.functions import FunctionKind, PythonFunction
from cutline_common.sql.quoting import fold, identifier, literal
from cutline_scheduler.catalog import stand_ins
from cutline_scheduler.catalog.catalog import table_view
from cutline_scheduler.catalog.entries import MACROS, Entry
from cutline_scheduler.catalog.literals import as_literals
from cutline_scheduler.catalog.names import (
    DEFAULT_SCHEMA,
)
from cutline_scheduler.catalog.reach import Reach, callees_first
from cutline_scheduler.catalog.session_state import SessionState

_DEFAULTS = asdict(Settings())


class SessionSnapshot(msgspec.Struct, frozen=True):
    """What a new session needs to take on another's state. Its fields are stored, as part of a saved request."""

    script: tuple[str, ...] = ()
    tables: dict[str, bytes] = {}  # The registered ones, as IPC streams.
    functions: tuple[PythonFunction, ...] = ()


def script(session: SessionState, sql: str | None = None) -> tuple[str, ...]:
    """Statements that give a new connection this one's state, or enough of it to run `sql`."""
    changed = (
        f"SET {name} = {literal(str(value))}"
        for name, value in vars(session.settings).items()
        if value != _DEFAULTS[name]
    )
    entries = list(session.entries.values())
    if sql is not None:  # A macro whose files have gone must not be made for a query without it.
        wanted = session.reach(sql).entries
        entries = [entry for entry in entries if entry.kind not in MACROS or entry in wanted]
    elif not session.catalog.is_durable:  # Nothing else would bring them back after a restart.
        entries += filter(None, map(session.catalog.entries.get, session.own_macros))
    return (*changed, *session.assignments.values(), *_using(session), *_replayed(callees_first(entries)))


def setup(session: SessionState, sql: str) -> tuple[str, ...]:
    """Statements that let an executor's DuckDB, which has no catalog and no session, run `sql`."""
    found = session.reach(sql)
    entries = callees_first([*found.entries, *map(table_view, found.tables)])
    schemas = dict.fromkeys([session.schema, *(entry.name.schema for entry in entries if not entry.name.temporary)])
    return (
        "BEGIN",  # It is never committed, so the next task finds none of this.
        *(each for schema in schemas if schema != DEFAULT_SCHEMA for each in session.catalog.schema_statements(schema)),
        *_using(session),
        *(_as_literals(session, name) for name in _tables_read(session, found)),
        *session.assignments.values(),
        *session.catalog_functions.values(),
        *(stand_ins.macro(each) for each in session.functions_named(sql) if each.kind is not FunctionKind.WINDOW),
        *(entry.create() for entry in entries),
    )


def snapshot(session: SessionState, sql: str) -> SessionSnapshot:
    """Enough of the state to run `sql`."""
    names = _tables_read(session, session.reach(sql)) if session.tables else ()
    tables = {name: ipc.to_bytes(session.tables[name]) for name in names}
    return SessionSnapshot(script(session, sql), tables, session.functions_named(sql))


def _using(session: SessionState) -> list[str]:
    return (
        [session.schema.use] if session.schema != DEFAULT_SCHEMA and session.schema in session.catalog.schemas else []
    )


def _tables_read(session: SessionState, found: Reach) -> list[str]:
    return [name for name in session.tables if found.mentions(fold(name))]


def _as_literals(session: SessionState, name: str) -> str:
    rows = as_literals(session.cursor, f"FROM temp.main.{identifier(name)}")
    return f"CREATE OR REPLACE TEMP TABLE {identifier(name)} AS {rows}"


def _replayed(entries: list[Entry]) -> Iterator[str]:
    for entry in entries:
        if entry.name.temporary:
            yield from (entry.create(), *entry.commenting())
        else:
            yield f"CREATE MACRO IF NOT EXISTS {entry.name.sql}{entry.body}"
