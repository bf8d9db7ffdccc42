"""Parquet footers, as DuckDB reads them, kept for as long as a file's version stays the same."""

import threading
from bisect import bisect_right
from collections.abc import Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import NamedTuple

import duckdb
import msgspec
from cachetools import LRUCache

from cutline_common.errors import QueryError
from cutline_common.plan.records import Column
from cutline_common.plan.scans import File
from cutline_common.readers.parquet_schema import top_level
from cutline_common.readers.sandbox import recover_error, side_cursor
from cutline_common.storage.filesystem import FileSystem
from cutline_common.storage.paths import escape
from cutline_common.storage.s3.client import REQUESTS_AT_ONCE
from cutline_common.storage.schemes import filesystem_of
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources.snapshot import Bounds

_CACHED_CHUNKS = 1_000_000  # About 250 MB.
_FILES_AT_ONCE = 32
_QUERY = """
SELECT parquet_file_metadata[1].file_name,
       to_json([[field.name, field.duckdb_type, field.field_id::VARCHAR] FOR field IN parquet_schema]),
       to_json([coalesce(field.num_children, 0) FOR field IN parquet_schema]),
       to_json([{'leaf': chunk.column_id, 'group': chunk.row_group_id, 'rows': chunk.row_group_num_rows,
                 'stored': chunk.total_compressed_size, 'decoded': chunk.total_uncompressed_size,
                 'nulls': chunk.stats_null_count, 'least': chunk.stats_min_value, 'greatest': chunk.stats_max_value,
                 'loose': chunk.type = 'INT96' OR coalesce(NOT (chunk.min_is_exact AND chunk.max_is_exact), false)}
                FOR chunk IN coalesce(parquet_metadata, [])])
FROM parquet_full_metadata(?)
"""


class ColumnChunk(msgspec.Struct, frozen=True, gc=False):
    """One leaf column of one row group."""

    leaf: int
    group: int
    rows: int
    stored: int
    decoded: int
    nulls: int | None
    least: str | None
    greatest: str | None
    loose: bool  # Its writer says that those two need not be values, or its type has no agreed order.

    @property
    def bounds(self) -> Bounds | None:
        if self.nulls == self.rows:
            return []
        # DuckDB escapes a bound that was cut short inside a character.
        if self.least is None or self.greatest is None or "\\x" in self.least + self.greatest:
            return None
        return [(self.least, self.greatest)]


class RowGroup(NamedTuple):
    rows: int
    stored: int


@dataclass(frozen=True)
class Footer:
    schema: tuple[tuple[str, str], ...]  # Each column's name and DuckDB type.
    groups: tuple[RowGroup, ...]
    chunks: dict[str, list[ColumnChunk]]  # By the name of the column that they are part of.
    ids: tuple[int | None, ...]  # The field id of each column.

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    def bounds(self, column: Column) -> Bounds | None:
        """Those of each row group, or None if they are not known."""
        if (column.name, column.type) not in self.schema:
            return None
        stated = [chunk.bounds for chunk in self.chunks[column.name]]
        return None if None in stated else [pair for each in stated for pair in each or ()]


_cache: LRUCache[tuple[Storage, File], Footer] = LRUCache(
    _CACHED_CHUNKS, getsizeof=lambda footer: min(_CACHED_CHUNKS, 10 + sum(map(len, footer.chunks.values())))
)
_lock = threading.Lock()


def read_footers(files: Sequence[File], storage: Storage) -> list[Footer]:
    with _lock:
        found = {file: _cache[storage, file] for file in files if (storage, file) in _cache}
    if missing := [file for file in dict.fromkeys(files) if file not in found]:
        filesystem = filesystem_of(missing[0].path)
        if filesystem.remote:
            step = min(_FILES_AT_ONCE, -(-len(missing) // REQUESTS_AT_ONCE))
            batches = [missing[start : start + step] for start in range(0, len(missing), step)]
            for batch in filesystem.for_each(
                lambda batch: Context().run(_read_pinned, batch, filesystem, storage), batches
            ):
                found.update(batch)
        else:
            found.update(_read(missing, storage))
        with _lock:
            _cache.update({(storage, file): found[file] for file in missing})
    return [found[file] for file in files]


def _read_pinned(files: Sequence[File], filesystem: FileSystem, storage: Storage) -> dict[File, Footer]:
    """A footer is kept under its object's version, so it must come from that version."""
    filesystem.pin(files)
    return _read(files, storage)


def _read(files: Sequence[File], storage: Storage) -> dict[File, Footer]:
    with side_cursor(storage) as cursor:
        cursor.execute("SET SESSION parquet_metadata_cache = false")
        try:
            rows = cursor.execute(_QUERY, [[escape(file.path) for file in files]]).fetchall()
        except duckdb.Error as error:
            raise recover_error(error) or QueryError(str(error).partition("\n\nLINE ")[0]) from None
    return {file: _footer(*row[1:]) for file, row in zip(files, rows, strict=True)}


def _footer(fields: str, children: str, chunks: str) -> Footer:
    nodes, counts = msgspec.json.decode(fields), msgspec.json.decode(children)
    # A chunk is placed by its position, since names may repeat, and a path may spell another column's name.
    columns: dict[int, list[ColumnChunk]] = {at: [] for at in top_level(range(len(nodes)), counts)}
    starts = list(columns)
    leaves = [at for at in range(1, len(nodes)) if not counts[at]]
    owners = [columns[starts[bisect_right(starts, at) - 1]] for at in leaves]
    schema = [(nodes[at][0], nodes[at][1]) for at in starts]
    by_column = {nodes[at][0]: columns[at] for at in reversed(starts)}
    groups: dict[int, RowGroup] = {}
    for chunk in msgspec.json.decode(chunks, type=list[ColumnChunk]):
        owners[chunk.leaf].append(chunk)
        groups[chunk.group] = RowGroup(chunk.rows, chunk.stored + groups.get(chunk.group, RowGroup(0, 0)).stored)
    ids = tuple(None if nodes[at][2] is None else int(nodes[at][2]) for at in starts)
    return Footer(tuple(schema), tuple(groups.values()), by_column, ids)
