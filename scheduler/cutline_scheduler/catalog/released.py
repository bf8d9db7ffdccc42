"""Tables of format 1: a folder of Parquet files, each of which carries the table's definition.

Such a table is read as it is. Its first change gives it a Delta log, in one commit, which lists the same files if
their types are Delta's and copies of them if not. A marker says how far that got, so it may be killed at any point.
"""

import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import msgspec
from cachetools import LRUCache

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.scans import Format
from cutline_common.plan.writes import Change
from cutline_common.readers.sandbox import open_sandboxed, recover_error, side_cursor
from cutline_common.sql.quoting import identifier, literal
from cutline_common.sql.types import SqlType
from cutline_common.storage import files
from cutline_common.storage.paths import escape, format_of
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.tables import is_written_by_cutline
from cutline_scheduler.commit.journal import Journal, new_write
from cutline_scheduler.commit.table_journal import TableEntry
from cutline_scheduler.commit.target import Target
from cutline_scheduler.commit.turns import Intent
from cutline_scheduler.sources.formats.footers import read_footers
from cutline_scheduler.sources.lake import readers
from cutline_scheduler.sources.lake.definition import Definition
from cutline_scheduler.sources.lake.table import FileLayout, LakeFile, LakeTable, TableChange, WrittenFile

_FORMAT = 1
_KEY = "cutline.table"
MARKER = "_migration"
_COPY = "migrated-"  # How the names of the copies begin.
_STAGING = ".cutline-migration"
_MEMORY = "512MB"


class _Versioned(msgspec.Struct):
    version: int


class _Marker(msgspec.Struct):
    """It stays while the old files may: without it they would be a table again once the log is dropped."""

    replaced: tuple[str, ...] = ()
    done: bool = False


@dataclass(eq=False)
class ReleasedVersion:
    location: str
    definition: Definition
    layout: FileLayout
    files: Sequence[LakeFile]
    number: int = -1  # It comes before the first commit.

    def __post_init__(self) -> None:
        self.identity = self.location

    def bounds(self, column: str) -> Sequence[tuple[str, str] | None]:
        return [None] * len(self.files)


class ReleasedTables:
    def __init__(self, storage: Storage, journal: Journal) -> None:
        self._storage = storage
        self._journal = journal
        self._migrated: LRUCache[str, bool] = LRUCache(10_000)
        self._lock = threading.Lock()

    def version(self, target: Target, table: LakeTable) -> ReleasedVersion | None:
        """Of a folder that has no log."""
        if not target.filesystem.has_folder(target.path):
            return None
        names = [name for name in target.names(self._storage) if not name.startswith(_COPY)]
        if not names or self._marker(target).done or not (definition := self._definition(target, names)):
            return None
        found = files.versions([f"{target.path}/{name}" for name in names], self._storage)
        listed = [LakeFile(file.path, file.size, None) for file in found if file]
        return ReleasedVersion(target.path, definition, table.layout(definition, None), listed)

    def migrate(self, target: Target, table: LakeTable, stopping: Callable[[], bool]) -> None:
        """Do whatever is left to do."""
        with self._lock:
            if self._migrated.get(target.path):
                return
        turn = self._journal.turns.take(table.location, Intent.CHANGE, stopping)
        try:
            with target.filesystem.explained(target.path):
                self._migrate(target, table, stopping)
        finally:
            self._journal.turns.end(turn)

    def drop(self, target: Target, table: LakeTable) -> bool:
        """Drop a table that has yet to be migrated, if it is one."""
        if table.version() or not self.version(target, table):
            return False
        with self._journal.holding(target) as hold:
            if table.version():
                return False
            hold.commit(Change(hold.write, {}, tuple(target.names(self._storage))))
        with target.filesystem.explained(target.path):
            target.filesystem.remove(target.path, [MARKER])
            target.filesystem.discard(f"{target.path}/{_STAGING}")
            target.filesystem.remove_if_empty(target.path)
        return True

    def dropped(self, target: Target) -> None:
        """The marker goes after the last of the table's files."""
        with self._lock:
            self._migrated.pop(target.path, None)
        if self._marker(target).done:
            left, marker = target.names(self._storage), (f"{target.path}/{MARKER}",)
            self._retire(target, marker, lambda: len(target.filesystem.absent(target.path, left)) == len(left))

    def _retire(self, target: Target, paths: tuple[str, ...], may_go: Callable[[], bool]) -> None:
        entry = TableEntry(new_write(), target.path, retired=paths)
        self._journal.tables.note(entry, durably=True)
        self._journal.tables.settle(entry, paths, may_go)

    def _migrate(self, target: Target, table: LakeTable, stopping: Callable[[], bool]) -> None:
        if not table.version():
            self._journal.recover_target(target)
            if not (old := self.version(target, table)):
                return
            with self._journal.holding(target):  # Against another scheduler.
                if not table.version():
                    self._commit(target, table, old, stopping)
        marker = self._marker(target)
        if target.filesystem.exists(f"{target.path}/{MARKER}") and not marker.done:
            self._retire(target, marker.replaced, lambda: -1 not in readers.versions_in_use(table.location))
            self._mark(target, _Marker(done=True))
        with self._lock:
            self._migrated[target.path] = True

    def _commit(self, target: Target, table: LakeTable, old: ReleasedVersion, stopping: Callable[[], bool]) -> None:
        paths = [file.path for file in old.files]
        unlike = [path for path in paths if not self._has_stored_types(path, old)]
        self._mark(target, _Marker(tuple(unlike)))
        target.filesystem.remove(target.path, [name for name in target.names(self._storage) if name.startswith(_COPY)])
        copies = self._copied(target, old, unlike, stopping)
        found = [file for file in files.versions([copies.get(path, path) for path in paths], self._storage) if file]
        if len(found) != len(paths):
            raise QueryError(f"A file of the table in {target.path} was removed while it was migrated")
        footers = read_footers(found, self._storage)
        added = [WrittenFile(file.path, file.size, footer.rows) for file, footer in zip(found, footers, strict=True)]
        table.commit(None, TableChange(new_write(), added, definition=old.definition))

    def _has_stored_types(self, path: str, old: ReleasedVersion) -> bool:
        with side_cursor(self._storage) as cursor:
            described = cursor.execute(f"DESCRIBE FROM {_reader(path)}").fetchall()
        return [SqlType.parse(row[1]).sql for row in described] == [field.type for field in old.layout.fields]

    def _copied(
        self, target: Target, old: ReleasedVersion, paths: list[str], stopping: Callable[[], bool]
    ) -> dict[str, str]:
        """Each file's copy, in Delta's types."""
        filesystem, staging = target.filesystem, f"{target.path}/{_STAGING}"
        pairs = zip(old.definition.columns, old.layout.fields, strict=True)
        items = ", ".join(
            f"CAST(CAST({identifier(each.name)} AS {each.type}) AS {field.type}) AS {identifier(each.name)}"
            for each, field in pairs
        )
        moves = {f"{staging}/{at}.parquet": _COPY + path.rpartition("/")[2] for at, path in enumerate(paths)}
        if not paths:
            return {}
        filesystem.discard(staging)
        filesystem.open_folder(staging)
        with tempfile.TemporaryDirectory() as scratch:
            storage = replace(self._storage, data=(*self._storage.data, scratch))
            with open_sandboxed(storage, {"threads": 1, "memory_limit": _MEMORY, "temp_directory": ""}) as connection:
                connection.execute("SET TimeZone = 'UTC'")
                for at, path in enumerate(paths):
                    if stopping():
                        raise QueryError("The statement was cancelled.", ErrorKind.CANCELLED)
                    with filesystem.staged(staging, f"{at}.parquet", Path(scratch), lambda _: nullcontext()) as local:
                        rows = f"SELECT {items} FROM {_reader(path)}"
                        connection.execute(f"COPY ({rows}) TO {literal(str(local))} (FORMAT parquet)")
        filesystem.publish(moves, target.path)
        filesystem.discard(staging)
        return {path: f"{target.path}/{name}" for path, name in zip(paths, moves.values(), strict=True)}

    def _marker(self, target: Target) -> _Marker:
        data = target.filesystem.read_if_exists(f"{target.path}/{MARKER}")
        return msgspec.json.decode(data, type=_Marker) if data else _Marker()

    def _mark(self, target: Target, marker: _Marker) -> None:
        target.filesystem.write(f"{target.path}/{MARKER}", msgspec.json.encode(marker))

    def _definition(self, target: Target, names: list[str]) -> Definition | None:
        """None if the files are those of a dropped Delta table, or of one that is being made."""
        stranger = next((name for name in names if not is_written_by_cutline(name)), None)
        refusal = QueryError(
            f"Cannot read the table in {target.path}: {stranger} is not one of its files. Move it away"
        )
        if any(format_of(name) is not Format.PARQUET for name in names):
            raise refusal
        path = f"{target.path}/{stranger or names[0]}"
        with side_cursor(self._storage) as cursor:
            metadata = f"SELECT value FROM parquet_kv_metadata({literal(escape(path))}) WHERE key = {literal(_KEY)}"
            try:
                if not (found := cursor.execute(metadata).fetchall()):
                    if stranger:
                        raise refusal
                    return None
                if (version := msgspec.json.decode(found[0][0], type=_Versioned).version) != _FORMAT:
                    raise QueryError(f"The table in {target.path} has format {version}. This version reads {_FORMAT}")
                definition = msgspec.json.decode(found[0][0], type=Definition)
                for column in definition.columns:  # It is about to stand in SQL.
                    cursor.dtype(column.type)
            except ValueError:
                raise QueryError(f"{path} is not a file of a Cutline table. Move it away") from None
            except duckdb.Error as error:
                target.filesystem.forget([path])
                if not target.filesystem.exists(path):  # It has just been reclaimed.
                    return None
                raise recover_error(error) or QueryError(f"Cannot read the table in {target.path}: {error}") from None
        return definition


def _reader(path: str) -> str:
    return f"read_parquet({literal(escape(path))}, hive_partitioning = false)"
