"""A version of a lake table as a snapshot, which is pruned and split like any other."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from cachetools import LRUCache

from cutline_common.errors import QueryError
from cutline_common.plan.records import Column
from cutline_common.plan.scans import File, Format, ScanSpec, Split
from cutline_common.storage import files
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources.arguments import CACHED_FILES
from cutline_scheduler.sources.formats.footers import Footer, read_footers
from cutline_scheduler.sources.formats.parquet import ParquetFormat
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.sources.snapshot import Bounds, ColumnFilters, DataFile, TableSnapshot
from cutline_scheduler.sources.splits import Sharing


class LakeFormat(ParquetFormat):
    """Parquet files that a log lists. Only those that a scan reads are looked for."""

    def __init__(self, version: Version, data: Sequence[DataFile], storage: Storage) -> None:
        layout = version.layout
        stored = tuple(field for field in layout.fields if field.name not in layout.left_out)
        reader = ScanSpec(
            Format.PARQUET,
            "read_parquet",
            ("hive_partitioning = false",),
            tuple(field.name for field in stored),
            partition_columns=tuple(Column(f.name, f.type) for f in layout.fields if f.name in layout.left_out),
            stored_fields=stored,
        )
        super().__init__(reader, data, storage, by_name=False, schema_stated=True)
        self._location = version.location
        self._fields = {field.name: field for field in stored}

    @cached_property
    def rows(self) -> int:
        """Files that the log does not count are taken to be like the others."""
        counted = [each for each in self._data if each.rows is not None]
        rows, size = sum(each.rows or 0 for each in counted), sum(each.file.size for each in counted)
        if self._data and not counted:
            rows, size = (self._sample[0].rows, self._files[0].size) if self._sample else (1, 1)
        all_rows = rows * sum(each.file.size for each in self._data) // size if size else rows
        return max(0, all_rows - sum(len(each.deleted_rows) for each in self._data))

    @cached_property
    def _sample(self) -> list[Footer]:
        try:
            self._find(range(len(self._files))[:1])
            return read_footers(self._files[:1], self._storage)
        except QueryError:  # It is an error only if the query comes to read that file.
            return []

    def name_in(self, footer: Footer, column: str) -> str | None:
        if not (field := self._fields.get(column)):
            return None
        place = field.place_in([(name, id) for (name, _), id in zip(footer.schema, footer.ids, strict=True)])
        return None if place is None else footer.schema[place][0]

    def splits(
        self, indexes: Sequence[int], row_bytes: float, sharing: Sharing, filters: ColumnFilters
    ) -> tuple[Split, ...]:
        self._find(indexes)
        return super().splits(indexes, row_bytes, sharing, filters)

    def _find(self, indexes: Sequence[int]) -> None:
        paths = [self._files[index].path for index in indexes]
        self._storage.check_listed(paths, f"the table in {self._location}")
        for index, path, file in zip(indexes, paths, files.fresh_versions(paths, self._storage), strict=True):
            if file is None:
                raise QueryError(
                    f"Cannot read this version of the table in {self._location}: its file {path} has been deleted"
                )
            self._files[index] = file


@dataclass(frozen=True, kw_only=True)
class LakeSnapshot(TableSnapshot):
    version: Version
    places: Sequence[int]  # Of its files among the version's.

    def bounds(self, column: Column, indexes: Sequence[int]) -> Sequence[Bounds | None]:
        stated = self.version.bounds(column.name)
        return [None if (pair := stated[self.places[index]]) is None else [pair] for index in indexes]


def snapshot_of(version: Version, only: Collection[str] | None, storage: Storage) -> LakeSnapshot:
    if only is None:
        return _whole(version, storage)
    if gone := set(only).difference(file.path for file in version.files):
        raise QueryError(f"{min(gone)} is not a file of this version of the table in {version.location}")
    return _snapshot(version, [at for at, file in enumerate(version.files) if file.path in only], storage)


# The last one of each table, so that old versions and their deleted rows can go.
_cache: LRUCache[tuple[str, Storage], LakeSnapshot] = LRUCache(
    CACHED_FILES, getsizeof=lambda snapshot: min(CACHED_FILES, 1000 + len(snapshot.files))
)
_lock = threading.Lock()


def _whole(version: Version, storage: Storage) -> LakeSnapshot:
    with _lock:
        snapshot = _cache.get((version.location, storage))
    if not snapshot or snapshot.version is not version:
        snapshot = _snapshot(version, range(len(version.files)), storage)
        with _lock:
            _cache[version.location, storage] = snapshot
    return snapshot


def _snapshot(version: Version, places: Sequence[int], storage: Storage) -> LakeSnapshot:
    listed = map(version.files.__getitem__, places)
    data = [DataFile(File(each.path, each.size, 0), each.partition, each.rows, each.deleted_rows) for each in listed]
    columns = tuple(Column(field.name, field.type) for field in version.layout.fields)
    # A table's partitioning may have changed. Then statistics serve better.
    everywhere = [name for each in data[:1] for name in each.partition if all(name in o.partition for o in data)]
    return LakeSnapshot(
        columns,
        data,
        LakeFormat(version, data, storage),
        version.layout.left_out.union(everywhere),
        label=version.location,
        knows_bounds=True,
        version=version,
        places=places,
    )
