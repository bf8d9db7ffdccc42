"""What a task needs to read its share of a table's files."""

from cutline_common.records import Record


class Scan(Record, frozen=True):
    """A table's format, schema and options, settled once per query, and the columns to read."""


class Split(Record, frozen=True):
    """The files, or the parts of files, that one task reads."""
