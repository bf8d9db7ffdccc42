"""The files in tables' folders that their logs may not list: those of unfinished writes, and replaced ones.

A file is noted before it can appear, and forgotten once it is in the log or deleted. So a restart finds them all.
"""

import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

import msgspec
import structlog

from cutline_common.errors import QueryError
from cutline_common.storage.schemes import filesystem_of
from cutline_scheduler.commit.receipts import keep_receipt
from cutline_scheduler.state_store import StateStore

_TABLE_WRITES = "table_writes"
_RETRY_SECONDS = 5.0
_FOLDER_LOCKS = 64

log = structlog.get_logger()


class TableEntry(msgspec.Struct, frozen=True):
    id: str  # Of the change.
    location: str
    address: tuple[str, ...] = ()  # The catalog, namespace and name of an Iceberg table.
    staging: str = ""
    added: tuple[str, ...] = ()  # They stay if it committed.
    retired: tuple[str, ...] = ()  # They stay only if the table still lists them.
    job: str = ""
    result: bytes = b""
    drops: bool = False  # It is about to drop the table.


# Whether the change committed, and the paths that must stay.
Inspect = Callable[[TableEntry], tuple[bool, Collection[str]]]


@dataclass
class _Ending:
    """Of one entry. Its `attempt` says whether it succeeded, and is told whether nobody can still be reading."""

    attempt: Callable[[bool], bool]
    session: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)


class TableJournal:
    def __init__(self, state: StateStore) -> None:
        self._state = state
        self._waiting: dict[str, _Ending] = {}  # By change.
        self._folder_locks = [threading.Lock() for _ in range(_FOLDER_LOCKS)]
        self._wakes = SimpleQueue[bool]()  # Unlike an event, it may be used while garbage is collected.

    def start(self, inspect: Inspect) -> None:
        """Clear up after the last scheduler. From now on, do so whenever a wait may be over."""
        for entry in self._entries():
            self.investigate(entry, inspect)
        threading.Thread(target=self._keep_reclaiming, name="reclaiming", daemon=True).start()

    def close(self) -> None:
        """No task will run again, and the state may not outlive the process."""
        self._wakes.put(False)
        self.reclaim(closing=True)
        for entry in self._entries():
            if entry.staging:
                with suppress(QueryError), self.arranging(entry.location):
                    filesystem_of(entry.staging).discard(entry.staging)

    @contextmanager
    def arranging(self, location: str) -> Iterator[None]:
        """Around changes to a table's folders, so that none is pruned just as a file is moved into it."""
        filesystem = filesystem_of(location)
        lock = nullcontext() if filesystem.remote else self._folder_locks[hash(location) % _FOLDER_LOCKS]
        with lock, filesystem.explained(location):
            yield

    def note(self, entry: TableEntry, *, durably: bool = False) -> None:
        (self._state.put_durably if durably else self._state.put)(
            _TABLE_WRITES, entry.id, msgspec.msgpack.encode(entry)
        )

    def settle(
        self, entry: TableEntry, garbage: Collection[str], unread: Callable[[], bool], session: str = ""
    ) -> None:
        """The outcome is known. Its garbage goes as soon as it is `unread`."""

        def attempt(closing: bool) -> bool:
            if ready := closing or not garbage or unread():
                self._end(entry, garbage)
            return ready

        self._begin(entry.id, _Ending(attempt, session))

    def investigate(self, entry: TableEntry, inspect: Inspect, ready: Callable[[], bool] = lambda: True) -> None:
        """The outcome is not known, so the table is asked, from when that is `ready` until it answers."""

        def attempt(closing: bool) -> bool:
            if not ready():
                return False
            committed, live = inspect(entry)
            if committed:
                self.committed(entry)
            self._end(entry, {*entry.retired, *(() if committed else entry.added)}.difference(live))
            return True

        self._begin(entry.id, _Ending(attempt))

    def added_files(self) -> set[str]:
        """Those of the writes that have yet to be settled."""
        return {path for entry in self._entries() if entry.id not in self._waiting for path in entry.added}

    def committed(self, entry: TableEntry) -> None:
        if entry.job:
            keep_receipt(self._state, entry.job, entry.result)

    def wake(self, _location: str) -> None:
        if self._waiting:
            self._wakes.put(True)

    def reclaim(self, session: str | None = None, *, closing: bool = False) -> None:
        """Delete what can go now, of one session's writes or of all."""
        for id, ending in list(self._waiting.items()):
            if session in (None, ending.session):
                with ending.lock:
                    if id in self._waiting and _succeeds(ending, closing=closing):
                        del self._waiting[id]

    def _entries(self) -> list[TableEntry]:
        return [msgspec.msgpack.decode(data, type=TableEntry) for data in self._state.entries(_TABLE_WRITES).values()]

    def _begin(self, id: str, ending: _Ending) -> None:
        if not _succeeds(ending):
            self._waiting[id] = ending
            self._wakes.put(True)  # Its last reader may have gone meanwhile.

    def _end(self, entry: TableEntry, garbage: Collection[str]) -> None:
        filesystem, inside = filesystem_of(entry.location), f"{entry.location}/"
        with self.arranging(entry.location):
            if entry.staging:
                filesystem_of(entry.staging).discard(entry.staging)
            if garbage:
                filesystem.remove(entry.location, [p.removeprefix(inside) for p in garbage if p.startswith(inside)])
                for path in (path for path in garbage if not path.startswith(inside)):
                    filesystem_of(path).remove(os.path.dirname(path), [os.path.basename(path)])
            filesystem.remove_if_empty(entry.location)
        self._state.delete(_TABLE_WRITES, entry.id)

    def _keep_reclaiming(self) -> None:
        while True:
            with suppress(Empty):
                if not self._wakes.get(timeout=_RETRY_SECONDS):
                    return
            self.reclaim()


def _succeeds(ending: _Ending, *, closing: bool = False) -> bool:
    try:
        return ending.attempt(closing)
    except Exception as error:  # The write's outcome is the same, and this is tried again.
        log.warning("write_not_settled", error=str(error))
        return False
