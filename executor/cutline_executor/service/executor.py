"""The executor process: it serves its outputs, and works for a scheduler whenever it can reach one."""

import gc
import importlib
import ipaddress
import queue
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import grpc
import structlog

from cutline_common import logs
from cutline_common.config import resources
from cutline_common.errors import CutlineError
from cutline_common.proto import cluster_pb2 as pb
from cutline_common.rpc.addresses import split_address
from cutline_common.rpc.auth import Access, ping_options
from cutline_common.rpc.shuffle_client import ShuffleClient
from cutline_common.rpc.wire import SCHEDULER_STOPPING
from cutline_common.storage.scope import Storage, make_private
from cutline_common.version import PROTOCOL_VERSION, engine_version
from cutline_executor.options import ExecutorOptions
from cutline_executor.service import tuning
from cutline_executor.service.scheduler_stream import SchedulerStream
from cutline_executor.service.task_pool import TaskPool
from cutline_executor.shuffle.server import ShuffleServer
from cutline_executor.shuffle.store import Store
from cutline_executor.task.slot import Slot

RECONNECT_SECONDS = 0.1
RECHECK_SECONDS = 5.0  # Between looks at data that could not be seen.
STOP_SECONDS = 3.0
LEAVE_SECONDS = 1.0  # For the scheduler to hear that this executor is going.
# Loading numba takes most of a second, and slows any task meanwhile. So it waits for a lull this long.
WARM_AFTER_SECONDS = 2.0
WARM_MODULES = (
    "cutline_common.keys.kernels",
    "cutline_executor.kernels.hash",
    "cutline_executor.kernels.scatter",
    "cutline_executor.kernels.frames",
    "cutline_executor.kernels.gather_strings",
    "cutline_executor.kernels.bit_packing",
    "cutline_executor.kernels.repeats",
)
REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNIMPLEMENTED)

News = queue.SimpleQueue[int | Exception | None]  # A signal, or the end.

log = structlog.get_logger()


def work(options: ExecutorOptions, news: News, on_ready: Callable[[str], None]) -> None:
    """Block until `news` brings SIGINT, or until drained after it brings SIGTERM."""
    logs.configure(options.log_format, options.log_level)
    split_address(options.scheduler)
    access = Access.of_node(options, options.listen)
    slots, memory = options.slots, options.memory
    tuning.tune()
    with ExitStack() as stack:
        folder = Path(options.work_dir or stack.enter_context(tempfile.TemporaryDirectory(prefix="cutline-")))
        store = stack.enter_context(closing(Store(folder.absolute(), resources.spare_memory(memory, slots))))
        make_private(folder)
        server = ShuffleServer(store, options.listen, access)
        stack.callback(server.stop)
        host, port = split_address(options.advertise or options.listen)
        hello = pb.Register(
            protocol_version=PROTOCOL_VERSION,
            engine_version=engine_version(),
            name=options.name or "",
            host="" if _is_wildcard(host) else host,
            port=(options.advertise and port) or server.port,
            slots=slots,
            memory=memory,
        )
        Executor(options, access, store, hello, news, on_ready).run()
    log.info("executor_stopped")


class Executor:
    def __init__(
        self,
        options: ExecutorOptions,
        access: Access,
        store: Store,
        hello: pb.Register,
        news: News,
        on_ready: Callable[[str], None],
    ) -> None:
        self._options = options
        self._access = access
        self._store = store
        self._hello = hello
        self._on_ready: Callable[[str], None] | None = on_ready
        self._news = news
        self._leaving = threading.Event()
        self._stream: SchedulerStream | None = None
        self._pool: TaskPool | None = None
        self._warmer = threading.Thread(target=_warm, args=(self._is_resting,), name="warm", daemon=True)

    def run(self) -> None:
        worker = threading.Thread(target=self._work, name="stream", daemon=True)
        worker.start()
        news = self._await_news()
        self._leaving.set()
        if news == signal.SIGTERM and self._stream and self._pool:
            log.info("executor_draining", seconds=self._options.drain_seconds)
            self._stream.send(pb.FromExecutor(draining=pb.Draining()))
            with suppress(queue.Empty):
                news = self._news.get(timeout=self._options.drain_seconds)
        if self._stream and self._pool:
            self._stream.leave()
            worker.join(LEAVE_SECONDS)
        if self._stream:
            self._stream.close()
        for thread in (worker, self._warmer):
            if thread.is_alive():
                thread.join(STOP_SECONDS)
        if isinstance(news, Exception):
            raise news

    def _await_news(self) -> int | Exception | None:
        while True:
            with suppress(queue.Empty):
                return self._news.get(timeout=0.5)
            if self._warmer.ident is None and self._is_resting():
                self._warmer.start()

    def _is_resting(self) -> bool:
        pool = self._pool
        return bool(pool and not pool.busy and time.monotonic() - pool.idle_since > WARM_AFTER_SECONDS)

    def _work(self) -> None:
        try:
            timeout: float | None = 0.0
            while timeout is not None:
                with self._access.channel(self._options.scheduler, ping_options(timeout)) as channel:
                    timeout = self._keep_joining(channel, timeout)
        except Exception as error:
            self._news.put(error)
        else:
            self._news.put(None)

    def _keep_joining(self, channel: grpc.Channel, timeout: float) -> float | None:
        """Returns the scheduler's timeout if that needs another channel: a channel's pings are set when it is made."""
        scheduler, patience = self._options.scheduler, self._options.connect_seconds
        absent_since = None
        while not self._leaving.is_set():
            stream = self._stream = SchedulerStream(channel, self._access, self._hello)
            try:
                welcome = stream.welcome()
                absent_since = None
                if ping_options(welcome.timeout_seconds) != ping_options(timeout):
                    return welcome.timeout_seconds
                if self._belong(stream, welcome):
                    return None
            except grpc.RpcError as error:
                if error.code() in REFUSALS:
                    raise CutlineError(
                        f"The scheduler at {scheduler} refused this executor: {error.details()}"
                    ) from None
                if absent_since is None and not self._leaving.is_set():
                    say = log.info if error.details() == SCHEDULER_STOPPING else log.warning
                    say("executor_unregistered", scheduler=scheduler, reason=error.details(), retrying=True)
                absent_since = absent_since or time.monotonic()
                if patience and time.monotonic() - absent_since > patience:
                    raise CutlineError(f"Cannot reach the scheduler at {scheduler}: {error.details()}") from None
            finally:
                stream.close()
            self._leaving.wait(RECONNECT_SECONDS)
        return None

    def _belong(self, stream: SchedulerStream, welcome: pb.Welcome) -> bool:
        """Work until the stream ends. The scheduler then forgets what was done here, so nothing is kept."""
        self._store.address = welcome.address
        storage = Storage(tuple(welcome.data), welcome.unrestricted)
        problems = _look_at(storage)
        memory, count = self._hello.memory, self._hello.slots
        share = resources.slot_memory(memory, count)
        with ExitStack() as stack:
            # By this deadline the scheduler has dropped a peer that is silent.
            client = stack.enter_context(closing(ShuffleClient(self._access, 10 * welcome.heartbeat_seconds)))
            folders = [self._store.folder / f"slot-{index}" for index in range(count)]
            slots = [
                stack.enter_context(closing(Slot(self._store, client, storage, share, each, self._options)))
                for each in folders
            ]
            pool = TaskPool(slots, self._store, stream.send)
            stack.callback(pool.close)
            stack.callback(stream.close)
            stack.callback(setattr, self, "_pool", None)
            stream.ready(problems)
            self._pool = pool
            log.info("executor_registered", executor=welcome.name, slots=count, memory=memory)
            for problem in problems:
                log.warning("executor_cannot_see_data", problem=problem)
            if problems:
                threading.Thread(target=self._recheck, args=(stream, storage, problems), daemon=True).start()
            if self._on_ready:
                self._on_ready(welcome.address)
                self._on_ready = None
            return stream.obey(pool)

    def _recheck(self, stream: SchedulerStream, storage: Storage, problems: list[str]) -> None:
        while problems and not self._leaving.wait(RECHECK_SECONDS) and stream is self._stream:
            if problems != (problems := _look_at(storage)):
                stream.send(pb.FromExecutor(ready=pb.Ready(problems=problems)))


def _look_at(storage: Storage) -> list[str]:
    problems = storage.problems()
    with suppress(OSError):  # Then it is one of the problems.
        storage.enter()
    return problems


def _is_wildcard(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_unspecified
    return False


def _warm(is_resting: Callable[[], bool]) -> None:
    """Load the commonest kernels, or after an install compile them, before a query has to wait for that."""
    for module in WARM_MODULES:
        while not is_resting():
            time.sleep(WARM_AFTER_SECONDS)
        importlib.import_module(module).warm()
    gc.collect()
    gc.freeze()
