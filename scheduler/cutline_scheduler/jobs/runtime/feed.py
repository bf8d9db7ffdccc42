"""The latest lines of the log, for clients that follow it. A follower is only a position, so it costs no memory."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from cutline_common import logs
from cutline_scheduler.jobs.machine.commands import Log
from cutline_scheduler.jobs.requests import JobState, JobStatus

KEPT_BYTES = 8 << 20
PAGE_BYTES = 64 << 10
POLL_SECONDS = 0.1  # Followers look for news, so that logging never has to tell them.


@dataclass(frozen=True)
class Page:
    feed: str
    position: int  # Of the next line.
    lines: list[str]  # JSON objects.


class Feed:
    def __init__(self) -> None:
        self._id = secrets.token_hex(8)  # Positions start again after a restart.
        self._lines: deque[tuple[str, str, str]] = deque()  # Job, event and JSON.
        self._first = 0
        self._bytes = 0

    def add(self, line: Log) -> None:
        data = _encode(line)
        self._lines.append((line.fields.get("job_id", "").partition("-")[0], line.event, data))
        self._bytes += len(data)
        while self._bytes > KEPT_BYTES:
            self._bytes -= len(self._lines.popleft()[2])
            self._first += 1

    async def follow(self, feed: str, position: int, status: Callable[[], JobStatus] | None) -> AsyncIterator[Page]:
        """From a position in `feed`, or else from now. Given a job's `status`, its lines from its start to its end."""
        job = status().id if status else None
        notes = []
        if feed != self._id:
            position = 0 if feed else self._start_of(job) if job else self._end
            if feed:
                notes.append(_warning("scheduler_restarted", text="its last lines before that may be missing"))
            elif job and not any(each[:2] == (job, "job_submitted") for each in self._lines):
                notes.append(_warning("lines_missed", job_id=job, text="the job's first lines are no longer kept"))
        yield Page(self._id, position, notes)
        told_end = False
        while True:
            ended = status() if status else None
            await asyncio.sleep(POLL_SECONDS)  # Also for the last lines of a job that has just ended.
            while position < self._end:
                lines, position, has_end = self._read(position, job)
                told_end |= has_end
                if lines:
                    yield Page(self._id, position, lines)
                await asyncio.sleep(0)
            if ended and ended.state is not JobState.RUNNING:
                if not told_end:
                    yield Page(self._id, position, [_encode(finished_line(ended))])
                return

    @property
    def _end(self) -> int:
        return self._first + len(self._lines)

    def _start_of(self, job: str) -> int:
        """Older lines may be dropped at any moment, and its follower has missed nothing by that."""
        return next((at for at, line in enumerate(self._lines, self._first) if line[0] == job), self._end)

    def _read(self, position: int, job: str | None) -> tuple[list[str], int, bool]:
        """A page of lines, the position after them, and whether a job's end is among them."""
        lines, size, has_end = [], 0, False
        if (missed := self._first - position) > 0:
            whose = "of all jobs' lines" if job else "lines"
            text = f"{missed:,} {whose} were dropped before this client read them"
            lines.append(_warning("lines_missed", text=text))
            position = self._first
        for owner, event, data in islice(self._lines, position - self._first, None):
            position += 1
            if job in (None, owner):
                lines.append(data)
                has_end |= event == "job_finished"
                if (size := size + len(data)) > PAGE_BYTES:
                    break
        return lines, position, has_end


def finished_line(status: JobStatus) -> Log:
    fields = {"job_id": status.id, "state": status.state.value, "seconds": round(status.seconds, 6)}
    if status.error:
        failed_task = status.failed_task and vars(status.failed_task)
        return Log("info", "job_finished", fields | {"error": status.error, "failed_task": failed_task})
    return Log("info", "job_finished", fields | {"tasks": status.tasks, "rows": status.rows})


def _warning(event: str, **fields: str) -> str:
    return _encode(Log("warning", event, fields))


def _encode(line: Log) -> str:
    return logs.json_line({"event": line.event, **line.fields, "level": line.level, "timestamp": datetime.now(UTC)})
