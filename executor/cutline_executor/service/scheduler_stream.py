"""One stream to the scheduler, from registration until it breaks."""

import queue
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from operator import eq, ne

import grpc
import psutil

from cutline_common.plan.tasks import StageContext, Task
from cutline_common.proto import cluster_pb2 as pb
from cutline_common.proto.cluster_pb2_grpc import ClusterStub
from cutline_common.rpc import wire
from cutline_common.rpc.auth import Access
from cutline_executor.service.task_pool import TaskPool

PROGRESS_SECONDS = 0.5  # Heartbeats carry the tasks' progress, so they come this often while there are tasks.


class SchedulerStream:
    """`welcome`, `ready` and `obey` raise grpc.RpcError when the stream is refused or breaks."""

    def __init__(self, channel: grpc.Channel, access: Access, hello: pb.Register) -> None:
        self._outbox: queue.SimpleQueue[pb.FromExecutor | None] = queue.SimpleQueue()
        self._heartbeat_seconds = 1.0
        self._pool: TaskPool | None = None
        self.send(pb.FromExecutor(register=hello))
        self._call = ClusterStub(channel).Join(self._messages(), metadata=access.metadata)

    def send(self, message: pb.FromExecutor) -> None:
        self._outbox.put(message)

    def leave(self) -> None:
        """Say that the end of this stream is meant. The scheduler then ends the call."""
        self.send(pb.FromExecutor(draining=pb.Draining()))
        self._outbox.put(None)

    def close(self) -> None:
        self._outbox.put(None)
        self._call.cancel()

    def welcome(self) -> pb.Welcome:
        welcome: pb.Welcome = next(self._call).welcome
        self._heartbeat_seconds = welcome.heartbeat_seconds
        return welcome

    def ready(self, problems: list[str]) -> None:
        """Returns once the scheduler counts this executor in."""
        self.send(pb.FromExecutor(ready=pb.Ready(problems=problems)))
        next(self._call)

    def obey(self, pool: TaskPool) -> bool:
        """Pass on the scheduler's orders. Returns whether they ended with a dismissal."""
        self._pool = pool
        assembler = wire.Assembler[pb.FromScheduler]()
        contexts: defaultdict[str, dict[int, StageContext]] = defaultdict(dict)
        for message in filter(None, map(assembler.add, self._call)):
            match message.WhichOneof("body"):
                case "launch":
                    launch, id = message.launch, wire.decode_id(message.launch.id)
                    if launch.HasField("context"):
                        contexts[id.job][id.stage] = wire.decode_context(launch.context)
                    pool.launch(Task(id, contexts[id.job][id.stage], wire.decode_part(launch.part)))
                case "abort":
                    pool.abort(wire.decode_id(message.abort))
                case "recall":
                    pool.recall(wire.decode_id(message.recall))
                case "drop":
                    drop = message.drop
                    contexts.pop(drop.job, None)
                    pool.drop(drop.job, partial(ne, drop.keep_stage if drop.HasField("keep_stage") else None))
                case "drop_stage":
                    pool.drop(message.drop_stage.job, partial(eq, message.drop_stage.stage))
                case "dismiss":
                    return True
        return False

    def _messages(self) -> Iterator[pb.FromExecutor]:
        """gRPC runs this on a thread of its own, so heartbeats go out however busy the slots are."""
        process, due, beat = psutil.Process(), None, 0.0
        while True:
            try:
                message = self._outbox.get(timeout=due and max(0, due - time.monotonic()))
            except queue.Empty:
                tasks = self._pool.progress() if self._pool else []
                if not tasks and time.monotonic() < beat:
                    due = min(beat, time.monotonic() + PROGRESS_SECONDS)
                    continue
                message = pb.FromExecutor(heartbeat=pb.Heartbeat(resident_bytes=process.memory_info().rss, tasks=tasks))
            if message is None:
                return
            if message.WhichOneof("body") in ("ready", "heartbeat"):
                beat = time.monotonic() + self._heartbeat_seconds
                due = min(beat, time.monotonic() + PROGRESS_SECONDS)
            yield from wire.chunked(message)
