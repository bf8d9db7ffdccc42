"""A local cluster's handle on one of its processes. `node` is the other end."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from cutline_common.errors import CutlineError

_START_SECONDS = 120.0


class NodeProcess:
    """One process. Started again, it has the same folders, and a scheduler has the same port."""

    def __init__(self, role: str, options: dict[str, Any], folder: Path, log: Path | None) -> None:
        self.role = role
        self.options = options
        self.log = log  # None is standard error.
        self.address = ""
        self._folder = folder
        self._directory = os.getcwd()
        self._process: subprocess.Popen[bytes] | None = None
        self._spawning = threading.Lock()
        self._retired = False

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        self.spawn()
        self.instruct()
        self.await_ready()

    def spawn(self) -> None:
        self.kill()
        with self._spawning, self.log.open("ab") if self.log else nullcontext() as log:
            if self._retired:
                raise CutlineError("The local cluster has been closed.")
            # -P keeps the user's own modules off its path. Its own session keeps a terminal's Ctrl-C from it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cutline.local_cluster.node", self.role, str(self._folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._directory,
                bufsize=0,
                start_new_session=True,
            )

    def instruct(self) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # It has died, which `await_ready` will report.
            self._process.stdin.write(json.dumps(self.options, default=os.fspath).encode() + b"\n")

    def await_ready(self) -> None:
        assert self._process and self._process.stdout
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        if not poller.poll(_START_SECONDS * 1000):
            raise CutlineError(f"The local {self.role} was not ready within {_START_SECONDS:.0f} seconds.")
        answer = json.loads(self._process.stdout.readline() or "{}")
        if "address" not in answer:
            last_words = self.log.read_text(errors="replace")[-1000:].strip() if self.log else "see its log above"
            raise CutlineError(f"The local {self.role} did not start: {answer.get('error') or last_words}")
        self.address = answer["address"]

    def retire(self, seconds: float) -> None:
        """Stop it for good, giving it this long to tidy up."""
        with self._spawning:
            self._retired = True
        if seconds:
            self.terminate()
            self.thaw()
            with suppress(subprocess.TimeoutExpired):
                self.wait(seconds)
        self.kill()

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self.wait()

    def terminate(self) -> None:
        """Ask it to drain, without waiting."""
        self._signal(signal.SIGTERM)

    def interrupt(self) -> None:
        """Ask it to stop at once, without waiting."""
        self._signal(signal.SIGINT)

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def wait(self, timeout: float | None = None) -> int | None:
        """Wait for it to end, and return its exit code."""
        if self._process is None:
            return None
        code = self._process.wait(timeout)
        for pipe in (self._process.stdin, self._process.stdout):
            if pipe:
                pipe.close()
        return code

    def _signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)
