"""A change to one table, from its first file until it commits or is given up. A transaction's has several steps."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

import pyarrow as pa
import structlog
from msgspec.structs import replace

from cutline_common import ipc
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.storage.paths import visible
from cutline_common.storage.schemes import filesystem_of
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.catalog.tables import is_written_by_cutline
from cutline_scheduler.commit.table_journal import TableEntry
from cutline_scheduler.commit.turns import Intent
from cutline_scheduler.sources.lake import readers
from cutline_scheduler.sources.lake.table import (
    CommitConflict,
    LakeFile,
    LakeTable,
    TableChange,
    Version,
    WrittenFile,
    blob_text,
)
from cutline_scheduler.statements.lake.files import TableFiles, mark_emptiness, unmark_empty
from cutline_scheduler.statements.table_scopes import TableHandle

_LATE_SECONDS = 120.0  # How long after we gave up on a request an object store may still carry it out.
_IN_DOUBT = "The change may have committed: look at the table before running the statement again"

log = structlog.get_logger()


class DraftVersion:
    """A table as a transaction has left it so far."""

    def __init__(self, draft: "Draft", files: TableFiles) -> None:
        self.location, self.identity = draft.table.location, draft.table.identity
        self.number = draft.base.number if draft.base else 0
        self.definition, self.layout = files.definition, files.layout
        self._base, self._removed, self._added = draft.base, frozenset(draft.removed), tuple(draft.added.values())

    @cached_property
    def files(self) -> Sequence[LakeFile]:
        kept = [file for file in self._base.files if file.path not in self._removed] if self._base else []
        return [*kept, *(LakeFile(file.path, file.size, file.rows, self._partition(file)) for file in self._added)]

    def bounds(self, column: str) -> Sequence[tuple[str, str] | None]:
        base, known = self._base, list[tuple[str, str] | None]()
        if base and base.definition.columns == self.definition.columns:
            known = [
                each for each, f in zip(base.bounds(column), base.files, strict=True) if f.path not in self._removed
            ]
        return known + [None] * (len(self.files) - len(known))

    def _partition(self, file: WrittenFile) -> dict[str, str | None]:
        levels = zip(self.definition.partitioned_by, file.partition, strict=True)
        return {level.column: _text(value) for level, value in levels if level.transform == "identity"}


class Draft:
    def __init__(self, session: SessionState, handle: TableHandle, base: Version | None) -> None:
        self.id = secrets.token_hex(16)
        self.table = table = handle.table
        self.base = base
        self.version = base  # With the steps so far.
        self.intent = Intent.APPEND
        self.added: dict[str, WrittenFile] = {}
        self.removed: set[str] = set()
        self._files: TableFiles | None = None  # Those of the latest step.
        self._journal = session.catalog.journal.tables
        self._session = session.id
        self._changed = handle.changed
        self._entry = TableEntry(self.id, table.location, getattr(table, "address", ()))
        self._ended = False

    def open_staging(self, folder: str) -> None:
        self._note(replace(self._entry, staging=folder))
        with self._journal.arranging(self.table.location):
            filesystem_of(folder).open_folder(folder)

    def close_staging(self) -> None:
        if folder := self._entry.staging:
            with self._journal.arranging(self.table.location):
                filesystem_of(folder).discard(folder)
            self._entry = replace(self._entry, staging="")

    def step(self, files: TableFiles, added: Mapping[str, WrittenFile], removed: Collection[str]) -> None:
        """Move staged files into the table's folder, where they wait for the commit."""
        if added:
            paths = [file.path for file in added.values()]
            self._note(replace(self._entry, added=(*self._entry.added, *paths)), durably=True)
            filesystem, start = filesystem_of(files.folder), len(files.folder) + 1
            with self._journal.arranging(self.table.location):
                filesystem.publish({staged: file.path[start:] for staged, file in added.items()}, files.folder)
        self.close_staging()
        self.removed.update(path for path in removed if not self.added.pop(path, None))
        self.added.update((file.path, file) for file in added.values())
        self._files = files
        self.version = DraftVersion(self, files)

    def commit(self, job: str = "", result: pa.Table | None = None) -> None:
        """`result` is what a restart reports for the job, if it finds that this committed."""
        base, files = self.base, self._files
        definition = files.definition if files and not (base and base.definition == files.definition) else None
        if not (files and (self.added or self.removed or definition)):
            self.abandon()
            return
        blind = self.intent is Intent.APPEND and not (self.removed or definition)
        rearranges = self.intent is Intent.REARRANGE
        change = TableChange(self.id, tuple(self.added.values()), sorted(self.removed), definition, blind, rearranges)
        tidy = not (files.definition.keeps_history or (base and base.definition.keeps_history))
        retired = (
            *self._own(self.removed if tidy else ()),
            *(path for path in self._entry.added if path not in self.added),
        )
        data = b"" if result is None else ipc.to_bytes(result)
        self._note(replace(self._entry, retired=retired, job=job, result=data), durably=bool(retired))
        version = self._commit(change)
        self._after_commit(partial(mark_emptiness, version, has_rows=bool(self.added)))
        self._settle(retired, version.number)

    def drop(self) -> None:
        """The files of a catalog's table stay, since the catalog may still bring it back."""
        assert self.base
        location = self.table.location
        paths = [] if self.in_catalog else [file.path for file in self.base.files]
        if self.base.definition.keeps_history and not self.in_catalog:  # Earlier versions have more.
            found = visible(filesystem_of(location).walk(location, _refuse), location)
            spared = self._journal.added_files().union(paths)  # Those of open transactions, and those listed already.
            paths += [path for path in found if is_written_by_cutline(path) and path not in spared]
        self._note(replace(self._entry, retired=self._own(paths), drops=True), durably=True)
        try:
            self.table.drop()
        except BaseException:
            self._investigate()
            raise
        with suppress(QueryError):  # Another table may soon have its place.
            self._note(replace(self._entry, drops=False))
        self._after_commit(lambda: None if self.in_catalog else unmark_empty(location))
        self._settle(self._entry.retired, self._next_number)

    def abandon(self) -> None:
        """It may have ended already."""
        if not self._ended:
            self._settle(self._entry.added, self._next_number)

    @property
    def in_catalog(self) -> bool:
        """Whether it is an Iceberg table."""
        return bool(self._entry.address)

    @property
    def _next_number(self) -> int:
        return self.base.number + 1 if self.base else 1

    def _own(self, paths: Iterable[str]) -> tuple[str, ...]:
        """A log may name the files of another table, as that of a shallow clone does."""
        inside = f"{self.table.location}/"
        return tuple(path for path in paths if path.startswith(inside) and ".." not in path[len(inside) :].split("/"))

    def _commit(self, change: TableChange) -> Version:
        entry = self._entry
        if self.in_catalog:  # It may take a commit after we have given up, so only its refusal frees the files.
            self._note(replace(entry, added=()), durably=True)
        try:
            version = self.table.commit(self.base, change)
        except CommitConflict:
            self._note(entry)
            raise
        except Exception as error:
            try:
                found = self.table.version() if self.table.has_committed(self.id) else None
            except Exception:
                self._investigate(_LATE_SECONDS if filesystem_of(self.table.location).remote else 0)
                raise QueryError(f"{error}. {_IN_DOUBT}") from None
            if not found and isinstance(error, QueryError) and error.kind is ErrorKind.TRANSIENT:
                self._investigate(_LATE_SECONDS)
                raise QueryError(f"{error}. {_IN_DOUBT}") from None
            if not found:
                raise
            version = found
        self._ended = True
        with suppress(QueryError):  # Without its receipt, a restart still does not run the job again.
            self._journal.committed(self._entry)
        return version

    def _after_commit(self, tidy: Callable[[], None]) -> None:
        for step in self._changed, tidy:
            try:
                step()
            except Exception as error:  # A change that committed must not be reported as a failure.
                log.warning("table_not_tidied", table=self.table.location, error=str(error))

    def _settle(self, garbage: Collection[str], number: int) -> None:
        self._ended = True
        self._journal.settle(self._entry, garbage, partial(_unread, self.table.location, number), self._session)

    def _investigate(self, delay: float = 0) -> None:
        self._ended, table = True, self.table
        due, unread = time.monotonic() + delay, partial(_unread, table.location, self._next_number)
        self._journal.investigate(self._entry, partial(outcome, table), lambda: time.monotonic() >= due and unread())

    def _note(self, entry: TableEntry, *, durably: bool = False) -> None:
        self._entry = entry
        self._journal.note(entry, durably=durably)


def outcome(table: LakeTable, entry: TableEntry) -> tuple[bool, Collection[str]]:
    """What a write that was cut short came to. The table is left marked as empty just if it is."""
    if version := table.version():
        mark_emptiness(version, has_rows=False)
    elif not (entry.staging or entry.added):  # It was dropped.
        unmark_empty(entry.location)
    if not version:
        return False, ()
    if entry.drops:  # It was not dropped, so its history stays too.
        return False, entry.retired
    return table.has_committed(entry.id), {file.path for file in version.files}


def _unread(location: str, number: int) -> bool:
    """Whether no statement or job reads a version before this one."""
    return all(used >= number for used in readers.versions_in_use(location))


def _refuse(link: str) -> None:
    raise QueryError(f"Cannot drop the table: {link} is a link to another folder")


def _text(value: object) -> str | None:
    if isinstance(value, bytes):
        return blob_text(value)
    return None if value is None else str(value)
