"""Hands a job's result to a client: as the places of its parts, or as rows that pass through the scheduler."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pyarrow as pa

from cutline_common import ipc
from cutline_common.errors import ErrorKind, LostInput, QueryError
from cutline_common.rpc.shuffle_client import ShuffleClient
from cutline_scheduler.jobs.requests import JobState, JobStatus, ResultBatch, ResultPart
from cutline_scheduler.jobs.runtime.live_job import LiveJob

PROGRESS_SECONDS = 0.1

_readers = ThreadPoolExecutor(64, "delivery")


async def watch(job: LiveJob, ask: Callable[[], None]) -> AsyncIterator[JobStatus | ResultPart]:
    """`ask` tells the machine that the result is wanted."""
    version, sent, count = job.result_version, 0, None
    shown, due = None, time.monotonic() + PROGRESS_SECONDS
    while True:
        ask()
        if version != job.result_version:
            version, sent, count = job.result_version, 0, None
        if job.state in (JobState.FAILED, JobState.CANCELLED):
            break
        if job.closed and job.state is JobState.SUCCEEDED:
            raise copy_of(job.closed)
        if part := job.part(sent):
            sent, count = sent + 1, part.count
            yield part
        elif sent == count and job.state is JobState.SUCCEEDED:
            break
        elif time.monotonic() < due:
            await job.change(due - time.monotonic())
        else:
            due, status = time.monotonic() + PROGRESS_SECONDS, job.status()
            if status.state is JobState.RUNNING and shown != (shown := (status.by_stage, status.warnings)):
                yield status
    yield job.status()


async def read(
    job: LiveJob, ask: Callable[[], None], client: ShuffleClient, start: int, skip: int, version: str | None
) -> AsyncIterator[ResultBatch]:
    """`version` is that of the rows which the reader already has, if it has any."""
    index, reading = start, version

    def current(index: int) -> ResultPart | None:
        ask()
        _check(job, version)
        return job.part(index)

    while True:
        ask()
        part = await _await_part(job, index, version)
        if reading not in (None, job.result_version):  # The parts passed so far were empty, but may no longer be.
            index, reading = start, None
            continue
        if not part:
            return
        reading, position = part.result_version, 0
        assert job.schema is not None
        try:
            async with aclosing(_batches(part, client, current)) as batches:
                async for batch in batches:
                    ask()
                    _check(job, version)
                    unseen = batch.slice(min(len(batch), max(0, skip - position)))
                    position += len(batch)
                    if len(unseen):
                        version, skip = part.result_version, position
                        yield ResultBatch(index, version, pa.RecordBatch.from_arrays(unseen.columns, schema=job.schema))
        except LostInput as error:
            if job.execution:
                job.execution.unreadable(part, error)
        else:
            index, skip = index + 1, 0


async def collect(job: LiveJob, client: ShuffleClient) -> pa.Table:
    """All the rows of a job's last stage, for its finisher. Nobody else has seen any, so a rebuild starts afresh."""
    execution, tables = job.execution, list[pa.Table]()
    assert execution
    version = execution.result_version
    while True:
        await job.until(lambda: execution.error or (execution.part(0) and execution.complete))
        if execution.error:
            raise execution.error
        if version != execution.result_version:
            version, tables = execution.result_version, []
        if not (part := execution.part(len(tables))):
            return pa.concat_tables(tables)
        try:
            batches = [batch async for batch in _batches(part, client, execution.part)]
        except LostInput as error:
            execution.unreadable(part, error)
        else:
            renamed = [pa.RecordBatch.from_arrays(batch.columns, schema=execution.schema) for batch in batches]
            tables.append(pa.Table.from_batches(renamed, execution.schema))


def copy_of(error: QueryError) -> QueryError:
    """An error that is raised many times would gather all their tracebacks."""
    return QueryError(str(error), error.kind)


async def _await_part(job: LiveJob, index: int, version: str | None) -> ResultPart | None:
    """None if the result has no such part."""
    part = None

    def known() -> bool:
        nonlocal part
        if job.schema is not None or job.closed:
            _check(job, version)
        part = job.part(index)
        return bool(part) or (job.state is JobState.SUCCEEDED and index >= (job.part_count or math.inf))

    await job.until(known)
    return part


def _check(job: LiveJob, version: str | None) -> None:
    if job.closed:
        raise copy_of(job.closed)
    if version not in (None, job.result_version):
        raise QueryError(
            "The result was lost after part of it had been read, and what was made again may differ from that part. "
            "Run the query again",
            ErrorKind.LOST_INPUT,
        )


async def _batches(
    part: ResultPart, client: ShuffleClient, current: Callable[[int], ResultPart | None]
) -> AsyncGenerator[pa.RecordBatch, None]:
    """A slow holder is waited for as long as its output is the `current` one, which ends with its heartbeats."""
    if part.inline is not None:
        for inline in ipc.to_table(part.inline).to_batches():
            yield inline
    elif part.rows:
        assert part.task
        stage, stopped = part.task.stage, threading.Event()

        def check() -> None:
            if stopped.is_set():
                raise LostInput(f"The output at {part.address} is no longer the result", stage, ())

        batches = client.checking(check).sharing(part.shared_memory).read_result(part.address, part.task)
        while True:
            arriving = asyncio.get_running_loop().run_in_executor(_readers, next, batches, None)
            try:
                while not (await asyncio.wait([arriving], timeout=PROGRESS_SECONDS))[0]:
                    if not (now := current(part.index)) or now.task != part.task:
                        stopped.set()
            except BaseException:
                stopped.set()
                arriving.cancel()
                raise
            if (batch := arriving.result()) is None:
                return
            yield batch
