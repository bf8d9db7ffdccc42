"""A write as a job: its plan claims the target before any task runs, and its finisher commits the staged files."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from enum import Enum, auto
from functools import partial

import pyarrow as pa

from cutline_common import files
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.writes import STAGED_FILES, Change
from cutline_scheduler.catalog import Catalog
from cutline_scheduler.planner.query import Query
from cutline_scheduler.plans import Capacity, Measure, Step
from cutline_scheduler.writing.journal import Hold, new_write
from cutline_scheduler.writing.layout import Layout
from cutline_scheduler.writing.stages import plan_file, plan_folder
from cutline_scheduler.writing.staging import folder_of
from cutline_scheduler.writing.target import Target

COUNT = pa.schema({"Count": pa.int64()})
COUNT_AND_FILES = COUNT.append(pa.field("Files", pa.list_(pa.string())))

_NUMBERED = re.compile(r"(?:^|/)part-(\d+)-[0-9a-f]{8}-\d+\.[^/]+$")


class Mode(Enum):
    """What becomes of the files that are there."""

    CREATE = auto()  # There must be none.
    APPEND = auto()
    OVERWRITE = auto()
    OVERWRITE_PARTITIONS = auto()


class Destination:
    """A target as it was before the query was planned, which may read it."""

    def __init__(self, target: Target, mode: Mode, catalog: Catalog) -> None:
        self.target = target
        self.mode = mode
        self.catalog = catalog
        catalog.journal.settle(target)
        self.names = self.look()

    def look(self) -> list[str]:
        names = self.target.names(self.catalog.storage)
        if names and self.mode is Mode.CREATE:
            choices = "OVERWRITE" if self.target.is_file else "OVERWRITE, OVERWRITE_PARTITIONS or APPEND"
            state = "already exists" if self.target.is_file else "is not empty"
            raise QueryError(f"{self.target.path} {state}. Say {choices} to write there")
        return names


class WriteJob:
    """Both the Plan and the Finisher. `committing` is entered around the commit, and may refuse it."""

    schema = STAGED_FILES

    def __init__(
        self,
        query: Query,
        destination: Destination,
        layout: Layout,
        result: pa.Schema = COUNT,
        committing: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.query = query
        self._destination = destination
        self._target = target = destination.target
        self._layout = layout
        self._result = result
        self._committing = committing
        self._id = new_write()
        self._lock = threading.Lock()  # A cancelled job is aborted while it may still be planning.
        self._held = ExitStack()
        self._hold: Hold | None = None
        self._ended = False
        query.ending = partial(plan_file if target.is_file else plan_folder, layout, folder_of(target, self._id))

    def advance(self, measures: Mapping[int, Measure], capacity: Capacity) -> Step:
        with self._lock:
            if self._ended:
                raise QueryError("The write has ended", ErrorKind.CANCELLED)
            journal = self._destination.catalog.journal
            self._hold = self._hold or self._held.enter_context(journal.holding(self._target, self._id))
        return self.query.advance(measures, capacity)

    def commit(self, result: pa.Table, job: str) -> pa.Table:
        assert self._hold
        with self._held, self._committing():
            staged = result.to_pylist()
            change = self._change(staged, self._destination.look())
            answer = {
                "Count": sum(file["rows"] for file in staged),
                "Files": [f"{self._target.root}/{name}" for name in change.added.values()],
            }
            table = pa.Table.from_pylist([answer], self._result)
            self._hold.commit(change, job, table)
        return table

    def abort(self) -> None:
        with self._lock:
            self._ended = True
            self._held.close()

    def _change(self, staged: list[dict], present: list[str]) -> Change:
        target, layout = self._target, self._layout
        kept = [file for file in staged if file["rows"]]
        if not kept and layout.keep_empty and not (self._destination.mode is Mode.APPEND and present):
            kept = staged[:1]
        if target.is_file:
            name = os.path.basename(target.path)
            return Change(self._id, {file["name"]: name for file in kept}, () if kept else tuple(present))

        partitions = {file["partition"] for file in kept}
        removed = self._replaced(present, partitions)
        if removed != self._replaced(self._destination.names, partitions):
            raise QueryError(f"{target.path} changed while the job ran, so nothing was written. Run it again")
        # Names sort by write, then by key. The id keeps them apart from every name that a reader may remember.
        number = 1 + max((int(found[1]) for found in map(_NUMBERED.search, present) if found), default=0)
        width = max(5, len(str(len(kept))))
        added = {
            file["name"]: f"{file['partition']}part-{number:06}-{self._id}-{index:0{width}}{layout.extension}"
            for index, file in enumerate(kept)
        }
        return Change(self._id, added, removed)

    def _replaced(self, names: list[str], partitions: set[str]) -> tuple[str, ...]:
        """Only data files are ever removed."""
        data = [name for name in names if files.format_of(name)]
        match self._destination.mode:
            case Mode.OVERWRITE:
                return tuple(data)
            case Mode.OVERWRITE_PARTITIONS:
                return tuple(name for name in data if f"{os.path.dirname(name)}/" in partitions)
        return ()
