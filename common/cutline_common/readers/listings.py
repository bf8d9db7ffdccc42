"""The files that a path stands for, as a statement sees them: one version, however often it names them."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from cutline_common.plan.scans import Format
from cutline_common.readers.folders import find_files
from cutline_common.storage.paths import fixed_folder, only_match
from cutline_common.storage.schemes import real_path
from cutline_common.storage.scope import Storage


class Request(NamedTuple):
    """What `find_files` is asked."""

    path: str
    format: Format | None
    skipped: frozenset[str] = frozenset()
    sole: bool = False

    def listed(self, storage: Storage) -> list[str]:
        return find_files(self.path, self.format, storage, self.skipped, self.sole)


@dataclass
class Listings:
    started: float = field(default_factory=time.monotonic)
    found: dict[Request, list[str]] = field(default_factory=dict)
    roots: dict[Request, str] = field(default_factory=dict)  # Of the folders and globs among them.
    torn: bool = False  # They are of more than one version.

    @property
    def paths(self) -> set[str]:
        return {request.path for request in self.found}

    def restart(self) -> None:
        self.started, self.found, self.roots, self.torn = time.monotonic(), {}, {}, False

    def find(self, request: Request, storage: Storage) -> list[str]:
        if request in self.found:
            return self.found[request]
        path, started = request.path, time.monotonic()
        found = request.listed(storage)
        if only_match(path) is not None and found in ([path], [storage.absolute(path)]):
            return found  # One file, which its version guards.
        root = _root(fixed_folder(storage.absolute(path)))
        for other, theirs in self.roots.items():
            if _overlap(root, theirs):
                self.torn = self.torn or other.listed(storage) != self.found[other]
        # A whole commit may fall between the start of a long listing and its end.
        if any(ended >= started and _overlap(root, target) for target, ended in tuple(_commits)):
            self.torn = self.torn or request.listed(storage) != found
        self.found[request], self.roots[request] = found, root
        return found


def note_commit(target: str) -> None:
    _commits.append((_root(target), time.monotonic()))


def folder_of(paths: Sequence[str]) -> str | None:
    """The folder whose files these are, if the statement named one."""
    listings = _current.get() or Listings()
    folders = (request.path for request, found in listings.found.items() if found == list(paths))
    return next((path for path in folders if only_match(path) is not None), None)


def _root(folder: str) -> str:
    return f"{real_path(folder).rstrip('/')}/"


def _overlap(first: str, second: str) -> bool:
    return first.startswith(second) or second.startswith(first)


_commits: deque[tuple[str, float]] = deque(maxlen=1024)  # This process's latest, each with when it ended.
_current: ContextVar[Listings | None] = ContextVar("listings", default=None)
_watcher: ContextVar[Callable[[Request, list[str]], None] | None] = ContextVar("listing_watcher", default=None)


@contextmanager
def watched(watcher: Callable[[Request, list[str]], None]) -> Iterator[None]:
    """Meanwhile it is told of each answer that this thread is about to be given."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def remembered() -> Iterator[Listings]:
    """Meanwhile this thread lists each folder and glob once. An inner block shares the outer one's listings."""
    token = _current.set(listings := _current.get() or Listings())
    try:
        yield listings
    finally:
        _current.reset(token)


def find(path: str, format: Format | None, storage: Storage) -> list[str]:
    return answer(Request(path, format), storage)


def answer(request: Request, storage: Storage) -> list[str]:
    listings = _current.get()
    found = listings.find(request, storage) if listings else request.listed(storage)
    if watcher := _watcher.get():
        watcher(request, found)
    return found
