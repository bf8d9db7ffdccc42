"""Shares a table's row groups and files among tasks, keeping their order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from cutline_common.config.settings import MIB
from cutline_common.plan.scans import File, FilePart
from cutline_common.storage.schemes import filesystem_of

# Work is counted in bytes to decode.
LEAST_WORK = 4 * MIB  # Less is done before another task could start.
# A Python function may take any time over a row, so its tasks are smaller, and several for each slot.
_LEAST_PYTHON_WORK = LEAST_WORK // 256
_PYTHON_ROUNDS = 4
MOST_WORK = 512 * MIB  # Up to a second or so.
# A task hashes whatever it reads whole, at several times the cost of a scan. Its own share should outweigh that.
_SHARE_FOR_A_COPY = 40
_MOST_WORK_WITH_COPIES = 4 * MOST_WORK
ONE_SPLIT = 2**63  # As `split_bytes`.
_MOST_FILES = 2000  # In an automatic split, which bounds a task's message.


class Unit(NamedTuple):
    """The least that a task reads."""

    part: FilePart
    rows: int
    stored: int
    work: float


@dataclass(frozen=True)
class Sharing:
    split_bytes: int  # 0 is automatic.
    slots: int
    copied_bytes: int = 0  # Of the inputs that every task reads whole.
    calls_python: bool = False
    paired_work: int = 0  # Of the scans that follow this one's splits.
    least_tasks: int = 1

    def tasks(self, work: float, files: int = 1) -> int:
        """How many automatic splits to make: one for each slot, in as few rounds as keep a task short."""
        slots, least = max(1, self.slots), _LEAST_PYTHON_WORK if self.calls_python else LEAST_WORK
        rounds = max(_PYTHON_ROUNDS if self.calls_python else 1, math.ceil(self.least_tasks / slots))
        work += self.paired_work
        if work < least * slots * rounds:
            return max(1, int(work // least))
        most = min(max(MOST_WORK, _SHARE_FOR_A_COPY * self.copied_bytes), _MOST_WORK_WITH_COPIES)
        return slots * max(rounds, math.ceil(max(work / most, files / _MOST_FILES) / slots))

    def whole_bytes(self, stored: int, work_per_byte: float) -> float:
        """The largest file that can go to a task whole and leave the splits even, of `stored` bytes in all."""
        return self.split_bytes or min(stored / max(1, self.slots), MOST_WORK / max(work_per_byte, 1e-9)) / 4

    def pack(self, units: Sequence[Unit]) -> list[list[Unit]]:
        return self._by_bytes(units) if self.split_bytes else self._evenly(units)

    def _by_bytes(self, units: Sequence[Unit]) -> list[list[Unit]]:
        groups: list[list[Unit]] = []
        filled = 0
        for unit in units:
            filled += max(1, unit.stored)
            if not groups or filled > self.split_bytes:
                groups.append([])
                filled = max(1, unit.stored)
            groups[-1].append(unit)
        return groups

    def _evenly(self, units: Sequence[Unit]) -> list[list[Unit]]:
        total = sum(unit.work for unit in units)
        groups: list[list[Unit]] = [[] for _ in range(self.tasks(total, len({unit.part.index for unit in units})))]
        done = 0.0
        for unit in units:
            groups[min(len(groups) - 1, int((done + unit.work / 2) / max(1, total) * len(groups)))].append(unit)
            done += unit.work
        return [group for group in groups if group]


def opening_work(file: File) -> int:
    """What it costs to open a file, however small."""
    return 2 * MIB if filesystem_of(file.path).remote else MIB // 4


def join_parts(units: Sequence[Unit]) -> tuple[FilePart, ...]:
    """One part for each file."""
    parts = []
    for _, run in groupby((unit.part for unit in units), key=lambda part: part.index):
        first, *rest = run
        last = rest[-1] if rest else first
        span = first.span and last.span and (first.span[0], last.span[1])
        parts.append(FilePart(first.file, first.index) if span == (0, None) else replace(first, span=span))
    return tuple(parts)
