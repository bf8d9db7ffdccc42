"""What a task needs to write its share of a table."""

from cutline_common.records import Record


class Write(Record, frozen=True):
    """Where and how rows are written."""
