"""Runs the installed `cutline` command, in a pipe or on a terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time
from functools import partial
from pathlib import Path

from tests import waiting

CUTLINE = str(Path(sys.executable).with_name("cutline"))
PATIENCE = 90
eventually = partial(waiting.eventually, seconds=PATIENCE)


def environment(cluster=None, **variables):
    """This process's, without any setting of the developer's own."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CUTLINE_")}
    where = {"CUTLINE_SCHEDULER": cluster.address, "CUTLINE_TOKEN": cluster.token} if cluster else {}
    return kept | where | variables


def run(*arguments, env, **options):
    command = [CUTLINE, *map(str, arguments)]
    options = {"input": "", "stdout": subprocess.PIPE, **options}
    return subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True, timeout=PATIENCE, **options)


class Terminal:
    """`cutline` on a pseudo-terminal of its own, so that Ctrl-C is a key as well as a signal."""

    # A test run that was started in the background ignores SIGINT, and would pass that on.
    _ADOPT = (
        "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
        "os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"
    )

    def __init__(self, *arguments, env):
        self._screen, far = pty.openpty()
        fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 50, 120, 0, 0))
        env = env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        command = [sys.executable, "-c", self._ADOPT, CUTLINE, *arguments]
        self.process = subprocess.Popen(command, stdin=far, env=env)
        os.close(far)
        self._unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._screen)

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def expect(self, pattern):
        """Wait for text, whatever its colours, and forget all up to its end."""
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern.encode(), self._unread, re.DOTALL)):
            ready = select.select([self._screen], [], [], max(0, deadline - time.monotonic()))[0]
            assert ready, f"no {pattern!r} in {self._unread.decode(errors='replace')!r}"
            self._unread = re.sub(rb"\x1b\[[0-9;?]*[A-Za-z]", b"", self._unread + os.read(self._screen, 1 << 16))
        self._unread = self._unread[found.end() :]
        return found[0].decode()
