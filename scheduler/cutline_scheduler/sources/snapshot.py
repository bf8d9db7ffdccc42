"""One version of a table: its schema, and its files with their partition values, statistics and deletes."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from cutline_common.plan.records import Column
from cutline_common.plan.scans import File, ScanSpec, Split
from cutline_common.readers.abridging import Outline
from cutline_common.sql.expressions import Expr
from cutline_scheduler.sources.splits import Sharing

UNKNOWN_WIDTH = 24  # The decoded bytes of a value of no fixed size, where nothing says more.

# Pairs of a least and a greatest value, as text, that between them hold all of a column's values in a file but NULL.
Bounds = Sequence[tuple[str, str]]
ColumnFilters = Sequence[tuple[Column, Sequence[Expr]]]  # Stored columns, each with the conditions on it alone.


@dataclass(frozen=True, slots=True)
class DataFile:
    file: File
    # By column, as text that casts to the column's type, or None for NULL. A value that is left out is not known.
    partition: Mapping[str, str | None] = field(default_factory=dict)
    rows: int | None = None  # With the deleted ones, if that is known without opening the file.
    deleted_rows: Sequence[int] = ()  # Positions in the file, in order.


class FileFormat(Protocol):
    """What a format knows of a snapshot's files."""

    reader: ScanSpec  # How a task reads them, with no column wanted yet.
    virtual: Mapping[str, str]  # The types of the columns that it adds when a query names them.

    @property
    def rows(self) -> int: ...

    @property
    def serial_reason(self) -> str | None: ...

    def width(self, column: Column) -> float:
        """A value's decoded bytes, on average."""

    def work(self, row_bytes: float) -> int: ...

    def splits(
        self, indexes: Sequence[int], row_bytes: float, sharing: Sharing, filters: ColumnFilters
    ) -> tuple[Split, ...]:
        """Share out the files at these places of the snapshot, less any parts that the filters rule out."""


@dataclass(frozen=True)
class TableSnapshot(ABC):
    columns: tuple[Column, ...]
    files: Sequence[DataFile]
    format: FileFormat
    partition_columns: frozenset[str] = frozenset()  # Those with one value in each file.
    generated: Mapping[str, str] = field(default_factory=dict)  # Columns that show a virtual one, with its name.
    outline: Outline | None = None  # If DuckDB bound it against a few of its files.
    unlisted: Mapping[str, DataFile] = field(default_factory=dict)  # Partitions whose files are not among `files`.
    label: str | None = None  # What EXPLAIN calls it, if not by its first path.
    knows_bounds: bool = False  # Without opening a file.
    ranges: dict[Hashable, Any] = field(default_factory=dict, compare=False)  # Those that joins have asked for.

    @abstractmethod
    def bounds(self, column: Column, indexes: Sequence[int]) -> Sequence[Bounds | None]:
        """The statistics of these files, or None where there are none. Asked only when a filter can use them."""

    def check_select_all(self, splits: tuple[Split, ...]) -> tuple[Split, ...]:
        """Refuse to read every column of these files if the schema might leave some out, or have the tasks do so."""
        return splits
