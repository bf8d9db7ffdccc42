"""The data files of a lake table: how tasks are to write them, and what the log is told about them."""

import hashlib
import json
import os
import secrets
import struct
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote
from uuid import UUID

from cutline_common.errors import QueryError
from cutline_common.plan.scans import Format
from cutline_common.plan.writes import NULL_FOLDER
from cutline_common.readers.sandbox import open_sandboxed
from cutline_common.sql.quoting import fold, identifier, literal
from cutline_common.sql.types import SqlType
from cutline_common.storage.schemes import filesystem_of
from cutline_common.storage.scope import Storage
from cutline_scheduler.commit.layout import WriteLayout
from cutline_scheduler.sources.iceberg import partition_value
from cutline_scheduler.sources.lake.definition import Definition, TransformedColumn
from cutline_scheduler.sources.lake.table import (
    ColumnStatistics,
    FileLayout,
    LakeFile,
    StoredField,
    Version,
    WrittenFile,
)
from cutline_scheduler.sources.provider import StagedFile

# A folder with no Parquet file is an error to most readers, so an empty table has this one. Its log does not list it.
EMPTY_FILE = "empty.parquet"
_LONGEST_NAME = 255  # Of a folder on disk.

_PARSERS: dict[str, Callable[[str], object]] = {
    "BOOLEAN": lambda text: text in ("1", "true"),
    "FLOAT": lambda text: struct.unpack("f", struct.pack("f", float(text)))[0],
    "DOUBLE": float,
    "DECIMAL": Decimal,
    "VARCHAR": str,
    "DATE": date.fromisoformat,
    "TIMESTAMP": datetime.fromisoformat,
    "TIMESTAMP WITH TIME ZONE": datetime.fromisoformat,
}
_PARTITION_PARSERS: dict[str, Callable[[str], object]] = {
    **_PARSERS,
    "TIME": time.fromisoformat,
    "UUID": UUID,
    "BLOB": lambda text: text.encode().decode("unicode_escape").encode("latin-1"),
}


@dataclass(frozen=True, kw_only=True)
class TableLayout(WriteLayout):
    """The query has the table's columns, and then a value for each level of its partitions."""

    fields: tuple[StoredField, ...]
    left_out: frozenset[str]

    @property
    def written(self) -> list[int]:
        return [at for at, field in enumerate(self.fields) if field.name not in self.left_out]

    def stored_at(self, position: int, type_: str) -> str:
        return self.fields[position].type

    def renamed(self, position: int, value: str) -> str:
        return _with_physical_names(value, self.fields[position])


class TableFiles:
    def __init__(self, location: str, definition: Definition, layout: FileLayout) -> None:
        self.definition = definition
        self.layout = layout
        self.folder = (layout.data_folder or location).rstrip("/")
        self._positions = {fold(column.name): at for at, column in enumerate(definition.columns)}

    def write_layout(self, file_bytes: int | None) -> TableLayout:
        fields, left_out = self.layout.fields, self.layout.left_out
        keys = tuple(map(_folder_key, self.definition.partitioned_by))
        stored = [field for field in fields if field.name not in left_out]
        if not stored:
            raise QueryError("A table cannot be partitioned by all of its columns.")
        # DuckDB would shred a VARIANT by itself, which other readers cannot read.
        whole = [f"{literal(field.physical_name)}: 'NULL'" for field in stored if field.type == "VARIANT"]
        listed = {"FIELD_IDS": _field_ids([(field.physical_name, field) for field in stored]), "SHREDDING": whole}
        return TableLayout(
            Format.PARQUET,
            ".parquet",
            (*(field.physical_name for field in fields), *keys),
            {name: f"{{{', '.join(entries)}}}" for name, entries in listed.items() if entries},
            partition_by=tuple(range(len(fields), len(fields) + len(keys))),
            file_bytes=file_bytes,
            statistics=True,
            fields=fields,
            left_out=left_out,
        )

    def query(self, rows: str) -> str:
        """The rows with their partition values, in the table's order if it has one."""
        if not (self.definition.partitioned_by or self.definition.sorted_by):
            return rows
        columns = [f"c{at}" for at in range(len(self.layout.fields))]
        values = [self._transformed(level) for level in self.definition.partitioned_by]
        keys = ", ".join(
            f"{self._transformed(key)} {'DESC' if key.descending else 'ASC'} "
            f"NULLS {'FIRST' if key.nulls_first else 'LAST'}"
            for key in self.definition.sorted_by
        )
        select = f"SELECT {', '.join([*columns, *values])} FROM ({rows}\n) AS written({', '.join(columns)})"
        return f"{select} ORDER BY {keys}" if keys else select

    def described(self, staged: StagedFile, path: str, types: Sequence[SqlType]) -> WrittenFile:
        """`types` are those of the query."""
        texts = [folder.partition("=")[2] for folder in staged["partition"].split("/")[:-1]]
        partition = tuple(map(_partition, texts, types[len(self.layout.fields) :], self.definition.partitioned_by))
        reported = json.loads(staged["statistics"])
        statistics = {
            field.name: _statistics(found, SqlType.parse(field.type))
            for field in self.layout.fields
            if "null_count" in (found := reported.get(identifier(field.physical_name), {})) and not field.children
        }
        return WrittenFile(path, staged["size"], staged["rows"], partition, statistics)

    def _transformed(self, column: TransformedColumn) -> str:
        at = self._positions[fold(column.column)]
        stored = self.layout.fields[at].type
        if column.transform == "identity" and column not in self.definition.partitioned_by:
            return f"c{at}"  # A sort key, in the order of its declared type.
        return partition_value(column.transform, f"CAST(c{at} AS {stored})", stored)


def partition_of(file: LakeFile, version: Version) -> list[object]:
    """Its identity partitions, as a `WrittenFile` has them."""
    types = {fold(field.name): SqlType.parse(field.type) for field in version.layout.fields}
    values: list[object] = []
    for level in version.definition.partitioned_by:
        text, type_ = file.partition[level.column], types[fold(level.column)]
        value = None if text is None else _partition_value(text, type_, level)
        if isinstance(value, datetime) and type_.kind == "TIMESTAMP WITH TIME ZONE" and not value.tzinfo:
            value = value.replace(tzinfo=UTC)
        values.append(value)
    return values


def mark_emptiness(version: Version, *, has_rows: bool) -> None:
    """`has_rows` spares a look at the version's files."""
    if version.definition.keeps_history:
        return
    if has_rows or version.files:
        unmark_empty(version.location)
        return
    columns = ", ".join(f"CAST(NULL AS {field.type}) AS {identifier(field.name)}" for field in version.layout.fields)
    with (
        tempfile.TemporaryDirectory() as folder,
        open_sandboxed(Storage((folder,)), {"threads": 1, "temp_directory": ""}) as connection,
    ):
        path = Path(folder, EMPTY_FILE)
        connection.execute(f"COPY (SELECT {columns} LIMIT 0) TO {literal(str(path))} (USE_TMP_FILE false)")
        filesystem_of(version.location).write(f"{version.location}/{EMPTY_FILE}", path.read_bytes())


def unmark_empty(location: str) -> None:
    filesystem = filesystem_of(location)
    if filesystem.remote or os.path.exists(f"{location}/{EMPTY_FILE}"):
        filesystem.remove(location, [EMPTY_FILE])


def file_names(staged: Sequence[StagedFile]) -> list[str]:
    """They sort by write, and then by key."""
    write = f"{int(datetime.now().timestamp() * 1e6)}-{secrets.token_hex(4)}"
    width = max(5, len(str(len(staged))))
    folders = ("/".join(map(_shortened, file["partition"].split("/"))) for file in staged)
    return [f"{folder}part-{write}-{at:0{width}}.parquet" for at, folder in enumerate(folders)]


def _shortened(folder: str) -> str:
    """The log holds the whole value."""
    if len(folder) <= _LONGEST_NAME:
        return folder
    key = folder.partition("=")[0][: _LONGEST_NAME // 2]
    return f"{key}=sha256-{hashlib.sha256(folder.encode()).hexdigest()[:16]}"


def _folder_key(level: TransformedColumn) -> str:
    key = level.column if level.transform == "identity" else f"{level.column}_{level.transform.partition('[')[0]}"
    return key.lstrip(".") or "key"  # Readers skip a folder whose name starts with a dot.


def _parsed(text: str, type_: SqlType, parsers: Mapping[str, Callable[[str], object]]) -> object:
    """None if Python has no such value."""
    with suppress(ValueError, KeyError):
        return int(text) if type_.is_integer else parsers[type_.kind](text)
    return None


def _partition(spelled: str, type_: SqlType, level: TransformedColumn) -> object:
    return None if spelled == NULL_FOLDER else _partition_value(unquote(spelled), type_, level)


def _partition_value(text: str, type_: SqlType, level: TransformedColumn) -> object:
    if (value := _parsed(text, type_, _PARTITION_PARSERS)) is None:
        raise QueryError(f"Cannot partition by {level.column}: a table's log cannot hold the {type_} {text}")
    return value


def _statistics(reported: Mapping[str, str], type_: SqlType) -> ColumnStatistics:
    nulls = int(reported["null_count"])
    if reported.get("has_nan") != "true" and "min" in reported and "max" in reported:
        least, greatest = (_parsed(reported[end], type_, _PARSERS) for end in ("min", "max"))
        if least is not None and greatest is not None:
            return ColumnStatistics(nulls, least, greatest)
    return ColumnStatistics(nulls)


def _field_ids(named: Sequence[tuple[str, StoredField]]) -> list[str]:
    """The entries of DuckDB's FIELD_IDS."""
    entries = []
    for name, field in named:
        fixed = {"LIST": ["element"], "MAP": ["key", "value"]}.get(SqlType.parse(field.type).kind)
        names = fixed or [child.physical_name for child in field.children]
        own = [] if field.field_id is None else [f"'__duckdb_field_id': {field.field_id}"]
        if inner := own + _field_ids(list(zip(names, field.children, strict=False))):
            entries.append(f"{literal(name)}: {{{', '.join(inner)}}}")
    return entries


def _with_physical_names(value: str, field: StoredField, depth: int = 0) -> str:
    kind, item = SqlType.parse(field.type).kind, f"item{depth}"
    children = field.children
    if kind == "STRUCT":
        given = [f"struct_extract_at({value}, {at})" for at in range(1, len(children) + 1)]
    else:
        given = [item] * len(children)
    parts = [_with_physical_names(part, child, depth + 1) for part, child in zip(given, children, strict=True)]
    if parts == given and (kind != "STRUCT" or all(child.name == child.physical_name for child in children)):
        return value
    if kind == "LIST":
        return f"list_transform({value}, lambda {item}: {parts[0]})"
    if kind == "MAP":
        keys, values = f"map_keys({value})", f"map_values({value})"
        lists = (
            f"list_transform({each}, lambda {item}: {part})" for each, part in zip((keys, values), parts, strict=True)
        )
        return f"map({', '.join(lists)})"
    members = ", ".join(f"{literal(child.physical_name)}: {part}" for child, part in zip(children, parts, strict=True))
    return f"CASE WHEN {value} IS NOT NULL THEN {{{members}}} END"
