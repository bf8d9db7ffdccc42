"""Which versions are being read, so that the files that they need are not deleted.

A hold on a version also protects every later one. So whoever has committed version n, and then finds no lower number
in use, may delete the files that it removed.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable
from itertools import count

from cachetools import LRUCache

from cutline_scheduler.sources.lake.table import Version

_lock = threading.RLock()  # The garbage collector may end a hold at any point.
_held: dict[str, Counter[int]] = {}
_clock = count(1)
_asked: LRUCache[str, int] = LRUCache(100_000)  # When each table's versions in use were last asked for.
_listeners: list[Callable[[str], None]] = []
_of_plans: "weakref.WeakKeyDictionary[object, list[VersionHold]]" = weakref.WeakKeyDictionary()


class VersionHold:
    """Keeps a version's files until it is released, or dropped."""

    def __init__(self, location: str, number: int) -> None:
        self.location, self.number = location, number
        with _lock:
            _held.setdefault(location, Counter())[number] += 1
        self.release = weakref.finalize(self, _end, location, number)
        self.release.atexit = False


def hold(version: Version) -> VersionHold:
    return VersionHold(version.location, version.number)


def held(resolve: Callable[[], Version]) -> tuple[Version, VersionHold]:
    """A version, held since before anyone could have found it unused."""
    started = next(_clock)
    version = resolve()
    first = hold(version)
    with _lock:
        overtaken = _asked.get(version.location, 0) > started
    if not overtaken:
        return version, first
    try:
        version = resolve()  # It is no earlier, so the first hold has covered it from the start.
        return version, hold(version)
    finally:
        first.release()


def versions_in_use(location: str) -> frozenset[int]:
    with _lock:
        _asked[location] = next(_clock)
        return frozenset(dict.copy(_held.get(location, {})))


def on_release(listener: Callable[[str], None]) -> Callable[[], None]:
    """Tell it a table's location, on any thread, when a version goes out of use. Returns what ends that."""
    _listeners.append(listener)
    return lambda: ignore_releases(listener)


def ignore_releases(listener: Callable[[str], None]) -> None:
    _listeners.remove(listener)


def keep(plan: object, holds: list[VersionHold]) -> None:
    """These last for as long as a job may run a task of the plan."""
    with _lock:
        _of_plans.setdefault(plan, []).extend(holds)


def release(plan: object) -> None:
    with _lock:
        holds = _of_plans.pop(plan) if plan in _of_plans else []
    for each in holds:
        each.release()


def _end(location: str, number: int) -> None:
    with _lock:
        numbers = _held[location]
        numbers[number] -= 1
        if numbers[number]:
            return
        del numbers[number]
        if not numbers:
            del _held[location]
    for listener in tuple(_listeners):
        listener(location)
