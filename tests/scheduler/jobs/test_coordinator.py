"""The coordinator on a plain event loop, with one pretend executor: writes, restarts, expiry and limits."""

import asyncio
import gc
import shutil
import threading
import weakref
from contextlib import asynccontextmanager, closing
from dataclasses import replace

import pyarrow as pa
import pytest
from msgspec import structs

from cutline_common import ipc
from cutline_common.config.settings import Settings
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.rpc import wire
from cutline_common.rpc.auth import Access
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.jobs.machine import events
from cutline_scheduler.jobs.machine.lifecycle import MOST_RESTARTS
from cutline_scheduler.jobs.requests import JobRequest, JobState
from cutline_scheduler.jobs.runtime.outbox import Outbox
from cutline_scheduler.options import SchedulerOptions
from cutline_scheduler.plans import Step
from cutline_scheduler.state_store import StateStore
from tests.scheduler.jobs import toy_plans

ROWS = pa.table({"n": [1, 2, 3]})


class OneStage:
    schema = ROWS.schema

    def advance(self, measures, capacity):
        return Step((toy_plans.stage(0),), frozenset())


class Write:
    def __init__(self, trouble=None):
        self.calls, self.trouble = [], trouble
        self.entered, self.may_return = threading.Event(), threading.Event()

    def commit(self, result, job):
        self.calls.append(result)
        self.entered.set()
        assert self.may_return.wait(60)
        if self.trouble:
            raise self.trouble
        return pa.table({"Count": [len(result)]})

    def abort(self):
        self.calls.append("abort")


REQUEST = JobRequest("SELECT n", Settings(), OneStage(), b"saved")


@asynccontextmanager
async def running(folder=None, **options):
    with closing(StateStore(folder)) as state:
        coordinator = Coordinator(SchedulerOptions(executor_timeout=600, **options), state, Access())
        coordinator.driver.outboxes[0] = Outbox()
        coordinator.driver.tell(events.Joined(0, "e0", "e0:1", 4, 1 << 30))
        try:
            async with asyncio.timeout(60):
                yield coordinator
        finally:
            await coordinator.close()


async def next_launch(coordinator):
    while not (order := await coordinator.driver.outboxes[0].messages.get()).HasField("launch"):
        pass
    return wire.decode_id(order.launch.id)


async def finish_task(coordinator, **more):
    report = structs.replace(toy_plans.report(len(ROWS), inline=ipc.to_bytes(ROWS.rename_columns(["c0"]))), **more)
    coordinator.driver.tell(events.TaskFinished(0, await next_launch(coordinator), report))


async def rows_of(coordinator, job, *place):
    return [value for piece in [p async for p in coordinator.read(job, *place)] for value in piece.batch[0].to_pylist()]


def asynchronous(test):
    def run(tmp_path):
        asyncio.run(test(tmp_path))

    return run


@asynchronous
async def test_a_result_can_be_read_from_any_row_until_it_is_released(_):
    async with running() as coordinator:
        job = await coordinator.submit(REQUEST)
        await finish_task(coordinator, rejects=b"rejected")
        part, status = [item async for item in coordinator.watch(job)][-2:]
        assert (part.rows, status.state, status.rows) == (3, JobState.SUCCEEDED, 3)
        assert await rows_of(coordinator, job, 0, 1, part.result_version) == [2, 3]
        with pytest.raises(QueryError, match="lost after part of it had been read"):
            await rows_of(coordinator, job, 0, 1, "another version")
        assert coordinator.rejects(job) == [b"rejected"]
        coordinator.release(job)
        for _ in range(2):  # At once, and when the job has moved to the history.
            with pytest.raises(QueryError, match="released"):
                await rows_of(coordinator, job)
            with pytest.raises(QueryError, match="released"):
                await anext(coordinator.watch(job))
            assert (await coordinator.report(job))["stages"][0]["tasks"][0]["rows_out"] == 3
            await asyncio.sleep(0.05)


@asynchronous
async def test_a_released_job_is_freed_without_the_collector(_):
    async with running() as coordinator:
        job = await coordinator.submit(REQUEST)
        execution = weakref.ref(coordinator.driver.executions[job])
        await finish_task(coordinator)
        coordinator.release(job)
        gc.disable()
        try:
            while execution():
                await asyncio.sleep(0.01)
        finally:
            gc.enable()


@asynchronous
async def test_an_unfetched_result_expires(_):
    async with running(result_seconds=0.1) as coordinator:
        job = await coordinator.submit(REQUEST)
        await finish_task(coordinator)
        while coordinator.driver.machine.tasks.jobs:
            await asyncio.sleep(0.01)
        with pytest.raises(QueryError, match="expired"):
            await rows_of(coordinator, job)


@asynchronous
async def test_the_queue_and_the_history_have_limits(folder):
    async with running(folder, max_jobs=2, history_jobs=1) as coordinator:
        jobs = [await coordinator.submit(REQUEST) for _ in range(2)]
        with pytest.raises(QueryError, match="queue is full: 2 jobs") as refusal:
            await coordinator.submit(REQUEST)
        assert refusal.value.kind is ErrorKind.RESOURCE
        assert all(map(coordinator.cancel, jobs))
    async with running(folder) as coordinator:
        assert [status.state for status in coordinator.jobs()] == [JobState.CANCELLED]
        with pytest.raises(QueryError, match="no job 'absent'"):
            coordinator.cancel("absent")


@asynchronous
async def test_a_history_shrinks_to_a_lower_limit(folder):
    for limit, ending in (3, 3), (1, 1), (3, 0):
        async with running(folder, history_jobs=limit) as coordinator:
            for _ in range(ending):
                coordinator.cancel(last := await coordinator.submit(REQUEST))
    assert [status.id for status in coordinator.jobs()] == [last]


@asynchronous
async def test_a_large_answer_comes_in_parts_of_bounded_size(_):
    async with running() as coordinator:
        job = coordinator.answer("SHOW", pa.table({"n": range(500_000)}))
        *parts, _ = [item async for item in coordinator.watch(job)]
        assert len(parts) == 4
        assert await rows_of(coordinator, job) == list(range(500_000))


@asynchronous
async def test_a_write_commits_once_and_cannot_then_be_cancelled(_):
    async with running() as coordinator:
        job = await coordinator.submit(replace(REQUEST, finisher=(write := Write())))
        await finish_task(coordinator)
        await asyncio.to_thread(write.entered.wait, 60)
        assert not coordinator.cancel(job)
        write.may_return.set()
        assert await rows_of(coordinator, job) == [3]
        assert (await coordinator.schema(job)).names == ["Count"]
        assert write.calls == [ROWS]


@asynchronous
async def test_a_write_is_cleaned_up_after_its_tasks_stop_and_before_its_error_is_told(_):
    async with running() as coordinator:
        job = await coordinator.submit(replace(REQUEST, finisher=(write := Write())))
        task = await next_launch(coordinator)
        assert coordinator.cancel(job)
        await asyncio.sleep(0)
        assert (write.calls, coordinator.status(job).state) == ([], JobState.RUNNING)
        coordinator.driver.tell(events.TaskReturned(0, task))
        with pytest.raises(QueryError, match="cancelled"):
            await coordinator.wait(job)
        assert write.calls == ["abort"]

        job = await coordinator.submit(replace(REQUEST, finisher=(write := Write(QueryError("no room")))))
        write.may_return.set()
        await finish_task(coordinator)
        with pytest.raises(QueryError, match="no room"):
            await coordinator.wait(job)
        assert write.calls == [ROWS, "abort"]


@asynchronous
async def test_a_write_that_was_committing_is_not_run_again(folder):
    async with running(folder / "live") as coordinator:
        job = await coordinator.submit(replace(REQUEST, finisher=(write := Write())))
        await finish_task(coordinator)
        await asyncio.to_thread(write.entered.wait, 60)
        shutil.copytree(folder / "live", folder / "killed")  # What kill -9 would leave.
        write.may_return.set()
    async with running(folder / "killed") as coordinator:
        coordinator.resume(pytest.fail, {})
        with pytest.raises(QueryError, match="while the job was committing"):
            await coordinator.wait(job)
    async with running(folder / "live") as coordinator:
        coordinator.resume(pytest.fail, {})
        assert (await coordinator.wait(job)).state is JobState.SUCCEEDED


@asynchronous
async def test_a_write_that_was_being_cleaned_up_is_not_run_again(folder):
    class SlowToAbort(Write):
        def abort(self):
            shutil.copytree(folder / "live", folder / "killed")

    async with running(folder / "live") as coordinator:
        job = await coordinator.submit(replace(REQUEST, finisher=SlowToAbort()))
        task = await next_launch(coordinator)
        coordinator.cancel(job)
        coordinator.driver.tell(events.TaskReturned(0, task))
    async with running(folder / "killed") as coordinator:
        coordinator.resume(pytest.fail, {})
        assert coordinator.status(job).state is JobState.CANCELLED


@asynchronous
async def test_each_restart_names_its_tasks_anew_and_they_do_not_go_on_for_ever(folder):
    async with running(folder) as coordinator:
        job = await coordinator.submit(REQUEST)
        names = {(await next_launch(coordinator)).job}
    for _ in range(MOST_RESTARTS):
        async with running(folder) as coordinator:
            coordinator.resume({b"saved": REQUEST}.get, {})
            names.add((await next_launch(coordinator)).job)
    assert len(names) == MOST_RESTARTS + 1
    async with running(folder) as coordinator:
        coordinator.resume(pytest.fail, {})
        with pytest.raises(QueryError, match="stopped 6 times"):
            await coordinator.wait(job)


@asynchronous
async def test_a_planner_that_breaks_fails_only_its_job(_):
    class Broken(OneStage):
        def advance(self, measures, capacity):
            raise KeyError("c7")

    async with running() as coordinator:
        with pytest.raises(QueryError, match="Internal error in the scheduler: KeyError: 'c7'"):
            await coordinator.wait(await coordinator.submit(replace(REQUEST, plan=Broken())))
        job = await coordinator.submit(REQUEST)
        await finish_task(coordinator)
        assert await rows_of(coordinator, job) == [1, 2, 3]


@asynchronous
async def test_closing_waits_for_the_last_record_of_a_write(folder):
    async with running(folder) as coordinator:
        job = await coordinator.submit(replace(REQUEST, finisher=(write := Write())))
        write.may_return.set()
        await finish_task(coordinator)
        await coordinator.wait(job)
    async with running(folder) as coordinator:
        assert coordinator.status(job).committed


@asynchronous
async def test_a_write_that_is_released_while_it_commits_says_that_it_committed(_):
    async with running() as coordinator:
        job = await coordinator.submit(replace(REQUEST, finisher=(write := Write())))
        await finish_task(coordinator)
        await asyncio.to_thread(write.entered.wait, 60)
        coordinator.release(job)
        write.may_return.set()
        with pytest.raises(QueryError, match="Its write committed"):
            await rows_of(coordinator, job)


@asynchronous
async def test_a_cancelled_write_is_recorded_before_the_cancel_is_answered(folder):
    async with running(folder / "live") as coordinator:
        job = await coordinator.submit(replace(REQUEST, finisher=Write()))
        task = await next_launch(coordinator)
        assert await coordinator.cancel_durably(job)
        shutil.copytree(folder / "live", folder / "killed")
        coordinator.driver.tell(events.TaskReturned(0, task))
    async with running(folder / "killed") as coordinator:
        assert coordinator.status(job).state is JobState.CANCELLED
