"""What a task needs to compute windows over one range."""

from cutline_common.records import Record


class Windows(Record, frozen=True):
    """Window functions that share their keys."""


class WindowSummary(Record, frozen=True):
    """What other ranges need to know of this one."""
