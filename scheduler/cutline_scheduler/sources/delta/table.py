"""A Delta table: its versions, and commits of files that executors wrote."""

import random
import time
from collections import deque
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import structlog

from cutline_common.errors import QueryError
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources.delta import commits
from cutline_scheduler.sources.delta.conflicts import check_commutes
from cutline_scheduler.sources.delta.log import DeltaLog
from cutline_scheduler.sources.delta.partitions import check_partitioning
from cutline_scheduler.sources.delta.schema import declared_layout
from cutline_scheduler.sources.delta.version import DeltaVersion
from cutline_scheduler.sources.lake.definition import Definition
from cutline_scheduler.sources.lake.table import CommitConflict, FileLayout, TableChange, Version

if TYPE_CHECKING:
    import deltalake

log = structlog.get_logger()

_ATTEMPTS = 100
_CHECKPOINT_INTERVAL = 50
_REMEMBERED_CHANGES = 1000


class DeltaTable:
    def __init__(self, location: str, storage: Storage) -> None:
        self.location = self.identity = location
        self._log = DeltaLog(location, storage)
        self._latest: DeltaVersion | None = None
        self._taken: deque[str] = deque(maxlen=_REMEMBERED_CHANGES)

    def version(self, at: int | datetime | None = None) -> DeltaVersion | None:
        with self._log.lock, self._log.explained("read"):
            latest = self._described(self._log.latest())
            if at is None or latest is None or at == latest.number:
                return latest
            if isinstance(at, datetime):
                return self._as_of(at if at.tzinfo else at.replace(tzinfo=UTC), latest)
            if not 0 <= at <= latest.number:
                raise QueryError(f"The Delta table {self.location} has no version {at}. Its latest is {latest.number}")
            with self._log.explained(f"read version {at} of"):
                table = self._log.at(at)
            return DeltaVersion(self._log, table) if table else None

    def layout(self, definition: Definition, base: Version | None) -> FileLayout:
        if existing := self._own_kind(base):
            existing.features.check_write()
            if definition == existing.definition:
                check_partitioning(existing.layout)
                return existing.layout
            existing.features.check_redefinition()
        layout = declared_layout(definition, self.location)
        check_partitioning(layout)
        return layout

    def commit(self, base: Version | None, change: TableChange) -> DeltaVersion:
        start = self._own_kind(base)
        for attempt in range(_ATTEMPTS):
            with self._log.lock, self._log.explained("write to"):
                table = self._log.latest()
                latest = self._described(table)
                if latest and self._took(change.id, start, latest):
                    return self._settle(start)
                check_commutes(change, start, latest, self.location)
                definition = change.definition or (latest and latest.definition)
                assert definition, "A new table needs a definition"
                layout = self.layout(definition, latest)
                try:
                    if table and latest:
                        commits.change(self._log, table, latest, change, layout)
                    else:
                        commits.create(self._log, change, layout)
                except QueryError:
                    raise
                except Exception:
                    # If the log has grown, another writer came first, or only the answer to this commit was lost.
                    if self._described(self._log.latest()) is latest:
                        raise
                else:
                    self._taken.append(change.id)
                    return self._settle(latest)
            time.sleep(random.uniform(0, 0.002 * min(attempt + 1, 25)))
        raise CommitConflict(f"Other writers kept changing {self.location}. Nothing was committed")

    def has_committed(self, change_id: str) -> bool:
        with self._log.lock, self._log.explained("read"):
            table = self._log.latest()
            return table is not None and commits.is_logged(self._log, change_id, range(table.version() + 1))

    def drop(self) -> None:
        with self._log.lock, self._log.filesystem.explained(self.location):
            self._latest = None
            self._taken.clear()
            self._log.remove()

    def _described(self, table: "deltalake.DeltaTable | None") -> DeltaVersion | None:
        if table is None:
            return None
        known = self._latest
        if not known or (known.number, known.table_id) != (table.version(), str(table.metadata().id)):
            self._latest = DeltaVersion(self._log, table)
        return self._latest

    def _own_kind(self, base: Version | None) -> DeltaVersion | None:
        assert base is None or isinstance(base, DeltaVersion)
        return base

    def _took(self, change_id: str, base: DeltaVersion | None, latest: DeltaVersion) -> bool:
        since = range(base.number + 1 if base else 0, latest.number + 1)
        return change_id in self._taken or commits.is_logged(self._log, change_id, since)

    def _settle(self, before: DeltaVersion | None) -> DeltaVersion:
        table = self._log.latest()
        latest = self._described(table)
        if table is None or latest is None:
            raise QueryError(f"The table in {self.location} was dropped during the write")
        last = before.number if before else -1
        for number in range(last + 1, latest.number + 1):
            self._log.make_durable(number)
        interval = int(latest.features.properties.get("delta.checkpointInterval", _CHECKPOINT_INTERVAL))
        if before and latest.number // interval > last // interval:
            try:
                self._log.checkpoint(table)
                if not latest.definition.keeps_history:
                    table.cleanup_metadata()
            except Exception as error:  # The commit stands, and a later one tries again.
                log.warning("table_not_tidied", table=self.location, error=str(error))
        return latest

    def _as_of(self, moment: datetime, latest: DeltaVersion) -> DeltaVersion | None:
        latest.features.check_time_travel()
        table = self._log.at(moment)
        if table is None:
            return None
        # For a moment before the whole log, the library gives its first version.
        commit = self._log.committed_at(table.version())
        if commit and commit.modified // 10**6 > moment.timestamp() * 1000:
            raise QueryError(f"The Delta table {self.location} has no version as old as {moment}")
        return latest if table.version() == latest.number else DeltaVersion(self._log, table)
