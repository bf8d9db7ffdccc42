"""What a task tells the scheduler."""

from collections.abc import Mapping

from msgspec import field

from cutline_common.plan.ordering import Ordering
from cutline_common.plan.records import Record

# A plain output this small travels in its report: as part of a result, or to the next stage if there are so few tasks.
INLINE_BYTES = 64 << 10
INLINE_TASKS = 16
MOST_OPERATORS = 200  # In a profile.
# So many of an exchange's hot keys are named, if it has so many rows.
HOT_KEYS = 3
HOT_KEY_ROWS = 1000


class Run(Record, frozen=True, array_like=True):
    """A sorted or scattered run. If it is sorted and not all NULL, it has its first and last key rows, shortened."""

    rows: int
    nulls: int
    least: bytes | None
    greatest: bytes | None
    # Of a block that is read in place, whose key rows are whole, NULL or not, and are left out if they are long.
    size: int = 0
    in_order: bool = False


class Written(Record, frozen=True, array_like=True):
    """A task's output."""

    rows: int
    bytes_out: int
    runs: tuple[Run, ...] = ()
    sketch: bytes = b""  # Of the keys of a range output, or of the hashes of a hash output.
    ordering: Ordering = ()
    inline: bytes | None = None  # A small plain or hash output, as an IPC stream, which saves its reader a fetch.
    common_keys: Mapping[int, bytes] = field(default_factory=dict)  # The key row of each of its commonest hashes.


class OperatorProfile(Record, frozen=True, array_like=True):
    """One of DuckDB's operators in one task."""

    depth: int
    type: str
    detail: str  # Its conditions or expressions.
    inputs: tuple[str, ...]  # Of a scan: the stage's input that it read, or each that it may have been.
    rows: int
    seconds: float
    projection_seconds: float = 0.0  # Of the projections just above it, which are not listed.


class TaskProgress(Record, frozen=True):
    """How far a running task has got."""

    rows_in: int
    rows_out: int
    share: float | None  # Of its work, from 0 to 1, if DuckDB can tell.


class TaskReport(Record, frozen=True, array_like=True):
    written: Written
    rows_in: int
    rows_borrowed: int
    bytes_in: int
    bytes_spilled: int
    seconds: float
    phases: Mapping[str, float] = field(default_factory=dict)
    rejects: bytes = b""  # Rows that `store_rejects` set aside, as an IPC stream.
    operators: tuple[OperatorProfile, ...] = ()  # If it was profiled.
