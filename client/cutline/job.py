"""A submitted statement, and the events that tell of it."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from cutline.errors import CutlineWarning, Unreachable
from cutline.result import Result
from cutline.transport.channel import ResultHandle
from cutline.transport.delivery import Delivery
from cutline.transport.read_ahead import ReadAhead
from cutline_common.errors import CutlineError
from cutline_common.proto import client_pb2 as pb


@dataclass(frozen=True)
class StageProgress:
    id: int
    tasks: int
    running: int
    finished: int
    rows: int
    # Of its running tasks: the sum of the shares that they have done, and the rows that they have read and made.
    running_done: float = 0.0
    running_rows_in: int = 0
    running_rows_out: int = 0


@dataclass(frozen=True)
class Progress:
    job_id: str
    state: str
    seconds: float
    stages: tuple[StageProgress, ...]


class Job:
    def __init__(
        self,
        delivery: Delivery,
        job_id: str,
        notices: list[str],
        *,
        owned: bool,
        events: Iterator[pb.Event] | None = None,
    ) -> None:
        self.id = job_id  # Empty for a statement that ended without a job, such as SET.
        self._delivery = delivery
        self._link = delivery.link
        self._notices = notices
        self._warned = 0
        self._owned = owned  # Whether to free the result once it has been read.
        self._claim: ResultHandle | None = None
        self._opened = events
        self._schema = pa.schema([])
        self._parts: list[pb.Part] = []
        self._ended = not job_id
        self._result: Result | None = None
        if events:  # A caller who waits from the start, and leaves, has no use for the job.
            self._take_claim()

    def watch(self) -> Iterator[Progress]:
        """Progress, up to the job's end. Raises the error of a job that fails."""
        for event in self._events():
            if event.HasField("status"):
                yield self._progress(event.status)

    def result(self, on_progress: Callable[[Progress], None] | None = None) -> Result:
        """Wait for the job. Ctrl-C cancels it."""
        if self._result is None:
            with self._cancelling_on_interrupt(), closing(ReadAhead()) as ahead:
                for event in () if self._ended else self._events():
                    if event.HasField("part"):
                        ahead.offer(event.part, partial(self._delivery.read, event.part, self._schema))
                    elif event.HasField("status") and on_progress:
                        on_progress(self._progress(event.status))
            claim = self._take_claim()
            self._result = Result(self._delivery, self.id, self._schema, self._parts, self._notices, claim, ahead)
            self.warn()
        return self._result

    def batches(self) -> pa.RecordBatchReader:
        """The rows in order, starting while the last stage still runs. An error in it is raised by the reader."""
        if self._ended:
            return self.result().batches()
        parts = (event.part for event in self._events() if event.HasField("part"))
        with self._cancelling_on_interrupt():
            first = list(itertools.islice(parts, 1))  # The schema comes just before it.

        def read() -> Iterator[pa.RecordBatch]:
            with self._cancelling_on_interrupt():
                yield from self._delivery.stream(self.id, itertools.chain(first, parts), self._schema, ReadAhead())
            self.warn()

        self._take_claim()
        return pa.RecordBatchReader.from_batches(self._schema, read())

    def cancel(self) -> bool:
        """Returns whether the job was still running."""
        request = pb.CancelRequest(job_id=self.id)
        return bool(self.id) and self._link.persist(lambda: self._link.call("Cancel", request)).was_running

    def report(self) -> dict[str, Any]:
        """The report so far."""
        return self._delivery.report(self.id)

    def warn(self) -> None:
        fresh, self._warned = self._notices[self._warned :], len(self._notices)
        for notice in fresh:
            warnings.warn(notice, CutlineWarning, stacklevel=4)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def _progress(self, status: pb.JobStatus) -> Progress:
        stages = tuple(StageProgress(**as_dict(stage)) for stage in status.stages)
        return Progress(self.id, status.state, status.seconds, stages)

    def _take_claim(self) -> ResultHandle | None:
        if self.id and self._owned and not self._claim:
            self._claim = ResultHandle(self._link, self.id)
        return self._claim

    def _events(self) -> Iterator[pb.Event]:
        for event in self._stream():
            match event.WhichOneof("body"):
                case "schema":
                    self._schema = pa.ipc.read_schema(pa.py_buffer(event.schema))
                    self._parts = []
                case "part":
                    self._parts[event.part.index :] = [event.part]
                case "status":
                    self._notices.extend(each for each in event.status.warnings if each not in self._notices)
                    self._ended = event.status.state == "succeeded"
            yield event

    def _stream(self) -> Iterator[pb.Event]:
        opened, self._opened = self._opened, None
        if opened:
            with suppress(Unreachable):
                yield from opened
        if self.id and not (opened and self._ended):
            yield from self._link.resumable("Watch", lambda: pb.JobRef(job_id=self.id, session=self._link.session))

    @contextmanager
    def _cancelling_on_interrupt(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            with suppress(CutlineError):
                self._link.call("Cancel", pb.CancelRequest(job_id=self.id), self._link.timeout)
            raise


def as_dict(message: Any) -> dict[str, Any]:
    """Unlike protobuf's own conversion, this leaves 64-bit numbers as numbers."""

    def plain(value: Any) -> Any:
        if isinstance(value, str | int | float):
            return value
        return as_dict(value) if hasattr(value, "DESCRIPTOR") else [plain(item) for item in value]

    return {
        name: None if field.has_presence and not message.HasField(name) else plain(getattr(message, name))
        for name, field in message.DESCRIPTOR.fields_by_name.items()
    }
