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

from cutline_common.errors import CutlineError
from cutline_common.quoting import identifier, literal

_TERMINAL_ROWS = 40
_BOX_ROWS = 5_000  # DuckDB draws no more than 10,000.
_PAGE_ROWS = 65_536
_PAGE_BYTES = 16 << 20
_UNLIMITED_WIDTH = 1 << 30
_PLAN_COLUMNS = ["explain_key", "explain_value"]
_STRING_OR_NON_FINITE = re.compile(rb'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)')


class Printer:
    def __init__(self, format: str | None, max_rows: int | None, sink: BinaryIO | None = None) -> None:
        self._sink = sink or sys.stdout.buffer
        self._terminal = self._sink.isatty()
        self.format = format
        self.max_rows = max_rows if max_rows is not None else _TERMINAL_ROWS if self._terminal else 0
        self._duckdb = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
        self._duckdb.execute("SET enable_progress_bar = false").fetchall()

    def print(self, rows: pa.RecordBatchReader, count: int) -> None:
        try:
            if zone := next(_time_zones(pa.struct(rows.schema)), None):
                self._duckdb.execute(f"SET TimeZone = {literal(zone)}").fetchall()
            match self.format or ("table" if self._terminal else "csv"):
                case _ if rows.schema.names == _PLAN_COLUMNS and self.format in (None, "table"):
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
                self._typed(page).show(max_rows=_BOX_ROWS, max_width=width)
            self._line(drawn.getvalue().rpartition("┘")[0] + "┘")  # Its footer counts only this page.
        self._line(f"{count:,} {'row' if count == 1 else 'rows'}" + f", the first {shown:,} shown" * (shown < count))

    def _csv(self, rows: pa.RecordBatchReader) -> None:
        header = io.StringIO()
        csv.writer(header).writerow(rows.schema.names)
        self._line(header.getvalue().removesuffix("\r\n"))
        # DuckDB writes only to a path. Opening standard output again by name would truncate a file behind it.
        with tempfile.TemporaryDirectory(prefix="cutline-csv-") as scratch:
            path = Path(scratch, "page.csv")
            for page in _pages(rows, _PAGE_ROWS):
                self._typed(page).write_csv(str(path), header=False)
                self._sink.write(path.read_bytes())

    def _json(self, rows: pa.RecordBatchReader) -> None:
        self._sink.write(b"[")
        separator = b"\n"
        for page in _pages(rows, _PAGE_ROWS):
            objects = self._typed(page).project("encode(to_json(struct_pack(*COLUMNS(*))))")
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

        # Parquet has no 128-bit integer. DuckDB would round one to a DOUBLE, so it stays the decimal that it came as.
        relation = self._typed(pa.RecordBatchReader.from_batches(rows.schema, batches()), keep="HUGEINT")
        try:
            relation.write_parquet(f"/dev/fd/{self._sink.fileno()}", use_tmp_file=False)
        except duckdb.Error as error:
            if "Broken pipe" in str(error):
                raise BrokenPipeError from None
            raise failures[0] if failures else error from None

    def _typed(self, rows: pa.Table | pa.RecordBatchReader, keep: str | None = None) -> duckdb.DuckDBPyRelation:
        """The rows with the types that the query gave them, which `exact_types` has put in the schema."""
        columns = []
        for position, field in enumerate(rows.schema, 1):
            type_ = (field.metadata or {}).get(b"duckdb_type", b"").decode()
            restored = type_ and not (keep and keep in type_)
            columns.append(f"#{position}{f'::{type_}' if restored else ''} AS {identifier(field.name or '?')}")
        return self._duckdb.from_arrow(rows).project(", ".join(columns))

    def _line(self, text: str) -> None:
        self._sink.write(f"{text}\n".encode())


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


def _time_zones(type_: pa.DataType) -> Iterator[str]:
    if pa.types.is_timestamp(type_) and type_.tz:
        yield type_.tz
    for index in range(type_.num_fields):
        yield from _time_zones(type_.field(index).type)


def _empty(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)  # `schema.empty_table()` imports pandas, and fails on unions.
