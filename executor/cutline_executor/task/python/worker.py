"""A worker process: `python -m cutline_executor.task.python.worker SOCKET PARENT`.

It runs the whole fragment of a stage that calls a Python function, in a DuckDB of its own. DuckDB asks for 2,048 rows
at a time, which is too few for a trip between processes. So the worker reads files itself, and only shuffled inputs
and the output cross, in large batches.
"""

import ctypes
import os
import signal
import socket
import sys
import threading
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa

from cutline_common.plan.stages import Input
from cutline_common.storage.schemes import forget_listings
from cutline_executor.context import TaskContext
from cutline_executor.failures import query_error
from cutline_executor.task.database import TaskDatabase
from cutline_executor.task.fragment import FragmentRunner
from cutline_executor.task.python.calls import LoadedFunctions
from cutline_executor.task.python.messages import CallWindow, Failed, Finished, Need, Pipe, Rows, RunFragment, Start

_PR_SET_PDEATHSIG = 1


class Worker:
    def __init__(self, pipe: Pipe, start: Start) -> None:
        self._pipe = pipe
        self._storage = start.storage
        self._temp_dir = Path(start.temp_dir)
        self._database = TaskDatabase(start.storage, start.memory, self._temp_dir, start.config)
        self._functions = LoadedFunctions(self._database.connection)
        sys.path += [folder for folder in start.python_path if folder not in sys.path]

    def serve(self) -> pa.Table | None:
        """Do what the slot asks, until it sends rows. It may need a window function to make them."""
        while True:
            message, rows = self._pipe.receive()
            try:
                match message:
                    case RunFragment():
                        self._run(message)
                    case CallWindow():
                        self._call_window(message, rows)
                    case _:
                        return rows
            except Exception as error:
                failure = query_error(self._functions.explain(error), self._temp_dir)
                self._pipe.send(Failed(str(failure), failure.kind))

    def _run(self, request: RunFragment) -> None:
        task, stage = request.task, request.task.context.stage
        assert isinstance(stage.select, str)
        forget_listings()
        self._database.configure(task)
        for function in stage.functions:
            self._functions.declare(function)
        with self._database.cursor() as connection, self._database.cursor() as aside, ExitStack() as held:
            context = TaskContext(task, aside, request.memory, threading.Event(), self._temp_dir, self._storage)
            batches, schema = FragmentRunner(context, connection, self._read, held).open(stage.select)
            self._pipe.send(Rows(), pa.Table.from_batches([], schema))
            for batch in batches:
                self._pipe.send(Rows(), batch)
        counts = context.rows_in, context.bytes_in, context.bytes_spilled
        self._pipe.send(Finished(*counts, context.rejects, context.operators))

    def _read(self, source: Input) -> Generator[pa.RecordBatch, None, None]:
        while True:
            self._pipe.send(Need(source.name))
            if (rows := self.serve()) is None:
                return
            yield from rows.to_batches()

    def _call_window(self, request: CallWindow, rows: pa.Table) -> None:
        *arguments, result = (column.chunk(0) for column in rows.columns)
        offsets = memoryview(request.offsets).cast("q")
        answers = self._functions.window(request.function, arguments, offsets, result.type)
        self._pipe.send(Rows(), pa.record_batch([answers], ["result"]))


def main(descriptor: int, parent: int) -> None:
    if sys.platform == "linux":  # No thread could do this while a function holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    os.set_inheritable(descriptor, False)
    pipe = Pipe(socket.socket(fileno=descriptor))
    os.register_at_fork(after_in_child=pipe.close)  # Or the slot would not hear of this one's end.
    with suppress(ConnectionError):
        start, _ = pipe.receive()
        assert isinstance(start, Start)
        Worker(pipe, start).serve()
    os._exit(0)  # A function may have left threads.


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
