"""Fixes a table's files, schema and options, so that a task that reads a few files sees what one DuckDB would."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from cachetools import LRUCache, cached

from cutline_common.errors import QueryError
from cutline_common.plan.records import Column
from cutline_common.plan.scans import File, Format, Rejects, ScanSpec
from cutline_common.readers import listings
from cutline_common.readers.folders import expand
from cutline_common.readers.sandbox import side_cursor
from cutline_common.readers.table_functions import READERS
from cutline_common.readers.text.mending import origin
from cutline_common.sql.expressions import Function
from cutline_common.sql.quoting import literal
from cutline_common.storage import files as listing
from cutline_common.storage.paths import escape, is_glob, only_match
from cutline_common.storage.scope import Storage
from cutline_scheduler.commit.journal import Journal
from cutline_scheduler.commit.layout import WriteLayout
from cutline_scheduler.commit.target import Target
from cutline_scheduler.sources.arguments import CACHED_FILES, Arguments, as_sql, parse_arguments, schema_option
from cutline_scheduler.sources.files.hive import folder_of, known_values, partition_keys
from cutline_scheduler.sources.files.writing import Append, FileDestination
from cutline_scheduler.sources.provider import Mode
from cutline_scheduler.sources.snapshot import DataFile, TableSnapshot

_REJECTS = ("store_rejects", "rejects_table", "rejects_scan")
# Options that each task would apply to its own files alone. They are restated for the whole table.
_RESTATED = ("filename", "file_row_number", "hive_partitioning", "hive_types", "hive_types_autocast", *_REJECTS)
# Options that describe the whole list of files to DuckDB's planner.
_HINTS = ("explicit_cardinality", "column_statistics")


@dataclass(frozen=True)
class BoundCall:
    """A call to a reader, as DuckDB binds it over all its files."""

    function: str
    arguments: Arguments
    files: tuple[File, ...]
    columns: tuple[Column, ...]
    generated: Mapping[str, str]
    stored: list[Column]  # The columns that are not generated.
    keys: Mapping[str, int]  # Hive keys, each with its position among those.
    options: Mapping[str, str]  # For a task.
    rejects: Rejects | None

    def data_files(self) -> tuple[DataFile, ...]:
        columns = {key: self.stored[position].name for key, position in self.keys.items()}
        values = cache(lambda folder: known_values(folder, columns))
        return tuple(DataFile(file, values(folder_of(file))) for file in self.files)

    @property
    def partition_columns(self) -> frozenset[str]:
        return frozenset(self.stored[position].name for position in self.keys.values())

    @property
    def by_name(self) -> bool:
        return bool(self.arguments.value("union_by_name")) and len(self.files) > 1

    def with_stated_union(self) -> dict[str, str]:
        """The options, with `union_by_name` restated as the columns of all the files."""
        if not self.by_name:
            return dict(self.options)
        others = {name: sql for name, sql in self.options.items() if name != "union_by_name"}
        return others | {"schema": schema_option(self.stored)}

    def reader(self, format: Format, options: Mapping[str, str]) -> ScanSpec:
        names = tuple(column.name for column in self.stored)
        return ScanSpec(format, self.function, as_sql(options), names, rejects=self.rejects)


class PlainFiles(ABC):
    """What the providers of plain files share. Each file format has a subclass."""

    format: Format
    copy_formats: tuple[str, ...]

    @property
    def functions(self) -> list[str]:
        return [function for function, format in READERS.items() if format is self.format]

    def snapshot(self, call: Function, storage: Storage) -> TableSnapshot | None:
        parsed = parse_arguments(call, storage)
        paths = [escape(real) if mended else real for real, mended in map(origin, parsed.paths)]
        files = _list(paths, self.format, storage)
        if not files and "allow_empty" in parsed.options:
            return None
        if not files:
            raise QueryError(f"No files match {', '.join(paths)}")
        return _resolve(self, call, files, storage)

    def destination(self, target: Target, mode: Mode, journal: Journal, storage: Storage) -> FileDestination:
        return FileDestination(self, target, mode, journal, storage)

    @abstractmethod
    def snapshot_of(self, call: BoundCall) -> TableSnapshot: ...

    @abstractmethod
    def layout(self, path: str, titles: tuple[str, ...], option: Callable[[str], Any]) -> WriteLayout: ...

    @abstractmethod
    def check_append(self, append: Append) -> list[str]: ...


def resolve_listed(provider: PlainFiles, call: Function, found: Sequence[str], storage: Storage) -> TableSnapshot:
    """The snapshot of a call whose files stand for a listing, which has been checked."""
    paths = [only_match(name) or name if "[" in name else name for name in found]
    files = listing.versions(paths, storage)
    if gone := [path for path, file in zip(paths, files, strict=True) if file is None]:
        raise QueryError(f"{gone[0]} was removed during the query. Run the query again")
    return _resolve(provider, call, tuple(filter(None, files)), storage)


def _list(paths: Sequence[str], format: Format, storage: Storage) -> tuple[File, ...]:
    plain = [path for path in paths if not is_glob(path)]
    if len(plain) == 1:
        storage.check(plain[0])
    else:
        storage.check_listed(plain, "the list of files")
    versioned = dict(zip(plain, listing.versions(plain, storage), strict=True))
    files: list[File] = []
    for path in paths:
        if file := versioned.get(path):
            files.append(file)
            continue
        # DuckDB has bound these paths, so a name that matches nothing now was there a moment ago.
        names = [name for pattern in listings.find(path, format, storage) for name in expand(pattern, storage)]
        found = listing.versions(names, storage)
        if None in found or (only_match(path) is not None and not names and len(paths) > 1):
            raise QueryError(f"{path} was removed during the query. Run the query again")
        files += filter(None, found)
    return tuple(files)


@cached(LRUCache(CACHED_FILES, getsizeof=lambda snapshot: 100 + len(snapshot.files)), lock=threading.Lock())
def _resolve(provider: PlainFiles, table_call: Function, files: tuple[File, ...], storage: Storage) -> TableSnapshot:
    function, arguments = table_call.name, parse_arguments(table_call, storage)
    with side_cursor(storage) as cursor:
        described = cursor.execute(f"DESCRIBE FROM {table_call}").fetchall()
    columns = tuple(Column(name, type) for name, type, *_ in described)

    generated = _generated_columns(arguments)
    stored = [column for column in columns if column.name not in generated]
    positions = {column.name.lower(): position for position, column in enumerate(stored)}
    keys = {key: positions[key.lower()] for key in partition_keys(files, arguments) if key.lower() in positions}

    options = {name: value for name, value in arguments.options.items() if name not in _RESTATED + _HINTS}
    options["hive_partitioning"] = str(bool(keys))
    if keys:
        types = (f"{literal(key)}: {literal(stored[position].type)}" for key, position in keys.items())
        options["hive_types"] = f"{{{', '.join(types)}}}"
    call = BoundCall(function, arguments, files, columns, generated, stored, keys, options, _rejects(arguments))
    return provider.snapshot_of(call)


def _generated_columns(arguments: Arguments) -> dict[str, str]:
    """The columns that options add, each with the virtual column that holds the same."""
    generated = {}
    if name := arguments.value("filename"):
        generated[name if isinstance(name, str) else "filename"] = "filename"
    if arguments.value("file_row_number"):
        generated["file_row_number"] = "file_row_number"
    return generated


def _rejects(arguments: Arguments) -> Rejects | None:
    if not any(arguments.value(option) for option in _REJECTS):
        return None
    return Rejects(arguments.value("rejects_table", "reject_errors"), arguments.value("rejects_scan", "reject_scans"))
