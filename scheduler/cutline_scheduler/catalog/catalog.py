"""The planning DuckDB, and what every connection shares and what outlives a restart: tables, views and the like."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import duckdb
import structlog

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.functions import PythonFunction
from cutline_common.readers.database import open_database
from cutline_common.sql.quoting import fold, identifier
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.entries import MACROS, Entry, Key, Kind, StoredEntries
from cutline_scheduler.catalog.names import BUILT_IN_SCHEMAS, DEFAULT_SCHEMA, SHARED, FullName, Schema
from cutline_scheduler.catalog.released import ReleasedTables
from cutline_scheduler.catalog.renames import Renames
from cutline_scheduler.catalog.stand_ins import add_stand_in
from cutline_scheduler.catalog.tables import TableFolder, table_folder
from cutline_scheduler.catalog.temporary import TemporaryFolders
from cutline_scheduler.commit.journal import Journal
from cutline_scheduler.planner.bind.export import DISABLED_OPTIMIZERS
from cutline_scheduler.sources.delta import delta_table, is_delta
from cutline_scheduler.sources.iceberg import IcebergCatalogs
from cutline_scheduler.sources.lake.binding import table_query
from cutline_scheduler.sources.lake.table import LakeTable
from cutline_scheduler.state_store import StateStore

_MEMORY = 1 << 30
# One statement's fatal error must not end planning for everyone. There is no database file to protect.
_CONFIG = {"disabled_optimizers": DISABLED_OPTIMIZERS, "disable_database_invalidation": True}
_RETRY_SECONDS = 5.0

log = structlog.get_logger()


class Catalog:
    """Its collections are replaced rather than changed, since other threads read them without the lock."""

    version: object  # A new one after each change to them.

    def __init__(
        self,
        storage: Storage,
        state: StateStore,
        tables: str | None = None,
        catalogs: Sequence[str] = (),
        *,
        allow_python: bool = False,
    ) -> None:
        self.allow_python = allow_python
        self.storage = storage
        self.is_durable = state.is_durable
        self.lock = threading.RLock()  # Held while DuckDB's catalog changes, so that it and this one agree.
        self.iceberg = IcebergCatalogs(catalogs, storage)
        self.table_folder = table_folder(tables, storage)
        self.schemas: frozenset[Schema] = frozenset([DEFAULT_SCHEMA])
        # Names that DuckDB knows by a table's view, by its key. Only opening one tells whether the table exists.
        self.tables: Mapping[str, FullName] = {}
        self.outage: QueryError | None = None  # While the object store keeps the tables from being found.
        self._stored = StoredEntries(state)
        self._duckdb = open_database(storage, threads=1, memory=_MEMORY, config=_CONFIG)
        self._macros_made: set[Entry] = set()
        self._stand_ins: set[str] = set()
        self.entries: Mapping[Key, Entry] = self._stored.load()
        for entry in sorted(self.entries.values(), key=lambda each: each.kind is not Kind.SCHEMA):
            self.add_schema(entry.name.schema)
            if entry.kind in (Kind.TYPE, Kind.VIEW):
                self._duckdb.execute(entry.create())
            elif entry.kind is Kind.ATTACHMENT:
                self.add_table(entry.name)
        self.journal = Journal(state)
        self.journal.recover()
        self.released = ReleasedTables(storage, self.journal)
        self.temporary = TemporaryFolders(self.table_folder, self.journal.owner) if self.table_folder else None
        self.renames = Renames(self.table_folder, self.journal.owner) if self.table_folder else None
        if self.temporary:
            self.temporary.open()
        self._find_tables()

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in ("entries", "tables", "schemas"):
            self.version = object()

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self._duckdb.cursor()

    @property
    def folder(self) -> TableFolder:
        if not self.table_folder:
            raise QueryError("There is nowhere to keep tables: start the scheduler with --data.")
        return self.table_folder

    @cached_property
    def built_in_functions(self) -> frozenset[str]:
        with self.cursor() as cursor:
            names = "SELECT DISTINCT lower(function_name) FROM system.main.duckdb_functions()"
            return frozenset(name for (name,) in cursor.execute(f"{names} WHERE database_name = 'system'").fetchall())

    def change(self, added: Iterable[Entry] = (), removed: Iterable[Entry] = ()) -> None:
        """Record what the caller, which holds the lock, has done in DuckDB."""
        added, removed = list(added), list(removed)
        self._stored.change(added, removed)
        gone = {entry.key for entry in (*added, *removed)}
        self._macros_made = {entry for entry in self._macros_made if entry.key not in gone}
        kept = {key: entry for key, entry in self.entries.items() if key not in gone}
        self.entries = kept | {entry.key: entry for entry in added}

    def make_macro(self, entry: Entry, cursor: duckdb.DuckDBPyConnection) -> None:
        """DuckDB binds a macro as it is made, so that waits until a statement needs it."""
        assert entry.kind in MACROS
        if entry not in self._macros_made:
            with self.lock:
                if self.entries.get(entry.key) == entry:
                    cursor.execute(entry.create())
                    self._macros_made.add(entry)

    def make_stand_in(self, function: PythonFunction) -> None:
        """It stays, since a job may still be planning with it when its session has gone."""
        with self.lock:
            if function.stand_in not in self._stand_ins:
                add_stand_in(self._duckdb, function)
                self._stand_ins.add(function.stand_in)

    def schema_statements(self, schema: Schema) -> list[str]:
        if schema.is_iceberg:
            return [f"CREATE SCHEMA IF NOT EXISTS {each}" for each in (Schema(SHARED, schema.catalog).sql, schema.sql)]
        entry = self.entries.get((Kind.SCHEMA, FullName(schema, schema.name)))
        return [f"CREATE SCHEMA IF NOT EXISTS {SHARED}.{identifier(entry.name.name if entry else schema.name)}"]

    def add_schema(self, schema: Schema) -> None:
        if schema not in self.schemas:
            with self.lock, self.cursor() as cursor:
                for statement in self.schema_statements(schema):
                    cursor.execute(statement)
                self.schemas |= {schema}

    def remove_schema(self, schema: Schema) -> None:
        """With all its entries. Its tables have been dropped."""
        with self.lock, self.cursor() as cursor:
            self.change(removed=[entry for entry in self.entries.values() if entry.name.schema == schema])
            cursor.execute(f"DROP SCHEMA IF EXISTS {schema.sql} CASCADE")
            self.schemas -= {schema}
            self.tables = {key: name for key, name in self.tables.items() if name.schema != schema}

    def add_table(self, name: FullName) -> None:
        """Let DuckDB bind this name as a table. A view of that name hides it."""
        name = name.folded
        if name.sql not in self.tables:
            with self.lock, self.cursor() as cursor:
                if (Kind.VIEW, name) not in self.entries:
                    self.add_schema(name.schema)
                    cursor.execute(table_view(name).create())
                    self.tables = {**self.tables, name.sql: name}

    def remove_table(self, name: FullName) -> None:
        name = name.folded
        with self.lock, self.cursor() as cursor:
            if name.sql in self.tables:
                cursor.execute(f"DROP VIEW {name.sql}")
                self.tables = {key: other for key, other in self.tables.items() if other != name}

    def attachment(self, name: FullName) -> Entry | None:
        return self.entries.get((Kind.ATTACHMENT, name.folded))

    def is_own(self, name: FullName) -> bool:
        return name.schema.catalog == SHARED and not self.attachment(name)

    def table(self, name: FullName) -> LakeTable:
        """The shared table of this name, or the place for one."""
        if name.schema.is_iceberg:
            return self.iceberg.table(name.schema.catalog, name.schema.name, name.name)
        attached = self.attachment(name)
        return delta_table(attached.body if attached else self.folder.location(name), self.storage)

    def is_hidden(self, table: LakeTable) -> bool:
        return bool(self.renames and self.renames.hides(table.location))

    def list_tables(self, *, iceberg: bool = False) -> None:
        """Learn the names of the tables that others have made."""
        for name in self.table_folder.names() if self.table_folder else ():
            # A dropped table's files stay for its last reader, and must not bring back its schema.
            if name.schema in self.schemas or (
                name.schema.name not in BUILT_IN_SCHEMAS and is_delta(self.folder.location(name), self.storage)
            ):
                self.add_table(name)
        for catalog in self.iceberg.names if iceberg else ():
            for namespace in self.iceberg.namespaces(catalog):
                self.list_namespace(Schema(fold(catalog), fold(namespace)))

    def list_namespace(self, schema: Schema) -> None:
        self.add_schema(schema)
        for table in self.iceberg.tables(schema.catalog, schema.name):
            self.add_table(FullName(schema, table))

    def has_schema(self, schema: Schema) -> bool:
        if not schema.is_iceberg:
            return schema in self.schemas
        return bool(self.iceberg.find(schema.catalog)) and schema.name in map(
            fold, self.iceberg.namespaces(schema.catalog)
        )

    def remove_temporary_tables(self, session: str) -> None:
        if self.temporary:
            self.temporary.remove(session)

    def close(self) -> None:
        if self.temporary:
            self.temporary.close()

    def _find_tables(self) -> None:
        outage, settled = None, True
        try:
            try:
                settled = not self.renames or self.renames.recover()
            finally:
                self.list_tables()
        except QueryError as error:
            log.warning("tables_not_listed", error=str(error))
            if error.kind is ErrorKind.TRANSIENT:  # The object store may be starting too.
                outage = error
        self.outage = outage
        if outage or not settled:
            retry = threading.Timer(_RETRY_SECONDS, self._find_tables)
            retry.daemon = True
            retry.start()


def table_view(name: FullName, key: str | None = None) -> Entry:
    """The view by which DuckDB knows a table."""
    return Entry(Kind.VIEW, name, table_query(key or name.sql))
