"""What a finished task tells the scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cutline_common.ordering import Ordering


@dataclass(frozen=True)
class Run:
    """One sorted run. Its extremes are key rows, first and last in the sort order; a run of only NULLs has none."""

    rows: int
    nulls: int
    least: bytes | None
    greatest: bytes | None


@dataclass(frozen=True)
class Written:
    """A task's output."""

    rows: int
    bytes_out: int
    runs: tuple[Run, ...] = ()
    sketch: bytes = b""  # Of the keys of a range output, or of the hashes of a hash output.
    ordering: Ordering = ()
    inline: bytes | None = None  # A small plain output, as an IPC stream, which saves its reader a fetch.


@dataclass(frozen=True)
class TaskReport:
    written: Written
    rows_in: int
    rows_borrowed: int
    bytes_in: int
    bytes_spilled: int
    seconds: float
    phases: Mapping[str, float] = field(default_factory=dict)
    rejects: bytes = b""  # Rows that `store_rejects` set aside, as an IPC stream.
