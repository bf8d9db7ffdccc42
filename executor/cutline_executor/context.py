"""What the parts of a running task share: its DuckDB connection, its budget and its counters."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import duckdb
import pyarrow as pa

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.arrow_schemas import arrow_schema
from cutline_common.plan.functions import PythonFunction
from cutline_common.plan.records import Column
from cutline_common.plan.reports import OperatorProfile
from cutline_common.plan.tasks import Task
from cutline_common.storage.scope import Storage


class PythonCaller(Protocol):
    def window(
        self, function: PythonFunction, arguments: Sequence[pa.Array], offsets: Sequence[int], type_: pa.DataType
    ) -> pa.Array:
        """Call it for each partition, which is the rows from one offset up to the next, and join the answers."""


@dataclass
class TaskContext:
    task: Task
    # For operators and readers. The stage's fragment has another, since it may be pulling rows from them.
    connection: duckdb.DuckDBPyConnection
    memory: int  # Bytes that the task may hold outside DuckDB.
    cancelled: threading.Event
    temp_dir: Path | None = None  # For what does not fit in `memory`.
    storage: Storage = field(default_factory=Storage)
    python: PythonCaller | None = None  # A slot always gives one.
    rows_in: int = 0
    rows_out: int = 0  # So far, for its progress.
    rows_decoded: int = 0  # Likewise, of a split that Arrow reads.
    rows_borrowed: int = 0
    bytes_in: int = 0
    bytes_spilled: int = 0
    rejects: bytes = b""
    operators: tuple[OperatorProfile, ...] = ()
    phases: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise QueryError("The task was cancelled", ErrorKind.CANCELLED)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Count the time spent inside, less that of the phases within it. Do not yield from inside."""
        self.check_cancelled()
        started = time.perf_counter() - sum(self.phases.values())
        try:
            yield
        finally:
            self.phases[name] += time.perf_counter() - sum(self.phases.values()) - started

    def arrow_schema(self, columns: tuple[Column, ...]) -> pa.Schema:
        return arrow_schema(columns, self.connection, self.task.context.settings.timezone)
