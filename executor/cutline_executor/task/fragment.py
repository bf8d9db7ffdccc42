"""Runs a stage's SQL in DuckDB, over the task's partition of each input."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial

import duckdb
import pyarrow as pa

from cutline_common import ipc
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.records import Column, empty_relation
from cutline_common.plan.scans import File, Split, WholeTable
from cutline_common.plan.stages import Files, InlineRows, Input, ReadMode, Shuffle, unique_name
from cutline_common.plan.tasks import HashPartition
from cutline_common.readers import listings
from cutline_common.readers.lake_calls import answering_from
from cutline_common.readers.locating import locate
from cutline_common.readers.recording import recording
from cutline_common.storage import files
from cutline_executor.context import TaskContext
from cutline_executor.failures import InputErrors
from cutline_executor.operators.scan import scan_query
from cutline_executor.operators.streams import stream
from cutline_executor.task.batching import batch_bytes, next_batch, rows_at_a_time
from cutline_executor.task.profile import is_profiled, read_profile, start_profile
from cutline_executor.task.sizes import register_counted
from cutline_executor.task.unique_rows import DividedRows

ShuffleReader = Callable[[Input], Generator[pa.RecordBatch, None, None]]
PartReader = Callable[[Input, HashPartition], Generator[pa.RecordBatch, None, None]]


class FragmentRunner:
    def __init__(
        self,
        context: TaskContext,
        connection: duckdb.DuckDBPyConnection,
        read_shuffle: ShuffleReader,
        held: ExitStack,
        read_part: PartReader | None = None,
    ) -> None:
        self._context = context
        self._connection = connection
        self._read_shuffle = read_shuffle
        self._read_part = read_part  # A Python worker has none, and so finds no unique rows.
        self._held = held
        self._batch_bytes = batch_bytes(context.memory)
        self._most_spilled = 0
        self._errors = InputErrors()

    def open(self, select: str) -> tuple[Iterator[pa.RecordBatch], pa.Schema]:
        stage = self._context.task.context.stage
        inputs = stage.inputs
        if branch := stage.branches.get(self._context.task.spec.branch):
            select, inputs = branch.select, tuple(each for each in inputs if each.name in branch.inputs)
        queries = {source.name: self._query(source) for source in inputs}
        ctes = ", ".join(f"{name} AS NOT MATERIALIZED ({query})" for name, query in queries.items() if query)
        query = f"WITH {ctes} {select}" if ctes else select
        return self._start_whole(query) if stage.setup or not stage.inputs else self._start(query)

    def _start_whole(self, select: str) -> tuple[Iterator[pa.RecordBatch], pa.Schema]:
        """SQL that finds its own files. They must stay as they are until the task ends."""
        storage, versions = self._context.storage, list[File]()
        stage = self._context.task.context.stage
        tables = {table.call: self._table_query(table) for table in stage.tables}
        with recording(versions, [select, *stage.setup]), listings.remembered() as listed, answering_from(tables):
            for statement in stage.setup:
                self._connection.execute(locate(self._connection, statement, storage))
            versions.clear()  # A macro is bound as it is made, and may not be used.
            self._held.callback(files.verify, versions, storage)
            started = self._start(locate(self._connection, select, storage))
        if listed.torn:
            raise QueryError("The query's files changed while they were listed", ErrorKind.TRANSIENT)
        return started

    def _table_query(self, table: WholeTable) -> str:
        if not table.scan:
            return table.text
        scan = self._held.enter_context(scan_query(table.scan, table.split, self._context, self._connection))
        return f"SELECT {table.text} FROM ({scan})"

    def _start(self, query: str) -> tuple[Iterator[pa.RecordBatch], pa.Schema]:
        rows = rows_at_a_time(self._context.task.context.stage.columns, self._batch_bytes)
        if is_profiled(self._context.task):
            start_profile(self._connection)
        with self._errors.restored(), self._context.phase("sql"):
            reader = stream(self._connection, query, rows)
        self._held.callback(reader.close)
        return self._batches(reader), reader.schema

    def _batches(self, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        while True:
            with self._errors.restored(), self._context.phase("sql"):
                batch = next_batch(reader, self._batch_bytes)
            self._note_spill()
            if batch is None:
                if is_profiled(self._context.task):
                    self._context.operators = read_profile(self._connection, self._context.task)
                return
            yield batch

    def _note_spill(self) -> None:
        """DuckDB keeps no count of what it spills, so look at its files whenever it takes or gives a batch."""
        folder = self._context.temp_dir
        if not folder or not os.access(folder, os.F_OK):  # Usually nothing has spilled, and this is far cheaper.
            return
        with os.scandir(folder) as entries:
            size = sum(entry.stat().st_size for entry in entries if entry.name.startswith("duckdb_temp"))
        self._context.bytes_spilled += max(0, size - self._most_spilled)
        self._most_spilled = max(size, self._most_spilled)

    def _query(self, source: Input) -> str | None:
        """A query for the input's rows, or None once they are registered under its name."""
        partition = self._context.task.spec.partitions.get(source.name)
        match source.source:
            case InlineRows(ipc=data):
                self._connection.register(source.name, ipc.to_table(data))
            case Files(scan=scan, whole=whole) if isinstance(split := whole or partition, Split):
                return self._held.enter_context(scan_query(scan, split, self._context, self._connection))
            case Shuffle(unique_keys=keys) if keys and isinstance(partition, HashPartition) and self._read_part:
                divided = DividedRows(partial(self._read_part, source), partition, keys, self._context)
                self._held.callback(divided.close)
                self._register(unique_name(source.name), source, divided.unique())
                self._register(source.name, source, divided.others())
            case Shuffle(reading=reading, unique_keys=keys) if partition is not None or reading is ReadMode.WHOLE:
                if source.name in self._context.task.context.stage.counted:
                    schema, batches = self._context.arrow_schema(source.columns), self._read_shuffle(source)
                    return register_counted(self._connection, source.name, schema, self._watched(batches))
                self._register(source.name, source, self._read_shuffle(source))
                if keys:
                    self._register(unique_name(source.name), source, ())
            case _:  # The task has no share of it.
                return empty_relation(source.columns or (Column("unused", "BOOLEAN"),))
        return None

    def _register(self, name: str, source: Input, batches: Iterable[pa.RecordBatch]) -> None:
        schema = self._context.arrow_schema(source.columns)
        self._connection.register(name, pa.RecordBatchReader.from_batches(schema, self._watched(batches)))

    def _watched(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        def noting_spills() -> Iterator[pa.RecordBatch]:
            for batch in batches:
                yield batch
                self._note_spill()

        return self._held.enter_context(closing(self._errors.watch(noting_spills())))
