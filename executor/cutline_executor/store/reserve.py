"""Deleted files that are kept open for a few seconds, so that their page cache goes straight to the next writes.

A virtual machine may give free pages back to its host within seconds, and writing to one of those then costs several
times as much. Pages that are freed just before a write are still the machine's own.
"""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from cutline_common.settings import MIB

SMALLEST_FILE = 4 * MIB
MOST_BYTES = 1024 * MIB
MOST_OF_FREE_SPACE = 0.05
LINGER_SECONDS = 20.0  # Linux would start to write the pages to disk at 30.


class Reserve:
    def __init__(self) -> None:
        self.size = 0
        self._files: list[tuple[int, int]] = []  # Descriptor and size, oldest first.
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    def delete(self, path: Path) -> None:
        """The name goes at once."""
        with suppress(OSError):
            if (size := path.stat().st_size) >= SMALLEST_FILE:
                room = min(MOST_BYTES, int(shutil.disk_usage(path).free * MOST_OF_FREE_SPACE))
                self._keep(os.open(path, os.O_WRONLY), size, room)
        with suppress(OSError):
            path.unlink()

    def _keep(self, descriptor: int, size: int, room: int) -> None:
        with self._lock:
            self._files.append((descriptor, size))
            self.size += size
            self.release(self.size - room)
            self._stop_timer()
            self._timer = threading.Timer(LINGER_SECONDS, self.clear)
            self._timer.daemon = True
            self._timer.start()

    def release(self, size: int) -> None:
        """Free this many bytes, as far as there are any."""
        with self._lock:
            while size > 0 and self._files:
                descriptor, held = self._files.pop(0)
                freed = min(size, held)
                if freed < held:
                    self._files.insert(0, (descriptor, held - freed))
                    os.ftruncate(descriptor, held - freed)
                else:
                    os.close(descriptor)
                size -= freed
                self.size -= freed

    def clear(self) -> None:
        with self._lock:
            self.release(self.size)
            self._stop_timer()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
