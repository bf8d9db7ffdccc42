"""The Cluster service: each executor's stream, as events for the machine."""

import asyncio
import ipaddress
import itertools
from urllib.parse import unquote

import grpc
import structlog

from cutline_common.proto import cluster_pb2 as pb
from cutline_common.proto import cluster_pb2_grpc
from cutline_common.rpc import wire
from cutline_common.rpc.addresses import join_address, split_address
from cutline_common.storage.scope import Storage
from cutline_common.version import PROTOCOL_VERSION, engine_version
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.jobs.machine import events
from cutline_scheduler.jobs.machine.commands import Log
from cutline_scheduler.jobs.runtime.outbox import Outbox

HEARTBEATS_PER_TIMEOUT = 5
# Between Welcome and Ready an executor looks at the data, which may be in a slow object store.
REGISTRATION_SECONDS = 120
LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")

Context = grpc.aio.ServicerContext

log = structlog.get_logger()


def add_to(server: grpc.aio.Server, coordinator: Coordinator, storage: Storage) -> None:
    cluster_pb2_grpc.add_ClusterServicer_to_server(ClusterService(coordinator, storage), server)


class ClusterService(cluster_pb2_grpc.ClusterServicer):
    def __init__(self, coordinator: Coordinator, storage: Storage) -> None:
        self._driver = coordinator.driver
        self._timeout = coordinator.options.executor_timeout
        self._storage = storage
        self._engine_version = engine_version()
        self._numbers = itertools.count()

    async def Join(self, _requests: object, context: Context) -> None:
        joined = await self._register(context)
        outbox = self._driver.outboxes[joined.executor] = Outbox()
        outbox.messages.put_nowait(pb.FromScheduler(admitted=pb.Admitted()))
        self._driver.tell(joined)
        listening = asyncio.create_task(self._listen(joined, context))
        try:
            while message := await outbox.messages.get():
                for chunk in wire.chunked(message):
                    await context.write(chunk)
        except (grpc.aio.BaseError, grpc.aio.InternalError):
            return  # It went away in the middle of a write.
        finally:
            listening.cancel()
            self._driver.tell(events.Left(joined.executor))
        context.set_code(grpc.StatusCode.ABORTED)
        context.set_details(outbox.reason)

    async def _register(self, context: Context) -> events.Joined:
        hello = (await _expect(context, "register")).register
        if problem := self._problem_with(hello):
            log.warning("executor_refused", peer=context.peer(), reason=problem)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, problem)
        seen_host, _ = split_address(unquote(context.peer()).partition(":")[2])
        address = join_address(hello.host or seen_host, hello.port)
        name = hello.name or address
        welcome = pb.Welcome(
            name=name,
            address=address,
            heartbeat_seconds=self._timeout / HEARTBEATS_PER_TIMEOUT,
            timeout_seconds=self._timeout,
            data=self._storage.data,
            unrestricted=self._storage.unrestricted,
        )
        await context.write(pb.FromScheduler(welcome=welcome))
        problems = tuple((await _expect(context, "ready")).ready.problems)
        if any(each.address == address for each in self._driver.machine.pool.executors.values()):
            # It tries again, so it gets in when its former self has been dropped.
            await context.abort(grpc.StatusCode.ALREADY_EXISTS, f"Another executor is registered at {address}")
        about = {"executor": name, "address": address, "slots": hello.slots, "memory": hello.memory}
        self._driver.log(Log("info", "executor_registered", about))
        _log_problems(name, problems)
        if hello.host in LOOPBACK_HOSTS and not ipaddress.ip_address(seen_host).is_loopback:
            advice = "Other machines cannot fetch from it. Give it --listen 0.0.0.0:PORT"
            log.warning("executor_on_loopback", executor=name, peer=seen_host, advice=advice)
        return events.Joined(next(self._numbers), name, address, hello.slots, hello.memory, problems)

    def _problem_with(self, hello: pb.Register) -> str | None:
        if hello.protocol_version != PROTOCOL_VERSION:
            return f"The executor has protocol version {hello.protocol_version}, and the scheduler {PROTOCOL_VERSION}"
        if hello.engine_version != self._engine_version:
            return f"The executor has engine version {hello.engine_version}, and the scheduler {self._engine_version}"
        if not (hello.slots and hello.memory and hello.port):
            return "An executor must have slots, memory and a port"
        return None

    async def _listen(self, joined: events.Joined, context: Context) -> None:
        assembler = wire.Assembler[pb.FromExecutor]()
        try:
            while isinstance(piece := await context.read(), pb.FromExecutor):
                message = assembler.add(piece)
                if message and message.HasField("ready"):
                    _log_problems(joined.name, tuple(message.ready.problems))
                self._driver.tell(_event(joined.executor, message or pb.FromExecutor()))
        except (grpc.aio.BaseError, grpc.aio.InternalError):
            pass
        except Exception:
            log.exception("executor_misbehaved", executor=joined.name)
        self._driver.tell(events.Left(joined.executor))


async def _expect(context: Context, body: str) -> pb.FromExecutor:
    try:
        message = await asyncio.wait_for(context.read(), REGISTRATION_SECONDS)
    except TimeoutError:
        message = None
    if not isinstance(message, pb.FromExecutor) or message.WhichOneof("body") != body:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"Expected the message `{body}`")
    return message


def _event(executor: int, message: pb.FromExecutor) -> events.ExecutorEvent:
    match message.WhichOneof("body"):
        case "finished":
            finished = message.finished
            return events.TaskFinished(executor, wire.decode_id(finished.id), wire.decode_report(finished))
        case "failed":
            return events.TaskFailed(executor, wire.decode_id(message.failed.id), wire.decode_failure(message.failed))
        case "returned":
            return events.TaskReturned(executor, wire.decode_id(message.returned))
        case "ready":
            return events.ProblemsChanged(executor, tuple(message.ready.problems))
        case "draining":
            return events.Draining(executor)
    progress = tuple((wire.decode_id(each.id), wire.decode_progress(each)) for each in message.heartbeat.tasks)
    return events.Heard(executor, message.heartbeat.resident_bytes, progress)


def _log_problems(name: str, problems: tuple[str, ...]) -> None:
    for problem in problems:
        log.warning("executor_cannot_see_data", executor=name, problem=problem)
