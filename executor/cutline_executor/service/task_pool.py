"""The threads that run an executor's tasks, one for each slot, and the outputs that they leave."""

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import structlog

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.tasks import Task, TaskId
from cutline_common.proto import cluster_pb2 as pb
from cutline_common.readers.advice import without_column_name
from cutline_common.rpc import wire
from cutline_executor.shuffle.cache import InputCache
from cutline_executor.shuffle.store import Store
from cutline_executor.task.slot import Slot

INTERRUPT_SECONDS = 0.01
TIDY_SECONDS = 30.0

log = structlog.get_logger()


@dataclass
class _Running:
    slot: Slot
    cancelled: threading.Event = field(default_factory=threading.Event)


class TaskPool:
    """Every task that is launched is answered exactly once, through `send`."""

    def __init__(self, slots: list[Slot], store: Store, send: Callable[[pb.FromExecutor], None]) -> None:
        self.idle_since = time.monotonic()
        self._store = store
        self._cache = InputCache.of(store)
        self._send = send
        self._changed = threading.Condition()
        self._queue: OrderedDict[TaskId, Task] = OrderedDict()
        self._running: dict[TaskId, _Running] = {}
        self._outputs: defaultdict[str, list[TaskId]] = defaultdict(list)
        self._closed = False
        self._janitor = ThreadPoolExecutor(1, "janitor")  # Deleting a large file is slow.
        self._threads = [threading.Thread(target=self._work, args=(slot,), name="slot", daemon=True) for slot in slots]
        for thread in self._threads:
            thread.start()

    @property
    def busy(self) -> bool:
        return bool(self._running or self._queue)

    def progress(self) -> list[pb.TaskProgress]:
        """Takes no lock, so that nothing can hold up a heartbeat."""
        found = ((id, running.slot.progress()) for id, running in self._running.copy().items())
        return [wire.encode_progress(id, progress) for id, progress in found if progress]

    def launch(self, task: Task) -> None:
        with self._changed:
            self._queue[task.id] = task
            self._changed.notify()

    def recall(self, id: TaskId) -> None:
        with self._changed:
            if self._queue.pop(id, None):
                self._send(pb.FromExecutor(returned=wire.encode_id(id)))

    def abort(self, id: TaskId) -> None:
        with self._changed:
            self.recall(id)
            if (running := self._running.get(id)) and not running.cancelled.is_set():
                running.cancelled.set()
                threading.Thread(target=self._interrupt, args=(id,), name="interrupt", daemon=True).start()

    def drop(self, job: str, goes: Callable[[int], bool]) -> None:
        """The tasks of the stages that go have been aborted. One that still runs deletes its own output."""
        self._cache.drop(job, goes)
        with self._changed:
            outputs = self._outputs.pop(job, [])
            if kept := [id for id in outputs if not goes(id.stage)]:
                self._outputs[job] = kept
        self._janitor.submit(self._delete, [id for id in outputs if goes(id.stage)])

    def close(self) -> None:
        """Abort every task, wait for it, and delete every output."""
        with self._changed:
            self._closed = True
            for id in [*self._queue, *self._running]:
                self.abort(id)
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()
        self._janitor.shutdown()
        self._cache.clear()
        for job in self._store.jobs():
            self._store.drop_job(job)

    def _delete(self, outputs: list[TaskId]) -> None:
        for id in outputs:
            self._store.drop_output(id)

    def _interrupt(self, id: TaskId) -> None:
        # DuckDB forgets an interrupt that comes between two statements. The lock keeps this from the next task.
        while True:
            with self._changed:
                if not (running := self._running.get(id)):
                    return
                running.slot.interrupt()
            time.sleep(INTERRUPT_SECONDS)

    def _work(self, slot: Slot) -> None:
        while True:
            slot.workers.end_idle()
            with self._changed:
                if not self._changed.wait_for(lambda: self._queue or self._closed, TIDY_SECONDS):
                    continue
                if self._closed:
                    return
                id, task = self._queue.popitem(last=False)
                running = self._running[id] = _Running(slot)
            answer = _run(task, running)
            with self._changed:
                del self._running[id], task
                self.idle_since = time.monotonic()
                keep = answer.HasField("finished") and not running.cancelled.is_set()
                if keep:
                    self._outputs[id.job].append(id)
                self._send(answer)
            if not keep:
                self._store.drop_output(id)


def _run(task: Task, running: _Running) -> pb.FromExecutor:
    id = task.id
    try:
        return pb.FromExecutor(finished=wire.encode_report(id, running.slot.run(task, running.cancelled)))
    except QueryError as error:
        failure = pb.FromExecutor(failed=wire.encode_failure(id, error))
    except Exception as error:
        log.exception("internal_error")
        internal = QueryError(f"Internal error in an executor: {type(error).__name__}: {error}", ErrorKind.INTERNAL)
        failure = pb.FromExecutor(failed=wire.encode_failure(id, internal))
    if not running.cancelled.is_set():
        where = {"job_id": id.job, "stage": id.stage, "task": id.task, "attempt": id.attempt}
        kind = pb.ErrorKind.Name(failure.failed.kind).lower()
        log.info("task_failed", **where, kind=kind, error=without_column_name(failure.failed.message))
    return failure
