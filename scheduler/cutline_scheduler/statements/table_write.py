"""One statement's change to a lake table: it takes its turn, has tasks write the files, and commits or adds to the
session's transaction."""

import secrets
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Self

import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.sql.types import SqlType
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.commit.layout import WriteLayout
from cutline_scheduler.commit.turns import Intent
from cutline_scheduler.sources.lake import binding
from cutline_scheduler.sources.lake.definition import Definition
from cutline_scheduler.sources.lake.table import LakeTable, Version, WrittenFile
from cutline_scheduler.sources.provider import StagedFile
from cutline_scheduler.statements import queries
from cutline_scheduler.statements.lake.draft import Draft
from cutline_scheduler.statements.lake.files import TableFiles, file_names
from cutline_scheduler.statements.lake.transaction import transaction_of
from cutline_scheduler.statements.statement import Answer, Rows, Statement, Work
from cutline_scheduler.statements.table_scopes import TableHandle, refuse_in_transaction
from cutline_scheduler.statements.write_job import COUNT, WriteJob, counted

# Given the new files, the paths of those that they replace.
Replaced = Callable[[Sequence[WrittenFile]], Collection[str]]


def visible_version(session: SessionState, table: LakeTable) -> Version | None:
    transaction = transaction_of(session)
    return transaction.version_of(table) if transaction else table.version()


class TableWrite:
    """`reads` says that the change depends on the table's rows, or gives it another definition."""

    version: Version | None

    def __init__(self, statement: Statement, handle: TableHandle, *, reads: bool, rearranges: bool = False) -> None:
        self._statement = statement
        self._handle = handle
        self._intent = Intent.REARRANGE if rearranges else Intent.CHANGE if reads else Intent.APPEND
        self._transaction = transaction_of(statement.session)
        self._held = ExitStack()

    def __enter__(self) -> Self:
        table, journal = self._handle.table, self._statement.session.catalog.journal
        with ExitStack() as held:
            if self._transaction:
                self._draft = self._transaction.draft_of(self._statement.session, self._handle)
                held.callback(self._draft.close_staging)
            else:
                self._turn = journal.turns.take(table.location, self._intent, self._statement.cluster.stopping)
                held.callback(journal.turns.end, self._turn)
                self._draft = Draft(self._statement.session, self._handle, table.version())
                held.callback(self._draft.abandon)
            if self._intent is not Intent.APPEND:
                self._draft.intent = Intent.CHANGE if self._transaction else self._intent
            self.version = self._draft.version
            if self.version:
                binding.adopt(self.version, self._handle.name)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def rows(
        self,
        sql: str,
        *,
        definition: Definition | None = None,
        removed: Collection[str] | Replaced = (),
        count: int | None = None,
        result: pa.Schema = COUNT,
        file_bytes: int | None = None,
    ) -> Answer:
        """Write the rows of a query that has the table's columns. `count` is the answer, if not their number."""
        files = self._files(definition)
        self._statement.session.catalog.storage.check(files.folder)
        query = queries.plan(self._statement.with_sql(files.query(sql)))
        layout, types = files.write_layout(file_bytes), query.names.types(query.graph.result)
        held = self._held.pop_all()
        staged = _TableTransaction(self, files, layout, types, removed, held)
        job = WriteJob(query, staged, result, count=count)
        weakref.finalize(job, held.close).atexit = False  # It may never be submitted.
        work = Work(self._statement.sql, job, result, job)
        if not (self._transaction or self._handle.temporary):
            return work
        self._held.callback(job.abort)
        return Rows(self._statement.cluster.collect(work))  # It belongs to the session, so no restart takes it up.

    def commit(
        self, *, definition: Definition | None = None, removed: Collection[str] = (), count: int | None = None
    ) -> Answer:
        """A change with no new rows."""
        self._draft.step(self._files(definition), {}, removed)
        self._finish()
        return None if count is None else Rows(counted(count, [], COUNT))

    def drop(self) -> None:
        refuse_in_transaction(self._statement.session, "DROP TABLE")
        self._draft.drop()

    def _files(self, definition: Definition | None) -> TableFiles:
        table, version = self._handle.table, self.version
        if not (definition := definition or (version.definition if version else None)):
            raise QueryError(f"Catalog Error: Table with name {self._handle.name} does not exist!")
        base = self._draft.base
        # Field ids are given by comparing two definitions, which tells only of one change.
        altered = version and version.definition.columns not in (definition.columns, base and base.definition.columns)
        if version and altered and any(field.field_id is not None for field in version.layout.fields):
            raise QueryError(f"A transaction can change the columns of {self._handle.name} only once.")
        return TableFiles(table.location, definition, table.layout(definition, base))

    def _finish(self, job: str = "", result: pa.Table | None = None) -> None:
        if not self._transaction:
            with self._turn.committing:
                self._draft.commit(job, result)


class _TableTransaction:
    """The `Transaction` of a job that writes to a table. It holds the write's turn."""

    single_file = False

    def __init__(
        self,
        write: TableWrite,
        files: TableFiles,
        layout: WriteLayout,
        types: Sequence[SqlType],
        removed: Collection[str] | Replaced,
        held: ExitStack,
    ) -> None:
        self.close = held.close
        self._write, self._files, self._types, self._removed = write, files, types, removed
        self.layout = layout
        self.staging = f"{files.folder}/.cutline-staged-{secrets.token_hex(8)}"

    def open(self) -> None:
        self._write._draft.open_staging(self.staging)

    def commit(self, staged: Sequence[StagedFile], job: str, answer: Callable[[list[str]], pa.Table]) -> pa.Table:
        files, kept = self._files, [file for file in staged if file["rows"]]
        added = {
            f"{self.staging}/{file['name']}": files.described(file, f"{files.folder}/{name}", self._types)
            for file, name in zip(kept, file_names(kept), strict=True)
        }
        result = answer([file.path for file in added.values()])
        removed = self._removed(list(added.values())) if callable(self._removed) else self._removed
        self._write._draft.step(files, added, removed)
        self._write._finish(job, result)
        return result
