"""Splits a Parquet table by ranges of an integer or a time, in whose order its statistics show it to lie.

The ranges are between given cuts, or those of another table's splits. Each gets the row groups that may hold its keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
from msgspec.structs import replace

from cutline_common.plan.records import Column
from cutline_common.plan.scans import FilePart, KeyRange, Split
from cutline_common.readers.abridging import MANY_FILES
from cutline_scheduler.sources.blocks import are_true_bounds
from cutline_scheduler.sources.formats.footers import ColumnChunk, read_footers
from cutline_scheduler.sources.formats.parquet import ParquetFormat
from cutline_scheduler.sources.splits import Sharing, Unit
from cutline_scheduler.sources.table import Conditions, Table, Wanted

TIME_TYPES = ("DATE", "TIMESTAMP")  # As keys, these are microseconds since 1970.
_KEY_TYPES = (*TIME_TYPES, "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
_EVERY_KEY = (-(2**63), 2**63 - 1)
_NO_KEY = _EVERY_KEY[::-1]
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_MOST_COVER = 4  # Row groups that span an average key.


@dataclass(frozen=True, eq=False)
class KeyedScan:
    """A scan, and the least and greatest key of each of its row groups."""

    table: Table
    wanted: Wanted
    conditions: Conditions
    key: str

    @property
    def has_bounds(self) -> bool:
        at, snapshot = self.wanted[self.key], self.table.snapshot
        if not isinstance(at, int) or not isinstance(snapshot.format, ParquetFormat):
            return False
        column = snapshot.columns[at]
        if column.type not in _KEY_TYPES or len(snapshot.files) > MANY_FILES:
            return False
        return are_true_bounds([self._whole], column, self.table)

    @property
    def lies_in_order(self) -> bool:
        """Whether few row groups overlap, and every key is known to be within their bounds, and not NULL."""
        if not self.has_bounds or not self._groups:
            return False
        _, lows, highs, nullable = np.concatenate(list(self._groups.values()), axis=1)
        if not len(lows) or nullable.any() or lows.min() == _EVERY_KEY[0]:
            return False
        return bool((highs.astype(float) - lows).sum() <= _MOST_COVER * (float(highs.max()) - lows.min()))

    def cut(self, cuts: Sequence[int]) -> tuple[Split, ...]:
        """A split for each range between the cuts, with just its own rows. The table must lie in order."""
        ranges = [[(start, stop - 1)] for start, stop in pairwise((_EVERY_KEY[0], *cuts, _EVERY_KEY[1] + 1))]
        splits = self.table.splits(self.wanted, self.conditions, _ByKeys(1, 1, scan=self, keys=ranges))
        column = Column(self.key, self._column.type)
        texts = (str(_EPOCH + cut * _MICROSECOND if column.type in TIME_TYPES else cut) for cut in cuts)
        ends = zip(splits, pairwise((None, *texts, None)), strict=True)
        return tuple(replace(split, keys=KeyRange(column, start, stop)) for split, (start, stop) in ends)

    def following(self, leader: "KeyedScan", splits: Sequence[Split]) -> tuple[Split, ...]:
        """For each of the leader's splits, one with every row that has one of its keys. Both must have bounds."""
        keys = [[leader.bounds(part) for part in split.parts] for split in splits]
        paired = self.table.splits(self.wanted, self.conditions, _ByKeys(1, 1, scan=self, keys=keys))
        assert len(paired) == len(splits)
        return paired

    def bounds(self, part: FilePart) -> tuple[int, int]:
        rows, lows, highs, _ = self._groups[part.index]
        start, stop = part.span or (0, None)
        groups = slice(rows.searchsorted(start), None if stop is None else rows.searchsorted(stop))
        return lows[groups].min(initial=_NO_KEY[0]), highs[groups].max(initial=_NO_KEY[1])

    @cached_property
    def _whole(self) -> Split:
        return self.table.whole(self.wanted, self.conditions)

    @property
    def _column(self) -> Column:
        at = self.wanted[self.key]
        assert isinstance(at, int)
        return self.table.columns[at]

    @cached_property
    def _groups(self) -> dict[int, np.ndarray]:
        """By a file's place, four arrays: each row group's first row, its bounds, and whether a key may be NULL."""
        column, format, parts, groups = self._column, self.table.snapshot.format, self._whole.parts, {}
        assert isinstance(format, ParquetFormat)
        for part, footer in zip(parts, read_footers([part.file for part in parts], self.table.storage), strict=True):
            stated = [
                (row, *_bounds(chunk, column.type), not chunk or chunk.nulls != 0)
                for row, chunk in format.chunks(footer, column)
            ]
            groups[part.index] = np.array(stated, np.int64).reshape(-1, 4).T
        return groups


def _bounds(chunk: ColumnChunk | None, type_: str) -> tuple[int, int]:
    if not chunk or chunk.loose or chunk.least is None or chunk.greatest is None:
        return _NO_KEY if chunk and chunk.nulls == chunk.rows else _EVERY_KEY
    if type_ not in TIME_TYPES:
        return int(chunk.least), int(chunk.greatest)
    try:
        return _microseconds(chunk.least), _microseconds(chunk.greatest)
    except ValueError:  # It is infinite, or outside the years 1 to 9999.
        return _EVERY_KEY


def _microseconds(text: str) -> int:
    return (datetime.fromisoformat(text) - _EPOCH) // _MICROSECOND


@dataclass(frozen=True, kw_only=True)
class _ByKeys(Sharing):
    scan: KeyedScan
    keys: Sequence[Sequence[tuple[int, int]]]  # The ranges that each task wants.

    def pack(self, units: Sequence[Unit]) -> list[list[Unit]]:
        lows, highs = np.array([self.scan.bounds(unit.part) for unit in units], np.int64).reshape(-1, 2).T
        groups = []
        for ranges in self.keys:
            wanted = np.zeros(len(units), bool)
            for low, high in ranges:
                wanted |= np.maximum(lows, low) <= np.minimum(highs, high)
            # A task reads one span of a file, so it also gets the row groups in between.
            places: list[int] = np.flatnonzero(wanted).tolist()
            runs = (list(run) for _, run in groupby(places, key=lambda at: units[at].part.index))
            groups.append([unit for run in runs for unit in units[run[0] : run[-1] + 1]])
        return groups
