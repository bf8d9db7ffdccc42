"""The SQL that reads a split of CSV or JSON, and lets no guessed type change a value."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import duckdb
from msgspec.structs import replace

from cutline_common.errors import QueryError
from cutline_common.plan.records import Column
from cutline_common.plan.scans import File, FilePart, ScanSpec, Split
from cutline_common.readers.text import exactness
from cutline_common.readers.text.calls import ReaderCall, as_literal
from cutline_common.readers.text.exactness import FILE_COLUMN
from cutline_common.readers.text.mending import mended_name
from cutline_common.sql.quoting import identifier, literal
from cutline_common.storage.paths import escape
from cutline_executor.context import TaskContext
from cutline_executor.failures import without_place
from cutline_executor.operators.scan.readers import SplitReader, call, file_index, leaving_out, runs, select
from cutline_executor.operators.scan.rejects import RejectLog
from cutline_executor.operators.scan.spans import Spans


def name_of(file: File, scan: ScanSpec) -> str:
    return mended_name(file.path, ReaderCall(scan.function, scan.mended_for)) if scan.mended_for else file.path


def pattern_of(file: File, scan: ScanSpec) -> str:
    return name_of(file, scan) if scan.mended_for else escape(file.path)


class TextReader(SplitReader):
    def __init__(self, scan: ScanSpec, split: Split, context: TaskContext) -> None:
        super().__init__(scan, split, context)
        self._spans = Spans(context.storage)
        self._connection = context.connection  # For looking at the files, before or after the query.
        self._call = ReaderCall(scan.function, scan.stated)
        wanted = {scan.names[at] for _, at in scan.wanted if isinstance(at, int)}
        self._guessed = [column for column in scan.guessed if column.name in wanted]
        self._wanted = wanted
        self._inline: list[Column] = []
        self._repeated_rows = 0  # Those of a JSON file's sample, which are read before each span and dropped.

    @abstractmethod
    def _may_state_types(self) -> bool:
        """Whether stating the columns' types leaves DuckDB's checks as they were."""

    @abstractmethod
    def _stating(self, texts: Mapping[str, str]) -> list[str]:
        """The scan's options, with these columns read as text."""

    def open(self, stack: ExitStack, versions: Sequence[File], connection: duckdb.DuckDBPyConnection) -> str:
        stack.enter_context(self._spans)
        if self._may_state_types() and exactness.can_cast_inline(self._call, self._guessed):
            self._inline = self._guessed
        self._check_files()
        named = [(name_of(part.file, self._scan), part) for part in self._split.parts]
        rejects = stack.enter_context(RejectLog(self._scan, named, self._context, connection))
        selects = [self._run(run, self._inline, rejects.options()) for run in runs(self._scan, self._split)]
        stack.enter_context(_counted_rows(self._context, connection, self._repeated_rows))
        return " UNION ALL ".join(selects)

    def _check_files(self) -> None:
        if not self._inline:
            self._check()

    def explain(self, message: str) -> str:
        try:
            self._find_cause(message)
        except (QueryError, duckdb.ConversionException, duckdb.InvalidInputException) as better:
            message = without_place(better)
        return self._spans.translate(message)

    def _find_cause(self, message: str) -> None:
        """A cast of text has failed. Raise the error that names the column, or else DuckDB's, which names the line."""
        if self._inline and exactness.MARK in message:
            self._check()
        elif self._inline and "Conversion Error" in message:
            for run in runs(self._scan, self._split):
                self._connection.execute(f"SELECT count(COLUMNS(*)) FROM ({self._run(run, [], [])})").fetchall()

    def _check(self) -> None:
        for run in runs(self._scan, self._split) if self._guessed else ():
            part, source, paths = run[0], "", self._own_patterns(run)
            if part.options:
                options = [*self._options(part, self._guessed), f"filename = {literal(FILE_COLUMN)}"]
                source = call(self._scan, paths, options)
            exactness.check(self._connection, self._call, paths, self._guessed, source)

    def _own_patterns(self, run: Sequence[FilePart]) -> list[str]:
        if run[0].span:
            return [self._spans.name(replace(run[0], sample=0))]
        return [pattern_of(part.file, self._scan) for part in run]

    def _options(self, part: FilePart, as_text: Sequence[Column]) -> list[str]:
        texts = {column.name: "VARCHAR" for column in as_text}
        if part.columns:
            columns = {each.name: texts.get(each.name, each.type) for each in part.columns}
            return [*part.options, f"columns = {as_literal(columns)}"]
        if part.options:
            return [*part.options, *([f"types = {as_literal(texts)}"] if texts else [])]
        return self._stating(texts) if texts else list(self._scan.options)

    def _run(self, run: Sequence[FilePart], as_text: Sequence[Column], more: Sequence[str]) -> str:
        scan, first = self._scan, run[0]
        schema_files = () if first.options or first.sample else self._split.schema_files
        own = [self._spans.name(first)] if first.span else [name_of(part.file, scan) for part in run]
        patterns = own if first.span else [pattern_of(part.file, scan) for part in run]
        paths = dict.fromkeys([*(pattern_of(file, scan) for file in schema_files), *patterns])
        # The text readers skip a file only for a filter on a column that `filename` added.
        filename = identifier(FILE_COLUMN)
        filters = leaving_out([name_of(file, scan) for file in schema_files], own, filename)
        options = [*self._options(first, as_text), *more]
        if filters or any(isinstance(source, str) for _, source in scan.wanted):
            options.append(f"filename = {literal(FILE_COLUMN)}")
        real = [part.file.path for part in run]
        virtual = {
            "filename": filename
            if real == own
            else f"{as_literal(real)}[list_position({as_literal(own)}, {filename})]",
            "file_index": file_index(run, own, filename),
        }
        casts = {column.name: exactness.exact_cast(column, self._call) for column in as_text}
        stored = [casts.get(name, identifier(name)) for name in scan.names]
        query = select(scan, stored, virtual, call(scan, paths, options), filters)
        return f"({query} OFFSET {self._sampled_rows(first)})" if first.sample else query

    def _sampled_rows(self, part: FilePart) -> int:
        sample = self._spans.name(replace(part, span=(0, part.sample), sample=0))
        counted = f"SELECT count(*) FROM read_json_objects({literal(sample)}, format = 'unstructured')"
        rows: int = self._connection.execute(counted).fetchall()[0][0]
        self._repeated_rows += rows
        return rows


@contextmanager
def _counted_rows(context: TaskContext, connection: duckdb.DuckDBPyConnection, repeated: int) -> Iterator[None]:
    """Text has no row count but the profiler's. The first such scan of a task to end counts for them all."""
    connection.execute("SET enable_profiling = 'no_output'")
    try:
        yield
        profile = json.loads(connection.get_profiling_information())  # It has no operators once profiling is off.
        context.rows_in = max(0, context.rows_in + sum(map(_text_rows, profile.get("operator", ()))) - repeated)
    finally:
        connection.execute("RESET enable_profiling")


def _text_rows(operator: dict[str, Any]) -> int:
    if operator["name"].startswith(("READ_CSV", "READ_JSON", "READ_NDJSON")):
        return operator["intermediate_rows"]
    return sum(map(_text_rows, operator.get("children", ())))
