"""The scheduler process: one port for clients and executors."""

import asyncio
import gc
import importlib
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from pathlib import Path

import grpc
import structlog
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from cutline_common import logs
from cutline_common.config import malloc
from cutline_common.config.settings import MIB
from cutline_common.proto import client_pb2, cluster_pb2
from cutline_common.rpc.addresses import join_address, split_address
from cutline_common.rpc.auth import Access, ping_options
from cutline_common.storage.scope import Storage, make_private
from cutline_scheduler.frontends.flight_sql import service as flight_sql
from cutline_scheduler.frontends.grpc import client, cluster
from cutline_scheduler.frontends.grpc.token_check import TokenCheck
from cutline_scheduler.frontends.web.listener import WebListener
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.options import SchedulerOptions
from cutline_scheduler.session.sessions import Sessions
from cutline_scheduler.state_store import StateStore

SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", 64 * MIB),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    # A whole cluster registers at once after a restart.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
)
GRPC_PING_SECONDS = 60  # What a gRPC server allows by default.

log = structlog.get_logger()


def serve(options: SchedulerOptions, on_ready: Callable[[str], None] = lambda address: None) -> None:
    """Block until SIGTERM or SIGINT. Call it on the main thread."""
    logs.configure(options.log_format, options.log_level)
    access = Access.of_node(options, options.listen, *filter(None, [options.web_address]))
    access = replace(access, read_only_token=options.read_only_token)
    storage = Storage(options.data, options.unrestricted)
    state_dir = Path(options.state_dir).absolute() if options.state_dir else None
    # A thread that plans must hand the interpreter back to the event loop quickly.
    sys.setswitchinterval(0.001)
    malloc.keep_freed(16 * MIB)  # Or each message of a relayed result would be made in fresh pages.
    with closing(StateStore(state_dir)) as state:
        if state_dir:
            make_private(state_dir)
        storage.enter()
        uvloop.run(_serve(options, access, storage, state, on_ready))


async def _serve(
    options: SchedulerOptions, access: Access, storage: Storage, state: StateStore, on_ready: Callable[[str], None]
) -> None:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)

    # Heartbeats say which executors are silent. gRPC's own pings must not give up on one first.
    pings = ping_options(max(GRPC_PING_SECONDS, 2 * options.executor_timeout))
    server = grpc.aio.server(interceptors=[TokenCheck(access)], options=SERVER_OPTIONS + pings)
    address = join_address(split_address(options.listen)[0], access.bind(server, options.listen))
    async with AsyncExitStack() as stack:
        stack.push_async_callback(server.stop, 0.1)
        coordinator = Coordinator(options, state, access)
        sessions = Sessions(coordinator, storage, state)
        stack.callback(sessions.close)
        stack.callback(asyncio.create_task(sessions.keep_expiring()).cancel)
        stack.push_async_callback(coordinator.close)
        coordinator.resume(sessions.replan, sessions.catalog.journal.receipts())

        web_url = ""
        if options.web_address:
            web = WebListener(options.web_address, coordinator, access)
            stack.push_async_callback(web.close)
            web_url = web.url
        cluster.add_to(server, coordinator, storage)
        client.add_to(server, coordinator, sessions, access, web_url)
        flight_sql.add_to(server, coordinator, sessions, access)
        probes = _add_standard_services(server)
        await server.start()
        for problem in await asyncio.to_thread(storage.problems):
            log.warning("scheduler_cannot_see_data", problem=problem)
        log.info(
            "scheduler_listening", address=address, web=web_url, data=list(storage.data), tls=bool(access.tls_cert)
        )
        # The modules need no collecting, and a wide job's many small records make full collections slow.
        gc.freeze()
        gc.set_threshold(10_000)
        on_ready(address)
        await asyncio.to_thread(importlib.import_module, "prometheus_client")  # Or the first job to end would load it.

        if await signals.get() == signal.SIGTERM:
            await probes.enter_graceful_shutdown()
            waits = [asyncio.create_task(coordinator.drain()), asyncio.create_task(signals.get())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    log.info("scheduler_stopped")


def _add_standard_services(server: grpc.aio.Server) -> health.aio.HealthServicer:
    probes = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(probes, server)
    files = [cluster_pb2.DESCRIPTOR, client_pb2.DESCRIPTOR, health_pb2.DESCRIPTOR]
    names = [service.full_name for file in files for service in file.services_by_name.values()]
    reflection.enable_server_reflection([*names, reflection.SERVICE_NAME], server)
    return probes
