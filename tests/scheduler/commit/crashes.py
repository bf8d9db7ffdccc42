"""Kills a writer, in this process, at each operation of its life in turn. Run it with a URL to do so on S3."""

import itertools
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pytest

from cutline_common.plan.writes import Change
from cutline_common.storage.local import folders
from cutline_common.storage.paths import is_url
from cutline_common.storage.s3 import lease, objects, upload
from cutline_common.storage.scope import Storage
from cutline_scheduler.commit.journal import Journal
from cutline_scheduler.commit.staging import folder_of
from cutline_scheduler.commit.target import Target
from cutline_scheduler.state_store import StateStore

STORAGE = Storage(unrestricted=True)
RESULT = pa.table({"Count": [7]})


@dataclass(frozen=True)
class Scene:
    old: tuple[str, ...]
    added: tuple[str, ...]
    removed: tuple[str, ...]
    is_file: bool = False

    @property
    def before(self):
        return dict.fromkeys(self.old, b"old")

    @property
    def after(self):
        return {name: b"old" for name in self.old if name not in self.removed} | dict.fromkeys(self.added, b"new")


OLD = ("p=0/a.csv", "p=1/a.csv", "p=1/b.csv")
SCENES = {
    "create": Scene((), ("p=0/x.csv", "p=1/x.csv"), ()),
    "append": Scene(OLD, ("p=1/x.csv", "p=2/x.csv"), ()),
    "overwrite": Scene(OLD, ("p=1/x.csv", "p=2/x.csv"), OLD),
    "partition": Scene(OLD, ("p=1/x.csv",), OLD[1:]),
    "drop": Scene(OLD, (), OLD),
    "file": Scene(("a.csv",), ("a.csv",), (), is_file=True),
}


class Killed(BaseException):
    pass


class Fuse:
    """Lets some operations through. After that none works, as in a process that has died."""

    def __init__(self, operations):
        self._left = itertools.count(operations, -1)
        self.blown = False

    def burn(self):
        if next(self._left) <= 0:
            self.blown = True
            raise Killed

    def around(self, function):
        def guarded(*arguments, **keywords):
            self.burn()
            return function(*arguments, **keywords)

        return guarded

    def fit(self, patch, url):
        for owner, name in (StateStore, "put"), (StateStore, "delete"):
            patch.setattr(owner, name, self.around(getattr(owner, name)))
        if url:
            for name in "put", "create", "copy", "delete":
                patch.setattr(upload, name, self.around(getattr(upload, name)))
        else:
            for name in "mkdir", "rename", "link", "unlink", "rmdir", "fsync":
                patch.setattr(os, name, self.around(getattr(os, name)))
            patch.setattr(folders, "_exchange", self.around(folders._exchange))


def put(path, data):
    if is_url(path):
        upload.put(path, data)
    else:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).write_bytes(data)


def get(path):
    return objects.read_all(path) if is_url(path) else Path(path).read_bytes()


def contents(folder):
    """Every file, hidden or not."""
    if is_url(folder):
        paths = objects.list_folder(folder)
    else:
        paths = [f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names]
    return {path.removeprefix(f"{folder}/"): get(path) for path in paths}


def visible(target):
    return {name: get(f"{target.root}/{name}") for name in target.names(STORAGE)}


def set_up(scene, folder):
    for name, data in scene.before.items():
        put(f"{folder}/t/{name}", data)
    return Target.at(f"{folder}/t/a.csv" if scene.is_file else f"{folder}/t", STORAGE, is_file=scene.is_file)


def write(journal, target, scene):
    with journal.holding(target) as hold:
        added = {f"{index}.staged": name for index, name in enumerate(scene.added)}
        for staged in *added, "straggler.staged":
            put(f"{folder_of(target, hold.write)}/{staged}", b"new")
        hold.commit(Change(hold.write, added, scene.removed), "job", RESULT)


def crash_everywhere(scene, folder, *, atomic, restarts=True):
    """Without `restarts`, another scheduler's write is what finds the remains."""
    outcomes = []
    for operations in itertools.count():
        here, state, fuse = f"{folder}/{operations}", StateStore(None), Fuse(operations)
        target, journal = set_up(scene, here), Journal(state)
        with suppress(Killed), pytest.MonkeyPatch.context() as patch:
            fuse.fit(patch, is_url(folder))
            write(journal, target, scene)
        meanwhile = visible(target)
        if atomic:
            assert meanwhile in (scene.before, scene.after), (operations, meanwhile)

        successor = Journal(state if restarts else StateStore(None))
        successor.recover()
        if not restarts:
            successor.recover_target(target)
        settled = visible(target)
        assert settled in (scene.before, scene.after), (operations, settled)
        assert meanwhile != scene.after or settled == scene.after, f"a commit was seen and then undone: {operations}"
        assert contents(here) == {f"t/{name}": data for name, data in settled.items()}, operations
        if restarts:
            assert successor.receipts() == ({"job": RESULT} if settled == scene.after else {}), operations
            assert state.entries("writes") == {}
        outcomes.append(settled == scene.after)
        if not fuse.blown:
            assert outcomes == sorted(outcomes) and not outcomes[0] and outcomes[-2]
            return


def check_leases(folder):
    from cutline_scheduler.commit.staging import Busy

    scene = SCENES["overwrite"]
    target, first, second = set_up(scene, folder), Journal(StateStore(None)), Journal(StateStore(None))
    with first.holding(target), pytest.raises(Busy):
        write(second, target, scene)

    with pytest.MonkeyPatch.context() as patch:  # The first stalls until its lease has run out.
        patch.setattr(lease, "LEASE_SECONDS", -1.0)
        patch.setattr(lease.Lease, "_renew", lambda self: None)
        with first.holding(target) as hold:
            write(second, target, scene)
            with pytest.raises(Exception, match="lost its claim"):
                hold.commit(Change(hold.write, {}, scene.added))
    assert contents(target.path) == scene.after


if __name__ == "__main__":
    for name in "overwrite", "file":
        crash_everywhere(SCENES[name], f"{sys.argv[1]}/{name}", atomic=True)
    check_leases(f"{sys.argv[1]}/leases")
