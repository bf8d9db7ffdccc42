"""What one connection has set and defined, in a cursor of the planning DuckDB that no other connection sees."""

import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Protocol

import duckdb
import pyarrow as pa

from cutline_common.config.settings import Settings
from cutline_common.errors import QueryError
from cutline_common.plan.functions import PythonFunction
from cutline_common.sql.quoting import fold, identifier, literal
from cutline_scheduler.catalog.catalog import Catalog, table_view
from cutline_scheduler.catalog.entries import Entry, Key, Kind
from cutline_scheduler.catalog.names import (
    DEFAULT_SCHEMA,
    MAIN,
    SHARED,
    TEMP,
    TEMP_SCHEMA,
    FullName,
    QualifiedName,
    Schema,
)
from cutline_scheduler.catalog.reach import Reach, callees_first, reach
from cutline_scheduler.catalog.temporary import TEMPORARY
from cutline_scheduler.catalog.uploads import StoredUpload
from cutline_scheduler.sources.delta import delta_table
from cutline_scheduler.sources.lake.table import LakeTable, Version


class TransactionView(Protocol):
    def version_of(self, table: LakeTable) -> Version | None: ...


class SessionState:
    def __init__(self, catalog: Catalog, *, read_only: bool = False) -> None:
        self.catalog = catalog
        self.read_only = read_only
        self.id = secrets.token_hex(8)
        self.has_files = False  # Of temporary tables.
        self.settings = Settings()
        self.schema = DEFAULT_SCHEMA  # As USE chose it.
        self.transaction: TransactionView | None = None
        self.assignments: dict[str, str] = {}  # The statement that sets each variable and ordering again.
        self.entries: dict[Key, Entry] = {}  # The temporary ones. A table is among them as its view.
        self.own_macros: set[Key] = set()  # Those that it has made without TEMP.
        self.uncommitted: set[FullName] = set()  # Tables that its transaction has made.
        self.undo: dict[Key, Entry | None] = {}  # The temporary entries that it has changed, as they were.
        self.catalog_functions: dict[str, str] = {}  # The macros that stand in for them during this statement.
        self.tables: dict[str, pa.Table] = {}  # Registered, by name.
        self.uploads: dict[FullName, StoredUpload] = {}  # Registered too, but in files. DuckDB knows each by a view.
        self.closed = False
        self._last_reach: tuple[object, Reach] | None = None
        self.functions: dict[str, PythonFunction] = {}  # By folded name.
        # Never closed, only dropped: closing it would close the cursors that its running jobs still plan with.
        self.cursor = catalog.cursor()
        self.cursor.execute(f"SET SESSION TimeZone = {literal(self.settings.timezone)}")

    def refuse_if_read_only(self, action: str) -> None:
        if self.read_only:
            raise QueryError(
                f"The token is read-only, so it cannot {action}. It may query, and make TEMP tables, views and macros."
            )

    def check_may_change(self, name: FullName) -> None:
        if not name.temporary:
            self.refuse_if_read_only(f"change {identifier(name.name)}, which is shared")

    def close(self) -> None:
        self.closed = True
        for upload in self.uploads.values():
            upload.discard()
        if self.has_files:
            threading.Thread(target=self.catalog.remove_temporary_tables, args=(self.id,), daemon=False).start()

    # Names

    def meanings(self, name: QualifiedName) -> list[FullName]:
        """What a name may stand for, in the order in which DuckDB looks."""
        match tuple(map(fold, name.qualifiers)):
            case ():
                schemas = [TEMP_SCHEMA, self.schema, DEFAULT_SCHEMA]
            case (catalog,) if catalog == TEMP:
                schemas = [TEMP_SCHEMA]
            case (catalog,) if catalog == SHARED:
                schemas = [each for each in (self.schema, DEFAULT_SCHEMA) if not each.is_iceberg]
            case (schema,):
                schemas = [TEMP_SCHEMA] * (schema == MAIN) + [Schema(SHARED, schema)]
            case (catalog, schema) if catalog in (SHARED, TEMP) or self.catalog.iceberg.find(catalog):
                schemas = [Schema(catalog, schema)]
            case (catalog, *_):
                raise QueryError(f'Binder Error: Catalog "{catalog}" does not exist!')
        return [FullName(schema, name.name) for schema in dict.fromkeys(schemas)]

    def place(self, name: QualifiedName, temporary: bool) -> FullName:
        """Where something new of this name goes."""
        meanings = self.meanings(name)
        if temporary or meanings == [FullName(TEMP_SCHEMA, name.name)]:
            if not meanings[0].temporary:
                raise QueryError(f'Catalog Error: TEMPORARY names can only use the "temp" catalog, and not {name}')
            return meanings[0]
        full = next(each for each in meanings if not each.temporary)
        if not self.catalog.has_schema(full.schema):
            if self.catalog.iceberg.find(full.schema.name) and not full.schema.is_iceberg:
                raise QueryError(f"Catalog Error: Name a namespace too: {full.schema.name}.namespace.{name.name}")
            raise QueryError(f"Catalog Error: Schema with name {full.schema.name} does not exist!")
        return full

    def entry(self, kind: Kind, name: FullName) -> Entry | None:
        return (self.entries if name.temporary else self.catalog.entries).get((kind, name.folded))

    def view(self, name: FullName) -> Entry | None:
        """One that stands for no table."""
        return None if self.has_temporary_table(name) else self.entry(Kind.VIEW, name)

    def use(self, schema: Schema) -> None:
        self.catalog.add_schema(schema)
        self.cursor.execute(schema.use)
        self.schema = schema

    def end_transaction(self, *, committed: bool) -> None:
        self.transaction = None
        undo, self.undo = {} if committed else self.undo, {}
        for key in undo:
            if entry := self.entries.pop(key, None):
                self.cursor.execute(f"DROP {entry.kind.value} IF EXISTS {entry.name.sql}")
        for entry in callees_first(list(filter(None, undo.values()))):
            with suppress(duckdb.BinderException, duckdb.CatalogException, duckdb.IOException):  # Its files have gone.
                self.cursor.execute(entry.create())
                self.entries[entry.key] = entry

    # Tables

    def table(self, name: FullName) -> LakeTable:
        if not name.temporary:
            return self.catalog.table(name)
        folder = self.catalog.temporary.of(self.id) if self.catalog.temporary else self.catalog.folder
        return delta_table(folder.location(name), self.catalog.storage)

    def version(self, name: FullName, at: int | datetime | None = None) -> Version | None:
        """A table as this connection sees it now."""
        if upload := self.uploads.get(name.folded):
            return upload
        if not (self.catalog.table_folder or name.schema.is_iceberg):
            return None
        table = self.table(name)
        if self.catalog.is_hidden(table):
            return None
        version = table.version(at)
        if not version and at is None and self.catalog.is_own(name):
            if released := self.catalog.released.version(self.catalog.folder.target(name), table):
                return released
            version = table.version()  # It may just have been migrated.
        return self.transaction.version_of(table) if self.transaction and at is None else version

    def resolve(self, key: str, at: int | datetime | None = None) -> Version:
        """The table behind a view. It runs inside DuckDB's binder, so it uses neither the cursor nor the lock."""
        if not (name := self.table_name(key)) and f"/{TEMPORARY}" in key:
            raise QueryError(
                "The temporary table went with this connection's earlier session. Make or register it again"
            )
        if not (version := name and self.version(name, at)):
            raise QueryError(f"Catalog Error: Table with name {name.name if name else key} does not exist!")
        return version

    def table_name(self, key: str) -> FullName | None:
        if f"/{TEMPORARY}" in key:
            return next((each for each in self.temporary_tables() if self.table(each).location == key), None)
        return self.catalog.tables.get(key)

    def table_key(self, parts: Sequence[str]) -> str:
        for name in self.meanings(written := QualifiedName(tuple(parts[:-1]), parts[-1])):
            if self.has_temporary_table(name) and not self.is_registered(name):
                return self.table(name).location
            if self.entry(Kind.VIEW, name) or self.is_registered(name):
                raise QueryError(f"Binder Error: {written} is no Delta or Iceberg table, and has no earlier versions")
            if name.folded.sql in self.catalog.tables:
                return name.folded.sql
        raise QueryError(f"Catalog Error: Table with name {written} does not exist!")

    def temporary_tables(self) -> list[FullName]:
        return [name for kind, name in list(self.entries) if kind is Kind.VIEW and self.has_temporary_table(name)]

    def has_temporary_table(self, name: FullName) -> bool:
        """Also true for the view of one whose files went with an earlier session."""
        entry = self.entries.get((Kind.VIEW, name.folded))
        return entry is not None and f"/{TEMPORARY}" in entry.body

    def is_registered(self, name: FullName) -> bool:
        return name.folded in self.uploads or (name.temporary and fold(name.name) in map(fold, self.tables))

    def show_table(self, name: FullName, exists: bool) -> None:
        """Let DuckDB bind a table's name, or not. Any thread may call it for a shared table."""
        if not name.temporary:
            (self.catalog.add_table if exists else self.catalog.remove_table)(name)
        elif exists:
            view = table_view(name, self.table(name).location)
            if self.entries.get(view.key) != view:
                self.cursor.execute(view.create())
                self.entries[view.key] = view
        elif self.has_temporary_table(name):
            self.cursor.execute(f"DROP VIEW {name.sql}")
            del self.entries[Kind.VIEW, name.folded]

    # What a statement names

    def reach(self, sql: str) -> Reach:
        asked = (
            [sql, *self.assignments.values()],
            [*self.catalog.entries.values(), *self.entries.values()],
            list(self.catalog.tables.values()),
        )
        if not (last := self._last_reach) or last[0] != asked:  # Planning asks several times.
            last = self._last_reach = asked, reach(*asked)
        return last[1]

    def tables_named(self, sql: str) -> list[FullName]:
        """The shared and temporary tables that `sql` may read."""
        found = self.reach(sql)
        return [*found.tables, *(name for name in self.temporary_tables() if found.mentions(name.name))]

    def functions_named(self, sql: str) -> tuple[PythonFunction, ...]:
        """Those that `sql` may call."""
        found = self.functions and self.reach(sql)
        return tuple(each for name, each in self.functions.items() if found and found.mentions(name))
