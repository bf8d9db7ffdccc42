"""A slot's workers. Each serves one connection, so that no other meets what its functions leave in the process."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.plan.functions import PythonFunction
from cutline_executor.context import TaskContext
from cutline_executor.task.fragment import ShuffleReader
from cutline_executor.task.python.messages import CallWindow, Finished, Need, Rows, RunFragment, Start
from cutline_executor.task.python.process import WorkerProcess

_KEPT = 2  # So that two connections can take turns in a slot without starting a process for each task.
_IDLE_SECONDS = 300.0


class Workers:
    """Only `interrupt` may be called from another thread than the slot's while that runs."""

    def __init__(self, start: Start, *, allowed: bool) -> None:
        self._start = start
        self._allowed = allowed
        self._idle: dict[str, WorkerProcess] = {}  # By owner, the longest idle first.
        self._busy: tuple[str, WorkerProcess] | None = None
        self._talking = False  # Whether a fragment has more to say.

    @contextmanager
    def serving(self) -> Iterator[None]:
        """The span of a task. A worker is kept only if nothing went wrong, and it has said all that it had to."""
        try:
            yield
            if self._busy and not self._talking:
                (owner, worker), self._busy = self._busy, None
                worker.used_at = time.monotonic()
                self._idle[owner] = worker
        finally:
            busy, self._busy, self._talking = self._busy, None, False
            if busy:
                busy[1].close()

    def fragment(
        self, context: TaskContext, read: ShuffleReader, held: ExitStack
    ) -> tuple[Iterator[pa.RecordBatch], pa.Schema]:
        """Run the stage's SQL in the worker, and `read` its shuffled inputs for it."""
        tables = held.enter_context(closing(self._output(context, read)))
        schema = next(tables).schema
        return (batch for table in tables for batch in table.to_batches()), schema

    def window(
        self, function: PythonFunction, arguments: Sequence[pa.Array], offsets: Sequence[int], type_: pa.DataType
    ) -> pa.Array:
        worker, columns = self._worker(function), [*arguments, pa.nulls(offsets[-1], type_)]
        request = CallWindow(function, np.asarray(offsets, np.int64).tobytes())
        worker.send(request, pa.record_batch(columns, [str(number) for number in range(len(columns))]))
        _, rows = worker.receive(function.name)
        assert rows is not None
        return rows.column(0).chunk(0)

    def interrupt(self) -> None:
        if busy := self._busy:
            busy[1].kill()

    def end_idle(self, kept: int = _KEPT) -> None:
        for owner, worker in list(self._idle.items()):
            if len(self._idle) > kept or time.monotonic() - worker.used_at > _IDLE_SECONDS:
                self._idle.pop(owner).close()

    def close(self) -> None:
        self.end_idle(kept=0)

    def _output(self, context: TaskContext, read: ShuffleReader) -> Generator[pa.Table, None, None]:
        task, stage = context.task, context.task.context.stage
        worker, names = self._worker(stage.functions[0]), " or ".join(each.name for each in stage.functions)
        self._talking = True
        without_sources = replace(task, context=msgspec.structs.replace(task.context, sources={}))
        worker.send(RunFragment(without_sources, context.memory))
        sources, inputs = {each.name: each for each in stage.inputs}, dict[str, Iterator[pa.RecordBatch]]()
        with ExitStack() as held:
            while True:
                with context.phase("python"):
                    message, rows = worker.receive(names)
                match message:
                    case Need(input=name):
                        if name not in inputs:
                            inputs[name] = held.enter_context(closing(read(sources[name])))
                        worker.send(Rows(), next(inputs[name], None))
                    case Finished():
                        self._talking = False
                        context.rows_in += message.rows_in
                        context.bytes_in += message.bytes_in
                        context.bytes_spilled += message.bytes_spilled
                        context.rejects, context.operators = message.rejects, message.operators
                        return
                    case _:
                        yield rows

    def _worker(self, function: PythonFunction) -> WorkerProcess:
        if not self._allowed:
            raise QueryError(
                f"This executor does not run Python functions such as {function.name}. "
                "Start every executor with --allow-python."
            )
        if not self._busy:
            worker = self._idle.pop(function.owner, None)
            if worker and not worker.alive:
                worker.close()
                worker = None
            if not worker:
                self.end_idle(kept=_KEPT - 1)
                temp_dir = f"{self._start.temp_dir}-python-{function.owner}"
                worker = WorkerProcess(msgspec.structs.replace(self._start, temp_dir=temp_dir))
            self._busy = function.owner, worker
        return self._busy[1]
