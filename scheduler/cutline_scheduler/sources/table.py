"""A snapshot, as the planner asks about it: its size, and its splits once it is pruned."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import pyarrow as pa
from msgspec.structs import replace

from cutline_common.plan.records import Column
from cutline_common.plan.scans import ScanSpec, Split
from cutline_common.sql.expressions import Expr
from cutline_common.sql.types import SqlType
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources import pruning
from cutline_scheduler.sources.snapshot import ColumnFilters, TableSnapshot
from cutline_scheduler.sources.splits import ONE_SPLIT, Sharing

Wanted = Mapping[str, int | str]  # The planner's name of a column -> its position, or its virtual name.
Conditions = Sequence[Expr]  # Deterministic filters, on the planner's names.


@dataclass(frozen=True, eq=False)
class Table:
    snapshot: TableSnapshot
    storage: Storage
    timezone: str = "UTC"
    among: frozenset[int] | None = None  # The places of the files that a join has not ruled out.

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.snapshot.columns

    @property
    def virtual(self) -> Mapping[str, str]:
        return self.snapshot.format.virtual

    @property
    def rows(self) -> int:
        return ceil(self.snapshot.format.rows * self._share)

    @property
    def serial_reason(self) -> str | None:
        return self.snapshot.format.serial_reason

    def work(self, positions: Iterable[int | str]) -> int:
        """What it costs to read these columns, in bytes to decode. Text is parsed whole, and each file is opened."""
        return int(self.snapshot.format.work(self._row_bytes(positions)) * self._share)

    def scan(self, wanted: Wanted) -> ScanSpec:
        files, format = self.snapshot.files, self.snapshot.format
        keys = () if format.reader.stored_fields else self.snapshot.partition_columns
        return replace(
            format.reader,
            hive_keys=frozenset(keys),
            wanted=tuple((Column(name, self._column(at).type), self._source(at)) for name, at in wanted.items()),
            repeats=len({each.file.path for each in files}) < len(files),
        )

    def splits(self, wanted: Wanted, conditions: Conditions, sharing: Sharing) -> tuple[Split, ...]:
        """At least one split, in the table's order. What the conditions rule out is left out."""
        indexes, filters = self._surviving_files(wanted, conditions), self._filters(wanted, conditions)
        splits = self.snapshot.format.splits(indexes, self._row_bytes(wanted.values()), sharing, filters)
        if set(wanted.values()) >= set(range(len(self.columns))):
            splits = self.snapshot.check_select_all(splits)
        return splits or (Split(),)

    def whole(self, wanted: Wanted, conditions: Conditions) -> Split:
        return self.splits(wanted, conditions, Sharing(split_bytes=ONE_SPLIT, slots=1))[0]

    def ranges(self, at: int, casts: Sequence[SqlType]) -> pruning.FileRanges | None:
        """Those of a column after casts that keep its order. None if no value could rule a file out."""
        snapshot, key = self.snapshot, (at, tuple(casts), self.timezone)
        if key not in snapshot.ranges:
            snapshot.ranges[key] = pruning.file_ranges(snapshot, self.columns[at], casts, self.timezone, self.storage)
        return snapshot.ranges[key]

    def partitions(self, wanted: Wanted) -> pa.Table | None:
        """The distinct rows of these columns, if a log has them all."""
        if not self.snapshot.knows_bounds or not wanted:
            return None
        columns = {column: key for column, key in self._constants(wanted).items() if key is not None}
        if len(columns) < len(wanted):
            return None
        return pruning.distinct_partitions(self.snapshot.files, columns, self.timezone, self.storage)

    def narrowed(self, indexes: Collection[int]) -> "Table":
        return Table(self.snapshot, self.storage, self.timezone, frozenset(indexes).intersection(self._indexes))

    @cached_property
    def _indexes(self) -> Sequence[int]:
        return range(len(self.snapshot.files)) if self.among is None else sorted(self.among)

    @cached_property
    def _share(self) -> float:
        if self.among is None:
            return 1
        sizes = [each.file.size for each in self.snapshot.files]
        return sum(sizes[index] for index in self.among) / max(1, sum(sizes))

    def unlisted(self, wanted: Wanted, conditions: Conditions) -> list[str]:
        """The partitions that must be listed before this scan can be planned."""
        names, folders = list(self.snapshot.unlisted), list(self.snapshot.unlisted.values())
        if not names or "file_index" in map(self._source, wanted.values()):  # It counts the files of them all.
            return names
        keys = {column: key for column, key in self._constants(wanted).items() if key is not None}
        return [names[at] for at in pruning.by_partition(folders, keys, conditions, self.timezone, self.storage)]

    def _constants(self, wanted: Wanted) -> dict[Column, str | None]:
        """The columns with one value in each file: each with its partition column, or None for the path."""
        constants: dict[Column, str | None] = {}
        for name, at in wanted.items():
            column, source = self._column(at), self._source(at)
            if source == "filename":
                constants[Column(name, column.type)] = None
            elif isinstance(source, int) and column.name in self.snapshot.partition_columns:
                constants[Column(name, column.type)] = column.name
        return constants

    def _surviving_files(self, wanted: Wanted, conditions: Conditions) -> Sequence[int]:
        snapshot = self.snapshot
        if len(snapshot.files) <= 1 or not conditions:
            return self._indexes
        constants = self._constants(wanted)
        indexes = pruning.by_partition(snapshot.files, constants, conditions, self.timezone, self.storage)
        if self.among is not None:
            indexes = [index for index in indexes if index in self.among]
        return pruning.by_statistics(snapshot.bounds, indexes, self._filters(wanted, conditions), self.storage)

    def _filters(self, wanted: Wanted, conditions: Conditions) -> ColumnFilters:
        filters = []
        for name, at in wanted.items():
            if usable := [each for each in conditions if each.columns == {name}]:
                column = self._column(at)
                if isinstance(self._source(at), int) and column.name not in self.snapshot.partition_columns:
                    filters.append((column, usable))
        return filters

    def _column(self, at: int | str) -> Column:
        return self.columns[at] if isinstance(at, int) else Column(at, self.virtual[at])

    @cached_property
    def _sources(self) -> dict[str, int | str]:
        """For each column, its position in a task's reader, or the virtual column that stands for it."""
        reader = self.snapshot.format.reader
        names = (*reader.names, *(column.name for column in reader.partition_columns))
        return {**{name: position for position, name in enumerate(names)}, **self.snapshot.generated}

    def _source(self, at: int | str) -> int | str:
        return self._sources[self.columns[at].name] if isinstance(at, int) else at

    def _row_bytes(self, positions: Iterable[int | str]) -> float:
        return max(1.0, sum(self.snapshot.format.width(self._column(at)) for at in positions))
