"""A slot: runs one task at a time, from its inputs through its fragment to its output."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.reports import TaskProgress, TaskReport, Written
from cutline_common.plan.stages import Input, Ranged
from cutline_common.plan.tasks import HashPartition, Task
from cutline_common.rpc.shuffle_client import ShuffleClient
from cutline_common.storage.schemes import forget_listings
from cutline_common.storage.scope import Storage
from cutline_executor.context import TaskContext
from cutline_executor.failures import query_error
from cutline_executor.kernels.batches import conform
from cutline_executor.operators.scan.decoding import decode
from cutline_executor.operators.write import write_files
from cutline_executor.options import ExecutorOptions
from cutline_executor.shuffle.merge import segments
from cutline_executor.shuffle.store import Store
from cutline_executor.shuffle.writer import write_groups, write_output
from cutline_executor.task.allocators import Allocators
from cutline_executor.task.bypass import run_steps
from cutline_executor.task.database import TaskDatabase
from cutline_executor.task.fragment import FragmentRunner
from cutline_executor.task.inputs import read_shuffle
from cutline_executor.task.prefetching import Prefetching
from cutline_executor.task.profile import is_profiled
from cutline_executor.task.progress import Meter, counted
from cutline_executor.task.python.messages import Start
from cutline_executor.task.python.workers import Workers

DUCKDB_SHARE = 0.5  # Of a slot's memory. The rest is for runs, ranges and fetches.
# Out of that rest: DuckDB's instance and the rows that it has ready, neither of which its own limit counts.
OVERHEAD = 16 * MIB
MOST_OVERHEAD_SHARE = 0.2


class Slot:
    def __init__(
        self,
        store: Store,
        shuffle_client: ShuffleClient,
        storage: Storage,
        memory: int,
        temp_dir: Path,
        options: ExecutorOptions,
    ) -> None:
        self._store = store
        self._client = shuffle_client
        self._storage = storage
        self._memory = memory
        self._temp_dir = temp_dir
        self._allocators = Allocators(memory)
        self._prefetching = Prefetching()
        self._open()
        start = Start(
            storage, int(memory * DUCKDB_SHARE), self._allocators.duckdb_config(), str(temp_dir), options.python_path
        )
        self.workers = Workers(start, allowed=options.allow_python)
        self._busy: tuple[duckdb.DuckDBPyConnection, ...] = ()
        self._meter: Meter | None = None

    def run(self, task: Task, cancelled: threading.Event) -> TaskReport:
        started = time.perf_counter()
        forget_listings()
        try:
            with (
                self._prefetching.during(task) as prefetch,
                self.workers.serving(),
                self._database.cursor() as connection,
                self._database.cursor() as aside,
                ExitStack() as held,
            ):
                self._database.configure(task, prefetch)
                self._busy = (connection, aside)
                memory = int(self._memory * (1 - DUCKDB_SHARE) - min(OVERHEAD, self._memory * MOST_OVERHEAD_SHARE))
                context = TaskContext(task, aside, memory, cancelled, self._temp_dir, self._storage, self.workers)
                self._meter = Meter(context, connection)
                written = self._work(context, connection, held)
            context.check_cancelled()
        except Exception as error:
            if cancelled.is_set() and isinstance(error, QueryError):  # Such as the death of a worker that was killed.
                raise QueryError("The task was cancelled", ErrorKind.CANCELLED) from error
            if isinstance(error, duckdb.FatalException | duckdb.InternalException):
                self._open()  # DuckDB refuses to go on with that instance.
            raise query_error(error, self._temp_dir) from error
        finally:
            self._busy, self._meter = (), None
            self._allocators.release()
        return TaskReport(
            written,
            context.rows_in,
            context.rows_borrowed,
            context.bytes_in,
            context.bytes_spilled,
            time.perf_counter() - started,
            dict(context.phases),
            context.rejects,
            context.operators,
        )

    def interrupt(self) -> None:
        """Stop the running query, if there is one. One that has yet to start does not hear it."""
        self.workers.interrupt()
        for connection in self._busy:
            with suppress(duckdb.ConnectionException):  # The task ended meanwhile.
                connection.interrupt()

    def progress(self) -> TaskProgress | None:
        meter = self._meter
        return meter.read() if meter else None

    def close(self) -> None:
        self.workers.close()
        self._database.close()

    def _work(self, context: TaskContext, connection: duckdb.DuckDBPyConnection, held: ExitStack) -> Written:
        stage = context.task.context.stage
        if stage.in_place:
            from cutline_executor.operators.scan.blocks import survey  # It loads numba.

            return survey(stage.in_place, context)
        return self._merge(context) if stage.merges else self._write(*self._rows(context, connection, held), context)

    def _rows(
        self, context: TaskContext, connection: duckdb.DuckDBPyConnection, held: ExitStack
    ) -> tuple[Iterator[pa.RecordBatch], pa.Schema]:
        stage = context.task.context.stage

        def read(source: Input, part: HashPartition | None = None) -> Generator[pa.RecordBatch, None, None]:
            yield from read_shuffle(source, context, self._store, self._client, part)

        if stage.functions:
            return self.workers.fragment(context, read, held)
        if stage.decoded and not is_profiled(context.task) and (rows := decode(stage.inputs[0], context, held)):
            schema = context.arrow_schema(stage.columns)
            return run_steps(stage.decoded, rows, schema.names, context), schema
        if isinstance(stage.select, str):
            return FragmentRunner(context, connection, read, held, read_part=read).open(stage.select)
        schema = context.arrow_schema(stage.columns)
        return run_steps(stage.select, read(stage.inputs[0]), schema.names, context), schema

    def _merge(self, context: TaskContext) -> Written:
        schema = context.arrow_schema(context.task.context.stage.columns)
        return write_groups(segments(schema, context, self._store, self._client), schema, context, self._store)

    def _write(self, batches: Iterator[pa.RecordBatch], schema: pa.Schema, context: TaskContext) -> Written:
        batches = counted(batches, context)
        if write := context.task.context.stage.write:
            staged = write_files(write, batches, schema, context)
            batches, schema = iter([staged]), staged.schema
        if isinstance(output := context.task.context.stage.output, Ranged) and output.top:
            from cutline_executor.shuffle.candidates import candidates  # It loads numba.

            batches = candidates((conform(batch, schema) for batch in batches), output, context)
        return write_output(batches, schema, context, self._store)

    def _open(self) -> None:
        self._database = TaskDatabase(
            self._storage, int(self._memory * DUCKDB_SHARE), self._temp_dir, self._allocators.duckdb_config()
        )
