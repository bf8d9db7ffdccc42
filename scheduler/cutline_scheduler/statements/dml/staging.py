"""Rows that several jobs of one statement must agree on are computed once, into temporary Parquet files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.plan.scans import Format
from cutline_common.sql.quoting import literal
from cutline_common.storage.paths import escape
from cutline_scheduler.commit.layout import WriteLayout
from cutline_scheduler.commit.target import Target
from cutline_scheduler.jobs.requests import Finisher
from cutline_scheduler.sources.lake import binding
from cutline_scheduler.sources.lake.definition import TableColumn
from cutline_scheduler.sources.provider import Mode
from cutline_scheduler.sources.registry import writer_of
from cutline_scheduler.statements import queries
from cutline_scheduler.statements.dml.columns import declared
from cutline_scheduler.statements.statement import Answer, Statement, Work
from cutline_scheduler.statements.write_job import COUNT_AND_FILES, WriteJob

_QUICKLY = {"DICTIONARY_SIZE_LIMIT": "1024", "WRITE_BLOOM_FILTER": "false"}
_AS_TEXT = dict.fromkeys(["HUGEINT", "UHUGEINT", "INTERVAL", "TIME WITH TIME ZONE"], "VARCHAR")


class StagedRows:
    """A context manager. Its files go when it ends, or with the job that it was handed to."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._id = f"staged-{uuid4().hex}"
        self._writes = 0
        self._handed_over = False

    def __enter__(self) -> "StagedRows":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._handed_over:
            self._remove()

    def store(self, sql: str, columns: Sequence[TableColumn]) -> str:
        """Runs the query. Returns one that reads its rows, as these columns."""
        statement, catalog = self._statement, self._statement.session.catalog
        if not catalog.temporary:
            raise QueryError("There is nowhere to keep the changed rows: start the scheduler with --data.")
        query = queries.plan(statement.with_sql(sql))
        self._writes += 1
        catalog.temporary.claim(self._id)
        target = Target.at(f"{catalog.temporary.of(self._id).path}/{self._writes}", catalog.storage)
        destination = writer_of("parquet").destination(target, Mode.CREATE, catalog.journal, catalog.storage)
        titles = tuple(f"c{at}" for at in range(len(columns)))
        layout = WriteLayout(Format.PARQUET, ".parquet", titles, _QUICKLY, _AS_TEXT)
        job = WriteJob(query, destination.begin(layout), COUNT_AND_FILES)
        paths = statement.cluster.collect(Work(statement.sql, job, COUNT_AND_FILES, job))["Files"][0].as_py()
        for path in paths:
            binding.name_in_plans(escape(path), "changes")
        items = ", ".join(map(declared, columns, titles))
        files = ", ".join(literal(escape(path)) for path in paths)
        return f"SELECT {items} FROM system.main.read_parquet([{files}], hive_partitioning = false)"

    def hand_over(self, answer: Answer) -> Answer:
        if not (self._writes and isinstance(answer, Work) and answer.finisher):
            return answer
        self._handed_over = True
        return replace(answer, finisher=_Tidying(answer.finisher, self._remove))

    def _remove(self) -> None:
        if self._writes and (temporary := self._statement.session.catalog.temporary):
            temporary.remove(self._id)


@dataclass(frozen=True)
class _Tidying:
    finisher: Finisher
    tidy: Callable[[], None]

    def commit(self, result: pa.Table, job: str) -> pa.Table:
        answer = self.finisher.commit(result, job)
        self.tidy()
        return answer

    def abort(self) -> None:
        try:
            self.finisher.abort()
        finally:
            self.tidy()
