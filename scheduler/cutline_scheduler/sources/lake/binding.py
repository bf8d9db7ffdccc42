"""Gives a statement one version of each lake table, and gives DuckDB a stand-in to bind in its place."""

import json
import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Protocol

import msgspec

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.scans import LakeCall, Naming, StoredField, WholeTable
from cutline_common.readers.lake_calls import answering, lake_call
from cutline_common.sql.quoting import identifier, literal
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources.lake import readers
from cutline_scheduler.sources.lake.definition import TableColumn
from cutline_scheduler.sources.lake.snapshots import LakeSnapshot, snapshot_of
from cutline_scheduler.sources.lake.stand_ins import StandIn, stand_in
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.sources.table import Table

At = int | datetime | None

_POSITIONS = {"filename": "cutline_file", "file_row_number": "cutline_row"}


class Tables(Protocol):
    """The tables that a session can name. It is asked while its cursor binds."""

    def resolve(self, key: str, at: At) -> Version: ...

    def table_key(self, parts: Sequence[str]) -> str: ...


Opener = Callable[[LakeCall, At], Version | None]  # Of a table that is named by its path.


@dataclass(frozen=True, eq=False)
class _Read:
    version: Version
    storage: Storage
    positions: bool = False
    only: frozenset[str] | None = None

    @cached_property
    def snapshot(self) -> LakeSnapshot:
        return snapshot_of(self.version, self.only, self.storage)

    @property
    def items(self) -> str:
        """The table's columns, made of the stored ones."""
        columns = enumerate(self.version.definition.columns)
        items = [f"{_restored(f'c{at}', column)} AS {identifier(column.name)}" for at, column in columns]
        return ", ".join([*items, *(f"{virtual} AS {name}" for virtual, name in _POSITIONS.items() if self.positions)])

    @cached_property
    def live_files(self) -> str:
        """As JSON: each file from the table's folder on, with why it cannot be read as a plain one, if it cannot."""
        folder, files = self.version.location, self.version.files
        mapped = "has column mapping" if _is_mapped(self.version.layout.fields) else None
        if not all(file.path.startswith(f"{folder}/") for file in files):
            raise QueryError(f"The Delta table {folder} has files outside its folder. Read it FROM {literal(folder)}")
        reasons = ("has deletion vectors" if len(file.deleted_rows) else mapped for file in files)
        return json.dumps(dict(zip((file.path.removeprefix(folder) for file in files), reasons, strict=True)))

    def whole(self, call: LakeCall) -> WholeTable:
        if call.naming is Naming.FILES:
            return WholeTable(call, self.live_files)
        table = Table(self.snapshot, self.storage)
        wanted: dict[str, int | str] = {f"c{at}": at for at in range(len(table.columns))}
        wanted |= {name: name for name in _POSITIONS if self.positions}
        return WholeTable(call, self.items, table.scan(wanted), table.whole(wanted, ()))


class Reads:
    """What one statement has read."""

    def __init__(self, tables: Tables, opener: Opener, storage: Storage) -> None:
        self._tables, self._opener, self._storage = tables, opener, storage
        self.holds: list[readers.VersionHold] = []
        self.known_as: dict[str, str] = {}  # By path: the key of a table of the catalog, or a name for plans.
        self._versions: dict[LakeCall, Version] = {}
        self._latest: dict[str, Version] = {}  # By identity.
        self._pinned: dict[str, _Read] = {}
        self._stand_ins: dict[_Read, tuple[str, StandIn]] = {}
        self._whole: dict[int, _Read] = {}  # By the version's identity.
        self._planned: dict[LakeCall, _Read] | None = None

    @contextmanager
    def planning(self) -> Iterator[None]:
        """Meanwhile stand-ins have their sizes, for which a version's files are loaded."""
        outer, self._planned = self._planned, {}
        try:
            yield
        finally:
            self._planned = outer

    def whole_tables(self) -> tuple[WholeTable, ...]:
        """Those of the query being planned, for a task that runs it whole."""
        return tuple(read.whole(call) for call, read in (self._planned or {}).items())

    def planned_versions(self) -> dict[LakeCall, Version]:
        return {call: read.version for call, read in (self._planned or {}).items()}

    def version(self, call: LakeCall) -> Version:
        return self._read(call).version

    def adopt(self, version: Version) -> None:
        if self._latest.get(version.identity) is not version:
            self.holds.append(readers.hold(version))
            self._latest[version.identity] = version

    def pin(self, version: Version, positions: bool, only: Collection[str] | None) -> str:
        self.adopt(version)
        token = secrets.token_hex(8)
        self._pinned[token] = _Read(version, self._storage, positions, None if only is None else frozenset(only))
        return token

    def answer(self, call: LakeCall) -> str:
        read = self._read(call)
        if self._planned is not None:
            self._planned[call] = read
        if call.naming is Naming.FILES:
            return read.live_files
        file = stand_in(tuple(field.type for field in read.version.layout.fields), self._storage)
        if read not in self._stand_ins:
            self._stand_ins[read] = file.serve(len(self._stand_ins))
        arguments = literal(self._stand_ins[read][0]) + file.options
        if self._planned is not None:
            arguments += f", explicit_cardinality = {max(1, read.snapshot.format.rows)}"
        return f"SELECT {read.items} FROM system.main.read_parquet({arguments})"

    def snapshot(self, path: str) -> LakeSnapshot | None:
        return next((read.snapshot for read, (served, _) in self._stand_ins.items() if served == path), None)

    def _read(self, call: LakeCall) -> _Read:
        if call.naming is Naming.PINNED:
            if call.name not in self._pinned:
                raise QueryError("A pinned version was read outside its statement", ErrorKind.INTERNAL)
            return self._pinned[call.name]
        version = self._version(call)
        return self._whole.setdefault(id(version), _Read(version, self._storage))

    def _version(self, call: LakeCall) -> Version:
        if call not in self._versions:
            self._versions[call], hold = readers.held(lambda: self._resolve(call))
            self.holds.append(hold)
        version = self._versions[call]
        if call.naming is Naming.KEY:
            self.known_as[version.location] = call.name
        if call.at or call.naming is Naming.ICEBERG:  # A metadata file may be an old one.
            return version
        return self._latest.setdefault(version.identity, version)

    def _resolve(self, call: LakeCall) -> Version:
        at = _moment(call.at)
        if call.naming is Naming.KEY:
            return self._tables.resolve(call.name, at)
        if call.naming is Naming.NAME:
            return self._tables.resolve(self._tables.table_key(msgspec.json.decode(call.name, type=list[str])), at)
        if (version := self._opener(call, at)) is None:
            raise QueryError(
                f"There is no {'Iceberg' if call.naming is Naming.ICEBERG else 'Delta'} table in {call.name}"
            )
        return version


_current: ContextVar[Reads | None] = ContextVar("lake_reads", default=None)


@contextmanager
def reading(tables: Tables, opener: Opener, storage: Storage) -> Iterator[Reads]:
    """The span of a statement. An inner block shares the outer one's versions."""
    if reads := _current.get():
        yield reads
        return
    token = _current.set(reads := Reads(tables, opener, storage))
    try:
        with answering(reads.answer):
            yield reads
    finally:
        _current.reset(token)
        for hold in reads.holds:
            hold.release()


def table_query(key: str) -> str:
    """The body of the view by which DuckDB knows a table."""
    return f"FROM {lake_call(Naming.KEY, key)}"


def pinned(version: Version, *, positions: bool = False, only: Collection[str] | None = None) -> str:
    """An item of FROM, for this statement alone, that reads the version or `only` those files of it.

    With `positions` it also has `cutline_file` and `cutline_row`.
    """
    return lake_call(Naming.PINNED, _reads().pin(version, positions, only))


def adopt(version: Version, name: str) -> None:
    """From now on the statement sees this version, under every name of its table."""
    _reads().adopt(version)
    name_in_plans(version.location, name)


def name_in_plans(path: str, name: str) -> None:
    _reads().known_as[path] = name


def stood_for(paths: Sequence[str]) -> LakeSnapshot | None:
    """What a reader's files stand in for, if they do."""
    reads = _current.get()
    return reads.snapshot(paths[0]) if reads and len(paths) == 1 else None


def _reads() -> Reads:
    reads = _current.get()
    assert reads, "No statement is being answered on this thread"
    return reads


def _moment(at: str) -> At:
    unit, _, number = at.partition(" ")
    try:
        if unit == "time":
            return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(number))
        return int(number) if at else None
    except (ValueError, OverflowError):
        raise QueryError("A table has no version at such a time") from None


def _is_mapped(fields: Sequence[StoredField]) -> bool:
    return any(field.physical_name != field.name or _is_mapped(field.children) for field in fields)


def _restored(stored: str, column: TableColumn) -> str:
    return f"CAST({stored} AS {column.type}){column.collating}"
