"""Makes the rows that a client has sent a temporary table of its session."""

from collections.abc import Iterable

import msgspec
import pyarrow as pa

from cutline_common.config import limits
from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold, identifier
from cutline_scheduler.catalog import uploads
from cutline_scheduler.catalog.names import TEMP_SCHEMA, FullName
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.catalog.uploads import ONE_USE_BYTES, Received, StoredUpload, with_enums


def is_held(session: SessionState, received: Received) -> bool:
    return any(received is each for each in session.uploads.values())


def receive(
    session: SessionState, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, one_use: bool = False
) -> Received:
    """The rows, ready to be registered. Any thread may call it."""
    room = limits.REGISTERED_BYTES - _size_beside(session, name)
    return uploads.receive(schema, batches, min(room, ONE_USE_BYTES) if one_use else room, session.catalog.temporary)


def register(session: SessionState, name: str, table: Received) -> None:
    """If it fails, the earlier table of that name stays."""
    full = FullName(TEMP_SCHEMA, name)
    if not session.is_registered(full) and (
        session.view(full) or (session.has_temporary_table(full) and session.version(full))
    ):
        raise QueryError(f"Catalog Error: A temporary table or view with name {identifier(name)} already exists!")
    if isinstance(table, StoredUpload):
        _forget(session, full)
        table.definition = msgspec.structs.replace(table.definition, name=name)
        session.show_table(full, exists=True)
        session.uploads, session.has_files = session.uploads | {full.folded: table}, True
        if session.closed:
            table.discard()
        return
    limits.check_registered(_size_beside(session, name) + table.nbytes)
    source, copy = f"{name} (arriving)", identifier(f"{name} (arrived)")
    session.cursor.register(source, table)
    try:
        session.cursor.execute(
            f"CREATE OR REPLACE TEMP TABLE {copy} AS {with_enums(session.cursor, source, table.schema)}"
        )
    finally:
        session.cursor.unregister(source)
    _forget(session, full)
    session.cursor.execute(f"ALTER TABLE temp.main.{copy} RENAME TO {identifier(name)}")
    session.tables = session.tables | {name: table}


def unregister(session: SessionState, name: str) -> None:
    full = FullName(TEMP_SCHEMA, name)
    if not (session.is_registered(full) or (session.has_temporary_table(full) and not session.version(full))):
        raise QueryError(f"Catalog Error: Table with name {name} does not exist, or was not registered!")
    _forget(session, full)


def _forget(session: SessionState, name: FullName) -> None:
    """A registered table, or the view of one whose files went with an earlier session."""
    if session.has_temporary_table(name):
        session.show_table(name, exists=False)
    elif session.is_registered(name):
        session.cursor.execute(f"DROP TABLE {name.sql}")
    session.tables = {key: other for key, other in session.tables.items() if fold(key) != fold(name.name)}
    if upload := session.uploads.get(name.folded):
        session.uploads = {key: other for key, other in session.uploads.items() if other is not upload}
        upload.discard()


def _size_beside(session: SessionState, name: str) -> int:
    return sum(other.nbytes for key, other in session.tables.items() if fold(key) != fold(name))
