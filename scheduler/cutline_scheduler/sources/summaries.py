"""A Parquet table's counts and extremes, from its log or its footers, where those prove them."""

from collections.abc import Mapping
from functools import cached_property

import pyarrow as pa

from cutline_common.readers.abridging import MANY_FILES
from cutline_common.sql.types import SqlType
from cutline_scheduler.sources.formats.footers import ColumnChunk, Footer, read_footers
from cutline_scheduler.sources.formats.parquet import ParquetFormat
from cutline_scheduler.sources.pruning import TEXT_ROWS, over_texts
from cutline_scheduler.sources.table import Table

# `count`, `min` or `max`, and the position of its column. `count(*)` has none.
Question = tuple[str, int | None]


def summarise(table: Table, questions: Mapping[str, Question]) -> pa.Table | None:
    """One row, with each answer under its name. None if any of them needs the rows."""
    if not isinstance(table.snapshot.format, ParquetFormat) or table.among is not None:
        return None
    metadata, items, cells = _Metadata(table, table.snapshot.format), [], list[tuple[str, str | None]]()
    for name, (function, at) in questions.items():
        if (stated := metadata.rows() if at is None else metadata.of_column(function, at)) is None:
            return None
        cells += ((name, text) for text in stated)
        own = f"CASE WHEN cells[1] = '{name}' THEN cells[2] END"
        if at is None or function == "count":
            items.append(f"coalesce(sum({own}::BIGINT), 0)::BIGINT AS {name}")
        else:
            items.append(f"{function}(CAST({own} AS {table.columns[at].type})) AS {name}")
    return over_texts(f"SELECT {', '.join(items)} FROM ({TEXT_ROWS})", cells, table.timezone, table.storage)


class _Metadata:
    """It answers with the texts of the values to add up or to choose among."""

    def __init__(self, table: Table, format: ParquetFormat) -> None:
        self._table, self._format = table, format
        self._files = table.snapshot.files

    def rows(self) -> list[str | None] | None:
        counts = [each.rows for each in self._files if each.rows is not None]
        if len(counts) < len(self._files):
            if self._footers is None:
                return None
            counts = [footer.rows for footer in self._footers]
        return [str(sum(counts) - sum(len(each.deleted_rows) for each in self._files))]

    def of_column(self, function: str, at: int) -> list[str | None] | None:
        type_ = SqlType.parse(self._table.columns[at].type)
        # A float's statistics leave out NaN, and a string's may be cut short.
        exact = (type_.is_integer and type_.survives_arrow) or type_.is_timestamp or type_.kind in ("DATE", "DECIMAL")
        if type_.is_nested or not (exact or function == "count") or (chunks := self._chunks(at)) is None:
            return None
        if function == "count":
            counts = [chunk.rows - chunk.nulls for chunk in chunks if chunk.nulls is not None]
            return [str(sum(counts))] if len(counts) == len(chunks) else None
        filled = [chunk for chunk in chunks if chunk.nulls != chunk.rows]
        ends = [chunk.least if function == "min" else chunk.greatest for chunk in filled]
        return None if None in ends or any(chunk.loose for chunk in filled) else ends

    def _chunks(self, at: int) -> list[ColumnChunk] | None:
        snapshot, column = self._table.snapshot, self._table.columns[at]
        stored = column.name not in snapshot.partition_columns and column.name not in snapshot.generated
        if not stored or any(len(each.deleted_rows) for each in self._files) or self._footers is None:
            return None
        chunks = []
        for footer in self._footers:
            name = self._format.name_in(footer, column.name)
            if not name or (name, column.type) not in footer.schema or len(footer.chunks[name]) != len(footer.groups):
                return None
            chunks += [chunk for chunk in footer.chunks[name] if chunk.rows]
        return chunks

    @cached_property
    def _footers(self) -> list[Footer] | None:
        """Tasks open many files sooner than the scheduler does."""
        if len(self._files) > MANY_FILES:
            return None
        parts = self._table.whole({}, ()).parts
        footers = read_footers([part.file for part in parts], self._table.storage)
        return footers if self._format.reader.stored_fields or all(map(self._format.may_skip, footers)) else None
