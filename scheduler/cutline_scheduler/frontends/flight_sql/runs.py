"""One run of a client's statement: a query has a job for each row of parameters, and their results as one."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import pyarrow as pa

from cutline_common.errors import ErrorKind, QueryError
from cutline_scheduler.frontends.flight_sql.prepared import PreparedStatement
from cutline_scheduler.jobs.coordinator import Coordinator

POLL_PATIENCE_SECONDS = 20.0
_NO_COLUMNS = pa.schema([])


class StatementRun:
    def __init__(self, coordinator: Coordinator, statement: PreparedStatement) -> None:
        self.handle = secrets.token_bytes(16)
        self.connection = statement.connection
        self.jobs: list[str] = []
        self.notices: list[str] = []
        self.schema = _NO_COLUMNS
        self.rows = 0
        self._coordinator = coordinator
        self._silence: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(self._execute(statement))
        self._task.add_done_callback(self._ended)

    @property
    def progress(self) -> float:
        status = self._coordinator.status(self.jobs[-1]) if self.jobs else None
        return status.tasks_done / (status.tasks + 1) if status else 0.0

    async def wait(self, seconds: float | None = None) -> bool:
        """Whether it has succeeded by then. Raises its error."""
        await asyncio.wait([self._task], timeout=seconds)
        if self._task.cancelled():
            raise QueryError("The statement was cancelled.", ErrorKind.CANCELLED)
        if self._task.done():
            self._task.result()
        return self._task.done()

    def expect_poll(self) -> None:
        """Nothing else shows that a client which polls is still there."""
        if self._silence:
            self._silence.cancel()
        self._silence = asyncio.get_running_loop().call_later(POLL_PATIENCE_SECONDS, self._task.cancel)

    async def batches(self) -> AsyncGenerator[pa.RecordBatch, None]:
        for job in self.jobs:
            pieces: Any = self._coordinator.read(job)
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece.batch if len(self.jobs) == 1 else _widened(piece.batch, self.schema)

    async def rows_written(self) -> int:
        """0 unless the result is a write's. JDBC's driver takes -1 to mean a query, and runs the statement again."""
        if not self.jobs or self.schema.names[:1] != ["Count"] or self.schema.types[0] != pa.int64():
            return 0
        return sum([count or 0 async for batch in self.batches() for count in batch.column(0).to_pylist()])

    def discard(self) -> bool:
        """Stop the work and delete the results. Returns whether it was still running."""
        for job in self.jobs:
            self._coordinator.release(job)
        return self._task.cancel()

    async def _execute(self, statement: PreparedStatement) -> None:
        coordinator, sql, schemas = self._coordinator, statement.sql, []
        sets = await asyncio.to_thread(statement.as_sets)
        async with self.connection.session() as session, session.following():
            for parameters in [None] if sets else statement.rows():
                outcome = await session.execute(sql, parameters, attended=True, sets=sets)
                self.notices += outcome.notices
                if job := outcome.as_job(coordinator, sql):
                    self.jobs.append(job)
                    async with coordinator.attending(job):
                        status = await coordinator.wait(job)
                    await session.job_succeeded(job)
                    self.notices += status.warnings
                    self.rows += status.rows
                    schemas.append(await coordinator.schema(job))
        self.schema = _common(schemas) if schemas else _NO_COLUMNS

    def _ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or task.exception():
            self.discard()


async def rows_written(coordinator: Coordinator, statement: PreparedStatement) -> int:
    run = StatementRun(coordinator, statement)
    try:
        await run.wait()
        return await run.rows_written()
    finally:
        run.discard()


def _common(schemas: list[pa.Schema]) -> pa.Schema:
    """The types of a result follow the values of its parameters: NULL, 1 and 2**40 give three."""
    first = schemas[0]
    if all(schema == first for schema in schemas):
        return first
    try:
        if any(schema.names != first.names for schema in schemas):
            raise ValueError("their names differ")
        numbered = [pa.schema((str(at), kind) for at, kind in enumerate(schema.types)) for schema in schemas]
        return pa.schema(zip(first.names, pa.unify_schemas(numbered, promote_options="permissive").types, strict=True))
    except (pa.ArrowException, ValueError) as error:
        raise QueryError(f"The rows of parameters give results with different columns: {error}") from None


def _widened(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [column.cast(kind) for column, kind in zip(batch.columns, schema.types, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
