"""What passes between the planner and a running job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from cutline_common.plan.reports import OperatorProfile
from cutline_common.plan.scans import Split
from cutline_common.plan.stages import Stage

FOR_THE_PLANNER = "planner"  # The purpose of a plain output that no stage reads.
SAMPLE = "sample"  # Of one that tells the planner how many groups there are.


@dataclass(frozen=True)
class Capacity:
    """The cluster, as far as sizing cares."""

    slots: int
    slot_memory: int  # Of the smallest slot, in bytes.


@dataclass(frozen=True)
class PlannedStage:
    stage: Stage
    splits: Mapping[str, tuple[Split, ...]] = field(default_factory=dict)  # By input name: a task for each.
    splittable: frozenset[str] = frozenset()  # Hash inputs whose hot buckets may be shared among tasks.
    serial_reason: str | None = None
    # Whether a second attempt, given the same input, gives the same rows in the same order.
    repeatable: bool = True
    scan_rows: int = 0  # An estimate of the rows that a serial stage reads from files, to warn of a large one.
    tasks: int = 0  # How many suit it, where that is not the usual number. `partitions` overrules it.
    # Its readers want no more than its first rows, so many. It ends once its first tasks have made them.
    enough_rows: int | None = None
    # The stage whose rows it copies, which gets no later reader. Those files can go while planning goes on.
    supersedes: int | None = None
    title: str = ""  # What it does, in a few words.
    outline: Callable[[], str] = str  # Its lines of EXPLAIN, which are made only for a report.
    describe_column: Callable[[str], str] = str  # As the user knows it, for an error.
    destination: Callable[[], str] = str  # Where its rows go.
    name_operator: Callable[[OperatorProfile], str] = lambda operator: operator.type  # In the user's words.
    joins: bool = False

    @property
    def scan_tasks(self) -> int:
        """The scans of one branch share their tasks."""
        by_branch = {each.branch: len(self.splits[each.name]) for each in self.stage.inputs if each.name in self.splits}
        return sum(by_branch.values())


@dataclass(frozen=True)
class KeySample:
    """Keys at even steps through the order of a range exchange."""

    keys: list[pa.Array]
    ranges: int  # How many it will be cut into.


@dataclass(frozen=True)
class StageStats:
    """The real size of a stage's output."""

    rows: int
    bytes_out: int
    hot: bool = False  # One hash fills more than a share.
    merge_tasks: int = 0  # If its runs are too many, how many to merge them into.
    sample: Callable[[], KeySample] | None = field(default=None, compare=False)  # Of a range exchange that has rows.
    must_move: bool = False  # It was to be read in place, but its blocks overlap or are too large.
    inline: tuple[bytes, ...] | None = None  # The rows as IPC streams, if they are few and the planner reads them.


@dataclass(frozen=True)
class Step:
    stages: tuple[PlannedStage, ...]  # New ones, each after those that it reads.
    awaits: frozenset[int]  # Plan on when any of these has ended. If none, the last stage is the result.


class Plan(Protocol):
    """A query that is cut into stages as the sizes of earlier stages become known."""

    schema: pa.Schema  # The result's. Its stage has the same types under the planner's names.

    def advance(self, measures: Mapping[int, StageStats], capacity: Capacity) -> Step:
        """Plan as far as these measures allow. This calls DuckDB, so keep it off the event loop."""
