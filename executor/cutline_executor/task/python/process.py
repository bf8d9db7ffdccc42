"""A slot's handle on one worker process."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_executor.task.python.messages import Failed, Message, Pipe, Start


class WorkerProcess:
    """The kernel kills it when the thread that started it ends."""

    def __init__(self, start: Start) -> None:
        self.used_at = time.monotonic()
        self._killed = False
        self._temp_dir = start.temp_dir
        near, far = socket.socketpair()
        with far:
            # -P keeps the data folder off its path, and -u lets what a function prints be seen at once.
            self._process = subprocess.Popen(
                [sys.executable, "-Pu", "-m", f"{__package__}.worker", str(far.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[far.fileno()],
                start_new_session=True,
            )
        self._pipe = Pipe(near)
        self.send(start)

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    def send(self, message: Message, rows: pa.RecordBatch | None = None) -> None:
        with suppress(ConnectionError):  # `receive` will say how it ended.
            self._pipe.send(message, rows)

    def receive(self, names: str) -> tuple[Message, pa.Table | None]:
        """`names` are those of the functions that are at work."""
        try:
            message, rows = self._pipe.receive()
        except ConnectionError:
            self.kill()
            raise QueryError(f"The process that ran the Python function {names} {self._ending()}") from None
        if isinstance(message, Failed):
            raise QueryError(message.message, message.kind)
        return message, rows

    def kill(self) -> None:
        """With the processes that a function has started. Any thread may call it."""
        self._killed = True
        if self._process.returncode is None:  # Until it is waited for, no other process can have its id.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._pipe.close()
        shutil.rmtree(self._temp_dir, ignore_errors=True)

    def _ending(self) -> str:
        status = self._process.wait()
        if status >= 0:
            return f"exited with status {status}"
        if status == -signal.SIGKILL:
            return "was killed, perhaps because memory ran out"
        return f"crashed: {signal.strsignal(-status)}"
