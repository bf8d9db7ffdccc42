"""Parquet files, which tasks share by row group."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from cutline_common.errors import QueryError
from cutline_common.plan.records import Column
from cutline_common.plan.scans import Deleted, File, FilePart, ScanSpec, Split
from cutline_common.readers.abridging import MANY_FILES
from cutline_common.readers.advice import other_column_error
from cutline_common.sql.types import SqlType
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources import pruning
from cutline_scheduler.sources.formats.footers import ColumnChunk, Footer, read_footers
from cutline_scheduler.sources.snapshot import UNKNOWN_WIDTH, Bounds, ColumnFilters, DataFile
from cutline_scheduler.sources.splits import ONE_SPLIT, Sharing, Unit, join_parts, opening_work

_SAMPLED_FILES = 16  # Estimates come from the first files, so that most of those that are pruned stay unopened.
_SMALL_FILE = 1 << 20  # A task skips it by its statistics at less cost than the scheduler could.
_WORTH_PRUNING = 16 << 20  # With less work, it matters little that some tasks skip their row groups.
_POSITIONS_AT_ONCE = 1 << 20


class ParquetFormat:
    serial_reason = None

    def __init__(
        self, reader: ScanSpec, files: Sequence[DataFile], storage: Storage, *, by_name: bool, schema_stated: bool
    ) -> None:
        self.reader = reader
        self.virtual: Mapping[str, str] = {"filename": "VARCHAR", "file_index": "UBIGINT", "file_row_number": "BIGINT"}
        self._data = files
        self._files = [each.file for each in files]
        self._storage = storage
        self._by_name = by_name
        self._schema_stated = schema_stated
        self._widths: dict[Column, float] = {}

    @cached_property
    def _sample(self) -> list[Footer]:
        try:
            return read_footers(self._files[:_SAMPLED_FILES], self._storage)
        except QueryError:  # A broken file is an error only if the query comes to read it.
            return read_footers(self._files[:1], self._storage)

    @cached_property
    def rows(self) -> int:
        sampled = sum(file.size for file in self._files[: len(self._sample)])
        return sum(footer.rows for footer in self._sample) * sum(file.size for file in self._files) // sampled

    def width(self, column: Column) -> float:
        if column not in self._widths:
            self._widths[column] = SqlType.parse(column.type).decoded_bytes or self._variable_width(column.name)
        return self._widths[column]

    def _variable_width(self, name: str) -> float:
        named = [(footer, footer.chunks.get(self.name_in(footer, name) or "")) for footer in self._sample]
        chunks = [chunk for _, found in named for chunk in found or ()]
        rows = sum(footer.rows for footer, found in named if found is not None)
        if not rows:
            return UNKNOWN_WIDTH
        # A dictionary hides how long the values are, so let the extremes speak for them.
        decoded = sum(
            max(chunk.decoded, chunk.rows * (len(chunk.least or "") + len(chunk.greatest or "")) / 2) + 4 * chunk.rows
            for chunk in chunks
        )
        return decoded / rows

    def name_in(self, footer: Footer, column: str) -> str | None:
        """What a file calls a column."""
        return column

    def chunks(self, footer: Footer, column: Column) -> Iterator[tuple[int, ColumnChunk | None]]:
        """Each row group's first row, and its chunk of the column if it has one of that type."""
        name, row = self.name_in(footer, column.name), 0
        chunks = footer.chunks[name] if name and (name, column.type) in footer.schema else None
        for at, group in enumerate(footer.groups):
            if group.rows:
                yield row, chunks[at] if chunks else None
            row += group.rows

    def work(self, row_bytes: float) -> int:
        return int(self.rows * row_bytes) + sum(map(opening_work, self._files[1:]))

    def bounds(self, column: Column, indexes: Sequence[int]) -> list[Bounds | None]:
        """From the footers."""
        footers = map(self._footers(indexes, _SMALL_FILE).get, indexes)
        return [footer.bounds(column) if footer and self.may_skip(footer) else None for footer in footers]

    def may_skip(self, footer: Footer) -> bool:
        """Whether leaving the file unread hides no error, and its columns are known by the names in its footer."""
        return not self._schema_stated and (self._by_name or footer.schema == self._sample[0].schema)

    def refuse_other_columns(self, splits: Sequence[Split], folder: str) -> tuple[Split, ...]:
        """DuckDB takes the columns of the first file, and would drop the others without a word."""
        known = frozenset(name.lower() for name, _ in self._sample[0].schema)
        files: list[File] = []
        for split in splits:
            unopened = set(split.unopened)
            files += (part.file for at, part in enumerate(split.parts) if at not in unopened)
        for file, footer in zip(files, read_footers(files, self._storage), strict=True):
            if other := [name for name, _ in footer.schema if name.lower() not in known]:
                raise other_column_error(file.path, other[0], folder)
        return tuple(replace(split, all_columns=(folder, known)) if split.unopened else split for split in splits)

    def splits(
        self, indexes: Sequence[int], row_bytes: float, sharing: Sharing, filters: ColumnFilters
    ) -> tuple[Split, ...]:
        work_per_byte = row_bytes * self.rows / max(1, sum(file.size for file in self._files))
        stored_bytes = sum(self._files[index].size for index in indexes)
        footers = self._footers(indexes, sharing.whole_bytes(stored_bytes, work_per_byte))
        units: list[Unit] = []
        for index in indexes:
            file = self._files[index]
            if footer := footers.get(index):
                units += self._row_groups(index, footer, row_bytes)
            else:
                units.append(Unit(FilePart(file, index), 0, file.size, file.size * work_per_byte + opening_work(file)))

        if sharing.split_bytes != ONE_SPLIT and sum(unit.work for unit in units) > _WORTH_PRUNING:
            units = self._surviving(units, footers, filters)
        splits = []
        for group in sharing.pack(units):
            parts = join_parts(group)
            unopened = tuple(at for at, part in enumerate(parts) if part.index not in footers)
            alike = (
                self._by_name
                or self._schema_stated
                or (not unopened and all(footers[part.index].schema == self._sample[0].schema for part in parts))
            )
            rows = sum(unit.rows for unit in group)
            file_rows = 0 if unopened else sum(footers[part.index].rows for part in parts)
            described, schema_files = tuple(map(self._described, parts)), () if alike else (self._files[0],)
            splits.append(Split(described, rows, schema_files, unopened, file_rows=file_rows))
        return tuple(splits)

    def _surviving(self, units: list[Unit], footers: Mapping[int, Footer], filters: ColumnFilters) -> list[Unit]:
        """Tasks would skip the same row groups, but then those that are left would not be shared evenly."""

        def bounds(column: Column, places: Sequence[int]) -> list[Bounds | None]:
            stated = {
                (index, row): chunk.bounds
                for index, footer in footers.items()
                for row, chunk in self.chunks(footer, column)
                if chunk and not chunk.loose
            }
            parts = (units[at].part for at in places)
            found = [part.span and stated.get((part.index, part.span[0])) for part in parts]
            return [None] * len(found) if all(each == found[0] for each in found) else found  # Not worth a query.

        kept = set(pruning.by_statistics(bounds, range(len(units)), filters, self._storage))
        return [
            unit if at in kept else unit._replace(work=0)
            for at, unit in enumerate(units)
            if at in kept or not self.may_skip(footers[unit.part.index])
        ]

    def _footers(self, indexes: Sequence[int], small: float) -> dict[int, Footer]:
        """Among many files, those of up to `small` bytes are not worth opening here."""
        opened = [index for index in indexes if len(indexes) <= MANY_FILES or self._files[index].size > small]
        return dict(zip(opened, read_footers([self._files[index] for index in opened], self._storage), strict=True))

    def _row_groups(self, index: int, footer: Footer, row_bytes: float) -> Iterator[Unit]:
        file, start, end = self._files[index], 0, footer.rows
        if not end and not self.may_skip(footer):
            yield Unit(FilePart(file, index), 0, file.size, opening_work(file))
        for rows, stored in footer.groups:
            if rows:
                work = rows * row_bytes + (0 if start else opening_work(file))
                span = (start, start + rows if start + rows < end else None)
                yield Unit(FilePart(file, index, span), rows, stored, work)
                start += rows

    def _described(self, part: FilePart) -> FilePart:
        """With what the snapshot knows of its rows, and the file does not."""
        data = self._data[part.index]
        if not (len(data.deleted_rows) or self.reader.partition_columns or self.reader.stored_fields):
            return part
        return replace(
            part,
            partition=tuple(data.partition[column.name] for column in self.reader.partition_columns),
            deleted_rows=_deleted(data.deleted_rows, *(part.span or (0, None))),
            constants={name: value for name, value in data.partition.items() if name in self.reader.names} or None,
        )


def _deleted(positions: Sequence[int], start: int, stop: int | None) -> Deleted | None:
    """Those in a span of rows."""
    if not len(positions):
        return None
    rows = np.asarray(positions)
    rows = rows[rows.searchsorted(start) : None if stop is None else rows.searchsorted(stop)]
    if not len(rows):
        return None
    first, last = int(rows[0]), int(rows[-1])
    bits = np.zeros((last - first) // 8 + 1, np.uint8)
    for at in range(0, len(rows), _POSITIONS_AT_ONCE):
        offsets = rows[at : at + _POSITIONS_AT_ONCE].astype(np.int64) - first
        begin = int(offsets[0]) // 8
        flags = np.zeros(int(offsets[-1]) - 8 * begin + 1, bool)
        flags[offsets - 8 * begin] = True
        packed = np.packbits(flags)
        bits[begin : begin + len(packed)] |= packed
    return Deleted(first, last, zlib.compress(bits.tobytes(), 1))
