"""The jobs in the state folder. One thread does the SQL, in the order in which it was asked for."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from cutline_scheduler.jobs.machine.records import JobRecord, Phase
from cutline_scheduler.jobs.requests import JobStatus
from cutline_scheduler.state_store import StateStore


class History:
    def __init__(self, state: StateStore, limit: int) -> None:
        self._state = state
        self._limit = limit
        self._thread = ThreadPoolExecutor(1, "history")
        rows = state.execute("SELECT status FROM jobs WHERE phase = ? ORDER BY number", Phase.ENDED.value)
        self.ended = {status.id: status for status in (_status(data) for (data,) in rows)}

    def unfinished(self) -> list[JobRecord]:
        query = "SELECT status, phase, restarts, recipe FROM jobs WHERE phase != ? ORDER BY number"
        rows = self._state.execute(query, Phase.ENDED.value)
        return [JobRecord(_status(status), Phase(phase), n, saved or b"") for status, phase, n, saved in rows]

    def begin(self, record: JobRecord) -> asyncio.Future[Any]:
        """The column `recipe` holds the saved request."""
        status = record.status
        return self._later(
            self._state.execute,
            "INSERT OR REPLACE INTO jobs (id, phase, status, recipe, restarts) VALUES (?, ?, ?, ?, ?)",
            *(status.id, record.phase.value, msgspec.json.encode(status), record.saved_request, record.restarts),
        )

    async def update(self, status: JobStatus, phase: Phase, report: dict[str, Any] | None = None) -> None:
        """A report, once stored, stays until another is given."""
        oldest: list[str] = []
        if phase is Phase.ENDED:
            self.ended[status.id] = status
            while len(self.ended) > self._limit:  # The last scheduler's limit may have been higher.
                oldest.append(self.ended.pop(next(iter(self.ended))).id)
        await self._later(self._update, status, phase, report, oldest)

    async def report(self, job_id: str) -> dict[str, Any] | None:
        rows = await self._later(self._state.execute, "SELECT report FROM jobs WHERE id = ?", job_id)
        return _report(rows[0][0]) if rows and rows[0][0] else None

    def close(self) -> None:
        self._thread.shutdown()

    def _later(self, work: Callable[..., Any], *arguments: object) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _update(self, status: JobStatus, phase: Phase, report: dict[str, Any] | None, oldest: list[str]) -> None:
        self._state.execute(
            """INSERT INTO jobs (id, phase, status, report) VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
            SET phase = excluded.phase, status = excluded.status, report = coalesce(excluded.report, report),
                recipe = CASE WHEN excluded.phase != 'ended' THEN recipe END""",
            *(status.id, phase.value, msgspec.json.encode(status), report and msgspec.json.encode(report)),
        )
        for job_id in oldest:
            self._state.execute("DELETE FROM jobs WHERE id = ?", job_id)


def _status(data: bytes) -> JobStatus:
    return msgspec.json.decode(data, type=JobStatus)


def _report(data: bytes) -> dict[str, Any]:
    """One that was stored in format 1 gets the fields that it lacks."""
    report = {"failed_task": None} | msgspec.json.decode(data)
    for stage in report["stages"]:
        if "title" not in stage:
            heading = stage.setdefault("outline", "").partition("\n")[0]
            stage |= {"title": stage["output"], "destination": heading.partition(" -> ")[2] or stage["output"]}
            stage |= {"operators": [], "tasks_profiled": 0, "hot_keys": [], "in_place": False}
    return report
