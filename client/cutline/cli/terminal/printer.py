"""Prints a result as a table, CSV, JSON or Parquet, a page at a time. A DuckDB in this process spells the values."""

import csv
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import BinaryIO

import duckdb
import pyarrow as pa

from cutline.preview import PLAN_COLUMNS, footer
from cutline.typed import adopt_time_zone, declared_type, open_duckdb, typed
from cutline_common.errors import CutlineError
from cutline_common.sql.expressions import Literal
from cutline_common.sql.quoting import identifier
from cutline_common.sql.representable import PARQUET
from cutline_common.sql.types import SqlType

_TERMINAL_ROWS = 40
_BOX_ROWS = 5_000  # DuckDB draws no more than 10,000.
_PAGE_ROWS = 65_536
_CSV_PAGE_ROWS = 1 << 20
_THREAD_ROWS = 8192  # DuckDB gives each batch to one thread.
_PAGE_BYTES = 16 << 20
_UNLIMITED_WIDTH = 1 << 30
_STRING_OR_NON_FINITE = re.compile(rb'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)')


class Printer:
    def __init__(self, format: str | None, max_rows: int | None, sink: BinaryIO | None = None) -> None:
        self._sink = sink or sys.stdout.buffer
        self._terminal = self._sink.isatty()
        self.format = format
        self.max_rows = max_rows if max_rows is not None else _TERMINAL_ROWS if self._terminal else 0
        self._duckdb = open_duckdb()

    def print(self, rows: pa.RecordBatchReader, count: int) -> None:
        try:
            adopt_time_zone(self._duckdb, rows.schema)
            match self.format or ("table" if self._terminal else "csv"):
                case _ if rows.schema.names == PLAN_COLUMNS and self.format in (None, "table"):
                    self._line("\n".join(rows.read_all()[1].to_pylist()))
                case "table":
                    self._table(rows, count)
                case "csv":
                    self._csv(rows)
                case "json":
                    self._json(rows)
                case "parquet":
                    self._parquet(rows)
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # What DuckDB makes of a Ctrl-C that comes while it works.
                raise KeyboardInterrupt from None
            raise
        except duckdb.Error as error:
            raise CutlineError(f"Cannot write the result: {error}") from None
        self._sink.flush()

    def _table(self, rows: pa.RecordBatchReader, count: int) -> None:
        shown = min(count, self.max_rows or count)
        width = shutil.get_terminal_size().columns if self._terminal else _UNLIMITED_WIDTH
        for page in _pages(rows, _BOX_ROWS, shown) if shown else [_empty(rows.schema)]:
            with redirect_stdout(io.StringIO()) as drawn:
                typed(self._duckdb, page).show(max_rows=_BOX_ROWS, max_width=width)
            self._line(drawn.getvalue().rpartition("┘")[0] + "┘")  # Its footer counts only this page.
        self._line(footer(shown, count))

    def _csv(self, rows: pa.RecordBatchReader) -> None:
        header = io.StringIO()
        csv.writer(header).writerow(rows.schema.names)
        self._line(header.getvalue().removesuffix("\r\n"))
        # DuckDB writes only to a path. Opening standard output again by name would truncate a file behind it.
        with tempfile.TemporaryDirectory(prefix="cutline-csv-") as scratch:
            path = Path(scratch, "page.csv")
            for page in _pages(rows, _CSV_PAGE_ROWS):
                shared = pa.Table.from_batches(page.to_batches(_THREAD_ROWS), page.schema)
                typed(self._duckdb, shared).write_csv(str(path), header=False)
                with path.open("rb") as text:
                    shutil.copyfileobj(text, self._sink)
                path.unlink()  # ext4 flushes a file that replaces another.

    def _json(self, rows: pa.RecordBatchReader) -> None:
        self._sink.write(b"[")
        separator = b"\n"
        for page in _pages(rows, _PAGE_ROWS):
            objects = typed(self._duckdb, page).project("encode(to_json(struct_pack(*COLUMNS(*))))")
            text = b",\n".join(each for (each,) in objects.fetchall())
            if b"NaN" in text or b"Infinity" in text:  # JSON has no such numbers, so they become strings.
                text = _STRING_OR_NON_FINITE.sub(lambda found: b'"%b"' % found[1] if found[1] else found[0], text)
            self._sink.write(separator + text)
            separator = b",\n"
        self._line("\n]")

    def _parquet(self, rows: pa.RecordBatchReader) -> None:
        failures: list[BaseException] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from rows
            except BaseException as failure:  # DuckDB would pass on only its text.
                failures.append(failure)
                raise

        relation = typed(self._duckdb, pa.RecordBatchReader.from_batches(rows.schema, batches()), _type_for_parquet)
        columns = []
        for position, (name, type_) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
            title = identifier(name)
            columns.append(f"{PARQUET.checked(Literal(f'#{position}'), SqlType.of(type_), title)} AS {title}")
        try:
            relation.project(", ".join(columns)).write_parquet(f"/dev/fd/{self._sink.fileno()}", use_tmp_file=False)
        except duckdb.Error as error:
            if "Broken pipe" in str(error):
                raise BrokenPipeError from None
            raise failures[0] if failures else error from None

    def _line(self, text: str) -> None:
        self._sink.write(f"{text}\n".encode())


def _type_for_parquet(field: pa.Field) -> str:
    """Parquet has no 128-bit integer. DuckDB would round one to a DOUBLE, so it stays the decimal that it came as."""
    type_ = declared_type(field)
    return "" if "HUGEINT" in type_ else type_


def _pages(rows: pa.RecordBatchReader, size: int, limit: int = sys.maxsize) -> Iterator[pa.Table]:
    """The first `limit` rows, in tables of at most `size`. Small batches are joined, so that one box holds them."""
    page = _empty(rows.schema)
    for batch in rows:
        page = pa.concat_tables([page, pa.Table.from_batches([batch.slice(0, min(limit, len(batch)))])])
        limit -= len(batch)
        while len(page) >= size:
            yield page.slice(0, size)
            page = page.slice(size)
        if limit <= 0:
            break
        if page.nbytes > _PAGE_BYTES:
            yield page
            page = _empty(rows.schema)
    if len(page):
        yield page


def _empty(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)  # `schema.empty_table()` imports pandas, and fails on unions.
