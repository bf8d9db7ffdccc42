"""Pairs the splits of two Parquet tables that lie in about the order of an integer key, by their statistics.

One table leads, and is split as usual. For each of its splits, the other gives the row groups that could hold its keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from cutline_common.plan.scans import FilePart, Split
from cutline_common.readers.abridging import MANY_FILES
from cutline_scheduler.sources.blocks import are_true_bounds
from cutline_scheduler.sources.formats.footers import ColumnChunk, read_footers
from cutline_scheduler.sources.formats.parquet import ParquetFormat
from cutline_scheduler.sources.splits import Sharing, Unit
from cutline_scheduler.sources.table import Conditions, Table, Wanted

_KEY_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
_EVERY_KEY = (-(2**63), 2**63 - 1)
_NO_KEY = _EVERY_KEY[::-1]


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

    def following(self, leader: "KeyedScan", splits: Sequence[Split]) -> tuple[Split, ...]:
        """For each of the leader's splits, one with every row that has one of its keys. Both must have bounds."""
        keys = [[leader.bounds(part) for part in split.parts] for split in splits]
        paired = self.table.splits(self.wanted, self.conditions, _ByKeys(1, 1, scan=self, keys=keys))
        assert len(paired) == len(splits)
        return paired

    def bounds(self, part: FilePart) -> tuple[int, int]:
        rows, lows, highs = self._groups[part.index]
        start, stop = part.span or (0, None)
        groups = slice(rows.searchsorted(start), None if stop is None else rows.searchsorted(stop))
        return lows[groups].min(initial=_NO_KEY[0]), highs[groups].max(initial=_NO_KEY[1])

    @cached_property
    def _whole(self) -> Split:
        return self.table.whole(self.wanted, self.conditions)

    @cached_property
    def _groups(self) -> dict[int, np.ndarray]:
        """By a file's place, three arrays: the first row, the least key and the greatest key of each row group."""
        at, format, parts = self.wanted[self.key], self.table.snapshot.format, self._whole.parts
        assert isinstance(at, int) and isinstance(format, ParquetFormat)
        column, groups = self.table.columns[at], {}
        for part, footer in zip(parts, read_footers([part.file for part in parts], self.table.storage), strict=True):
            chunks = format.chunks(footer, column)
            groups[part.index] = np.array([(row, *_bounds(chunk)) for row, chunk in chunks], np.int64).reshape(-1, 3).T
        return groups


def _bounds(chunk: ColumnChunk | None) -> tuple[int, int]:
    if chunk and chunk.least is not None and chunk.greatest is not None:
        return int(chunk.least), int(chunk.greatest)
    return _NO_KEY if chunk and chunk.nulls == chunk.rows else _EVERY_KEY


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
