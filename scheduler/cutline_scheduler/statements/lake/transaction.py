"""An open transaction. It reads one version of each table, and writes one shared table.

It holds no turn while its client thinks. Its commit takes one, and fails if another writer got to the same files first.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from cutline_common.errors import QueryError
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.commit.journal import Journal
from cutline_scheduler.sources.delta.version import DeltaVersion
from cutline_scheduler.sources.lake import readers
from cutline_scheduler.sources.lake.table import CommitConflict, LakeTable, Version
from cutline_scheduler.statements.lake.draft import Draft
from cutline_scheduler.statements.table_scopes import TableHandle

if TYPE_CHECKING:
    from cutline_scheduler.sources.iceberg.version import IcebergVersion

_ABORTED = "TransactionContext Error: Current transaction is aborted (please ROLLBACK)"


class OpenTransaction:
    def __init__(self, journal: Journal, *, read_only: bool) -> None:
        self.read_only = read_only
        self.problem: str | None = None  # Why it can only be rolled back.
        self._journal = journal
        self._seen: dict[str, Version | None] = {}  # By identity.
        self._holds: list[readers.VersionHold] = []
        self._drafts: dict[str, Draft] = {}
        self.shared: TableHandle | None = None

    def version_of(self, table: LakeTable) -> Version | None:
        if draft := self._drafts.get(table.identity):
            return draft.version
        if not self._seen.get(table.identity) and (first := table.version()):
            self._holds.append(readers.hold(first))  # It covers the next look, whatever was replaced meanwhile.
            self._seen[table.identity] = table.version()
        return self._seen.get(table.identity)

    def draft_of(self, session: SessionState, handle: TableHandle) -> Draft:
        table = handle.table
        if not handle.temporary:
            if self.read_only:
                raise QueryError(f"TransactionContext Error: Cannot write to {handle.name} in a read-only transaction")
            self.shared = self.shared or handle
            if self.shared.table.identity != table.identity:
                raise QueryError(
                    f"A transaction can write one shared table, and this one has written {self.shared.name}. "
                    f"So it cannot write {handle.name}, and nothing of it will be committed."
                )
        if table.identity not in self._drafts:
            self._drafts[table.identity] = Draft(session, handle, self.version_of(table))
        return self._drafts[table.identity]

    def commit(self, stopping: Callable[[], bool]) -> None:
        """The shared table goes first: only its commit can meet another writer's."""
        shared = self.shared and self.shared.table.identity
        for _, draft in sorted(self._drafts.items(), key=lambda item: item[0] != shared):
            turn = self._journal.turns.take(draft.table.location, draft.intent, stopping)
            try:
                with turn.committing:
                    _rebase(draft)
                    draft.commit()
            finally:
                self._journal.turns.end(turn)

    def abort(self, problem: str = _ABORTED) -> None:
        """Give up all that is not committed."""
        self.problem = self.problem or problem
        holds, drafts, self._holds, self._drafts = self._holds, self._drafts, [], {}
        for hold in holds:
            hold.release()
        for draft in drafts.values():
            draft.abandon()


def transaction_of(session: SessionState) -> OpenTransaction | None:
    return session.transaction if isinstance(session.transaction, OpenTransaction) else None


def _rebase(draft: Draft) -> None:
    """As in DuckDB, other writers' rows do not matter, unless they may hold the same keys."""
    base, latest = draft.base, draft.table.version()
    if not (base and (draft.added or draft.removed)) or latest is base:
        return
    if latest and draft.version and (_incarnation(latest), latest.definition) == (_incarnation(base), base.definition):
        redefines = draft.version.definition != base.definition
        if redefines or (base.definition.keys and draft.added):
            agree = _deletions(base) == _deletions(latest)
        else:
            agree = not draft.removed or _deletions(base, draft.removed) == _deletions(latest, draft.removed)
        if agree:
            draft.base = latest
            return
    raise CommitConflict(
        f"TransactionContext Error: Conflict on commit: another writer changed {base.definition.name} during the "
        "transaction, so nothing was committed. Run the transaction again"
    )


def _incarnation(version: Version) -> object:
    """It differs once the table has been dropped and made again."""
    return (
        version.table_id if isinstance(version, DeltaVersion) else cast("IcebergVersion", version).metadata.table_uuid
    )


def _deletions(version: Version, paths: set[str] | None = None) -> dict[str, int]:
    """How many rows each of these files, or of all, has lost."""
    return {file.path: len(file.deleted_rows) for file in version.files if paths is None or file.path in paths}
