"""The routes of the web port: the page's files, the JSON that it draws, and the metrics. None changes anything."""

import asyncio
import ipaddress
import socket
import ssl
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from cutline_common.errors import QueryError
from cutline_common.rpc.auth import Access
from cutline_common.version import engine_version
from cutline_scheduler.frontends.web import login, metrics
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.jobs.requests import JobState

_STATIC = Path(__file__).with_name("static")
_LISTED_JOBS = 200
_LISTED_CHARACTERS = 300
_HEADERS = {
    # Nothing is loaded from elsewhere, and the browser refuses to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def serve(listening: socket.socket, tls: ssl.SSLContext | None, coordinator: Coordinator, access: Access) -> None:
    """Until it is cancelled."""
    api = _Api(coordinator)
    loopback = ipaddress.ip_address(listening.getsockname()[0]).is_loopback
    app = web.Application(middlewares=[login.guard(access, loopback=loopback)])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/", _page)
    app.router.add_get("/healthz", _health)
    app.router.add_get("/metrics", make_aiohttp_handler(metrics.registry(coordinator)))
    app.router.add_get("/api/cluster", api.cluster)
    app.router.add_get("/api/jobs/{id}", api.job)
    app.router.add_static("/static", _STATIC)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listening, ssl_context=tls).start()
        await asyncio.Future()
    finally:
        await runner.cleanup()


class _Api:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._version = engine_version()

    async def cluster(self, request: web.Request) -> web.Response:
        """Running jobs first. `find` is text to look for in a job's id, state or SQL."""
        find = request.query.get("find", "").casefold()
        jobs = self._coordinator.jobs()
        found = [job for job in jobs if not find or find in f"{job.id} {job.state} {job.sql}".casefold()]
        found.sort(key=lambda job: job.state is not JobState.RUNNING)
        listed = [replace(job, sql=job.sql[:_LISTED_CHARACTERS], by_stage=()) for job in found[:_LISTED_JOBS]]
        executors = self._coordinator.executors()
        return _json(version=self._version, now=time.time(), executors=executors, jobs=listed, found=len(found))

    async def job(self, request: web.Request) -> web.Response:
        job_id = request.match_info["id"]
        try:
            report = await self._coordinator.report(job_id)
        except QueryError as error:
            raise web.HTTPNotFound(text=str(error)) from None
        return _json(**report, now=time.time(), running=self._running(job_id))

    def _running(self, job_id: str) -> list[dict[str, Any]]:
        """The attempts that hold a slot now. A report has only those that have finished."""
        epoch = time.time() - time.monotonic()
        return [
            {
                "stage": id.stage,
                "task": id.task,
                "attempt": id.attempt,
                "executor": executor.name,
                "started_at": epoch + attempt.started,
                "progress": attempt.progress,
            }
            for executor in self._coordinator.driver.machine.pool.executors.values()
            for id, attempt in executor.attempts.items()
            if id.job.partition("-")[0] == job_id and attempt.started is not None
        ]


async def _page(_: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html")


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _json(**fields: Any) -> web.Response:
    return web.Response(body=msgspec.json.encode(fields), content_type="application/json")
