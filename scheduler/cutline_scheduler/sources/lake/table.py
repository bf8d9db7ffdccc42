"""What a table format implements. Its library reads and writes the log; executors read and write the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from cutline_common.errors import QueryError
from cutline_common.plan.scans import StoredField
from cutline_scheduler.sources.lake.definition import Definition


@dataclass(frozen=True)
class FileLayout:
    """What the data files of a definition look like."""

    fields: tuple[StoredField, ...]  # One for each column.
    left_out: frozenset[str] = frozenset()  # Partition columns whose values are only in the log.
    data_folder: str = ""  # Where new files go.


@dataclass(frozen=True)
class LakeFile:
    path: str  # Absolute: a local path or an s3:// URL.
    size: int
    rows: int | None  # With the deleted ones.
    partition: Mapping[str, str | None] = field(default_factory=dict)  # Identity partitions, by column, as text.
    deleted_rows: Sequence[int] = ()  # Positions, in order.

    @property
    def live_rows(self) -> int | None:
        return None if self.rows is None else self.rows - len(self.deleted_rows)


def blob_text(data: bytes) -> str:
    """As DuckDB casts it back, for a partition's value or a bound."""
    return "".join(f"\\x{byte:02X}" for byte in data)


class Version(Protocol):
    """One snapshot of a table. It never changes, and may be shared between threads."""

    location: str
    identity: str  # Its table's.
    number: int  # Delta's version, or Iceberg's snapshot id.
    definition: Definition
    layout: FileLayout

    @property
    def files(self) -> Sequence[LakeFile]:
        """Read on first use, since an append needs none."""

    def bounds(self, column: str) -> Sequence[tuple[str, str] | None]:
        """For each file, text that casts to a least and a greatest value of the column. None where it is not known."""


@dataclass(frozen=True)
class ColumnStatistics:
    nulls: int
    least: object = None  # Python values of the stored type, which bound the column's. None if not known.
    greatest: object = None


@dataclass(frozen=True)
class WrittenFile:
    path: str
    size: int
    rows: int
    partition: tuple[object, ...] = ()  # A transformed value for each of the definition's `partitioned_by`.
    statistics: Mapping[str, ColumnStatistics] = field(default_factory=dict)  # By column.


@dataclass(frozen=True)
class TableChange:
    id: str  # A table takes a change of one id at most once.
    added: Sequence[WrittenFile] = ()
    removed: Sequence[str] = ()  # Paths of the base version's files.
    definition: Definition | None = None  # If it is new. Then every old file is removed, or fits it as it is.
    blind: bool = False  # It did not depend on the table's rows, so other changes of rows may come before it.
    rearranges: bool = False  # It changes no row, so appends may come before it.


class CommitConflict(QueryError):
    """Since the base version, another writer changed what this change depends on. Nothing was committed."""


class LakeTable(Protocol):
    location: str
    identity: str  # Tells it from other tables. Two of an Iceberg catalog may have one location, as after a rename.

    def version(self, at: int | datetime | None = None) -> Version | None:
        """The latest, or an earlier one. None if there is no table. Refuses by name what it cannot read rightly."""

    def layout(self, definition: Definition, base: Version | None) -> FileLayout:
        """For a write. Refuses by name a table or a definition that it cannot write rightly."""

    def commit(self, base: Version | None, change: TableChange) -> Version:
        """Atomic and durable. With no base it creates the table."""

    def has_committed(self, change_id: str) -> bool: ...

    def drop(self) -> None: ...
