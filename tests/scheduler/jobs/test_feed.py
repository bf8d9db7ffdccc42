"""What a follower of the log is given when it is slow, late, or back after a restart."""

import asyncio
import json
import tracemalloc

import pytest

from cutline_scheduler.jobs.machine.commands import Log
from cutline_scheduler.jobs.requests import JobState, JobStatus
from cutline_scheduler.jobs.runtime import feed


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(feed, "KEPT_BYTES", 10_000)
    monkeypatch.setattr(feed, "POLL_SECONDS", 0)


def add(log, numbers, job="a"):
    for number in numbers:
        log.add(Log("info", "task_finished", {"job_id": job, "task": number}))


def lines(*pages):
    return [json.loads(line) for page in pages for line in page.lines]


def test_a_stalled_follower_costs_no_memory_and_is_told_how_much_it_missed():
    async def scene():
        log = feed.Feed()
        add(log, [-1])
        pages = log.follow("", 0, None)
        assert lines(await anext(pages)) == []
        tracemalloc.start()
        add(log, range(5000))
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held, lines(await anext(pages))

    held, (notice, *rest) = asyncio.run(scene())
    assert held < 100_000
    assert notice["event"] == "lines_missed"
    missed = int(notice["text"].split()[0].replace(",", ""))
    assert [line["task"] for line in rest] == list(range(missed, 5000))


def test_a_follower_resumes_without_a_gap_and_is_told_of_a_restart():
    async def resumed(log, page):
        pages = log.follow(page.feed, page.position, None)
        return [line.get("task", line["event"]) for line in lines(await anext(pages), await anext(pages))]

    async def scene():
        log, successor = feed.Feed(), feed.Feed()
        add(log, range(3))
        page = await anext(log.follow("", 0, None))
        add(log, [3, 4])
        add(successor, [5])
        return await resumed(log, page), await resumed(successor, page)

    assert asyncio.run(scene()) == ([3, 4], ["scheduler_restarted", 5])


def test_a_job_whose_lines_are_gone_still_has_its_end():
    async def scene():
        log = feed.Feed()
        add(log, range(3), job="other")
        return [page async for page in log.follow("", 0, lambda: JobStatus("a", "", JobState.SUCCEEDED, 0.0))]

    assert [line["event"] for line in lines(*asyncio.run(scene()))] == ["lines_missed", "job_finished"]


def test_a_jobs_follower_misses_nothing_when_older_lines_are_dropped():
    async def scene():
        log = feed.Feed()
        add(log, range(500), job="other")
        log.add(Log("info", "job_submitted", {"job_id": "a"}))
        pages = log.follow("", 0, lambda: JobStatus("a", "", JobState.SUCCEEDED, 0.0))
        first = await anext(pages)
        add(log, range(5), job="other")
        return [first, *[page async for page in pages]]

    assert [line["event"] for line in lines(*asyncio.run(scene()))] == ["job_submitted", "job_finished"]
