"""What a task needs to read its share of a table's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from cutline_common.plan.records import Column, Record
from cutline_common.sql.quoting import fold

DECODED_ROWS = 100_000  # With fewer from each file, Arrow's reader saves less than it takes to read the footer again.


class Format(StrEnum):
    PARQUET = "parquet"
    CSV = "csv"
    JSON = "json"


class File(Record, frozen=True, array_like=True):
    """A file and its version."""

    path: str  # As the query named it, which is what `filename` shows.
    size: int
    modified: int  # In nanoseconds.
    etag: str = ""
    # Local files only. It tells a rewrite that kept the size and the time, but two nodes may disagree on it.
    inode_changed: int = 0

    def is_same(self, other: "File") -> bool:
        return (self.size, self.modified, self.etag) == (other.size, other.modified, other.etag)


class Deleted(Record, frozen=True, array_like=True):
    """Rows of a Parquet file that no longer count."""

    first: int
    last: int
    bits: bytes  # One for each row from the first to the last, compressed by zlib.


@dataclass(frozen=True)
class StoredField:
    """How a column of a lake table, or a part of a nested one, is found in data files."""

    name: str  # As SQL knows it.
    type: str  # What DuckDB reads it as, before a cast to the declared type.
    physical_name: str  # What new files call it.
    field_id: int | None = None  # It decides where a file has ids.
    other_names: tuple[str, ...] = ()  # What files without ids may call it.
    initial_default: str | None = None  # As text: its value in files that lack it.
    children: tuple["StoredField", ...] = ()  # A struct's fields, a list's element, or a map's key and value.

    def place_in(self, columns: Sequence[tuple[str, int | None]]) -> int | None:
        """Which of a file's columns it is, given their names and ids."""
        ids = [id for _, id in columns]
        if self.field_id is not None and any(id is not None for id in ids):
            return ids.index(self.field_id) if self.field_id in ids else None
        names = [fold(name) for name, _ in columns]
        spellings = map(fold, self.other_names or (self.physical_name,))
        return next((names.index(name) for name in spellings if name in names), None)


class FilePart(Record, frozen=True, array_like=True):
    """A whole file, or a span of it: rows of Parquet, bytes of text."""

    file: File
    index: int  # The file's place in the table, which is what `file_index` shows.
    span: tuple[int, int | None] | None = None  # Without a stop it runs to the file's end.
    options: tuple[str, ...] = ()  # In place of the scan's, for a span of CSV, which cannot be sniffed alone.
    columns: tuple[Column, ...] = ()  # What the sniffer found, to go with those options.
    # A span of JSON is read after this many of the file's first bytes, so that DuckDB samples what it would have.
    sample: int = 0
    partition: tuple[str | None, ...] = ()  # The values of the scan's `partition_columns`, as text.
    deleted_rows: Deleted | None = None
    constants: dict[str, str | None] | None = (
        None  # The partition values of `stored_fields`, should the file lack them.
    )


class Rejects(Record, frozen=True):
    """Where the connection wants the rows that `store_rejects` sets aside."""

    errors_table: str
    scans_table: str


class ScanSpec(Record, frozen=True):
    """A table's format, schema and options, resolved once per query, and the columns to read."""

    format: Format
    function: str
    options: tuple[str, ...]  # As SQL.
    names: tuple[str, ...]  # Of all the reader's columns.
    # Each with its position in `names` and then `partition_columns`, or its virtual name.
    wanted: tuple[tuple[Column, int | str], ...] = ()
    partition_columns: tuple[Column, ...] = ()  # Those that neither the files nor their paths hold. Of Parquet only.
    stored_fields: tuple[StoredField, ...] = ()  # For a lake table, one for each of `names`.
    hive_keys: frozenset[str] = frozenset()  # Any file may also hold a column of such a name, which the key hides.
    rejects: Rejects | None = None
    files_must_fit: bool = False  # DuckDB would refuse a CSV file that looks wider than the table's types.
    repeats: bool = False  # Some file is listed twice.
    fields: tuple[Column, ...] = ()  # The columns that were guessed from the keys of JSON objects.
    keys_must_fit: bool = False  # A key that is none of them is an error, which DuckDB would not raise.
    stated: str = "{}"  # The user's options for a text reader, as JSON.
    guessed: tuple[Column, ...] = ()  # Columns whose type might change a value that was not sampled.
    mended_for: str | None = None  # The stated options, if the files are read through mended copies.


class KeyRange(Record, frozen=True):
    """Values of a wanted column, as text: from `start`, and less than `stop`. None is no limit."""

    column: Column
    start: str | None
    stop: str | None


class Split(Record, frozen=True):
    """The files, or the parts of files, that one task reads."""

    parts: tuple[FilePart, ...] = ()
    rows: int = 0  # Of the Parquet files whose footers were read. The task counts the others.
    # The table's first files, from which DuckDB takes its schema. A task binds them too, and reads no row of them.
    schema_files: tuple[File, ...] = ()
    unopened: tuple[int, ...] = ()  # The places in `parts` of Parquet files whose footers are left to the task.
    # The folder, if the task is to refuse those of them that have other columns than these, in lower case.
    all_columns: tuple[str, frozenset[str]] | None = None
    file_rows: int = 0  # Of its Parquet files, with the rows outside its spans, if all their footers were read.
    keys: KeyRange | None = None  # The rows that are its own, where its parts are shared with its neighbours.


class Naming(StrEnum):
    """What a statement knows a lake table by."""

    KEY = "key"  # The catalog's.
    NAME = "name"  # Its parts, as JSON.
    DELTA = "delta"  # A path.
    ICEBERG = "iceberg"
    FILES = "files"  # The path of a Delta table, which is asked for its live files and not for a query.
    PINNED = "pinned"  # A token, which stands for a version that the statement's handler chose.


class LakeCall(Record, frozen=True):
    naming: Naming
    name: str
    at: str  # Empty for the latest version.
    options: str = ""  # Those of `iceberg_scan` that say how to open it, as JSON.


class WholeTable(Record, frozen=True):
    """A lake table in a query that runs whole."""

    call: LakeCall
    text: str  # Its columns, made of the scan's. With no scan, the answer as it is.
    scan: ScanSpec | None = None
    split: Split = Split()
