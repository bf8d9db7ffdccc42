"""One statement with many sets of parameters, as `executemany` sends it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from cutline_common.sql.parameter_sets import Chunk
from cutline_scheduler.catalog.readying import begin_statement
from cutline_scheduler.statements import dispatch, dml, queries, transactions
from cutline_scheduler.statements.dml.syntax import read_head
from cutline_scheduler.statements.many.inserts import plan_insert
from cutline_scheduler.statements.many.plans import BulkPlan, may_read_tables
from cutline_scheduler.statements.many.sets import NeedsConstants, ParameterTable
from cutline_scheduler.statements.many.updates import plan_update
from cutline_scheduler.statements.statement import Answer, Rows, Statement, Work
from cutline_scheduler.statements.table_write import visible_version
from cutline_scheduler.statements.write_job import COUNT, counted


def run(statement: Statement, chunks: Iterable[Chunk]) -> Answer:
    """Gives what a run for each set would. A change of rows commits once. `chunks` may be read twice."""
    if not dml.handler_of(statement.sql):
        answer: Answer = None
        for each in _one_by_one(statement, chunks):
            answer = _finished(each)
        return answer
    with ParameterTable(statement, chunks) as sets:
        if not (plan := _plan(statement, sets)):
            return _changed(statement, _one_by_one(statement, chunks), None)
        steps = [replace(statement, sql=sql, parameters=None) for sql in plan.statements]
        if len(steps) > 1 or plan.count is not None:
            return _changed(statement, steps, plan.count)
        answer = dispatch.run(steps[0])
        return replace(answer, sql=statement.sql) if isinstance(answer, Work) else answer


def _plan(statement: Statement, sets: ParameterTable) -> BulkPlan | None:
    with queries.reading(statement.session), suppress(NeedsConstants):
        begin_statement(statement.session, statement.sql, statement.notices)
        head = read_head(statement)
        base = visible_version(statement.session, head.handle.table)
        if base and not (head.with_clause or may_read_tables(statement, statement.sql)):
            if head.verb.startswith("INSERT"):
                return plan_insert(head, base, sets)
            if head.verb in ("UPDATE", "DELETE FROM"):
                return plan_update(head, base, sets)
    return None


def _one_by_one(statement: Statement, chunks: Iterable[Chunk]) -> Iterator[Statement]:
    for chunk in chunks:
        for at in range(chunk.size):
            statement.check_cancelled()
            dispatch.check_parameters([statement.sql], parameters := chunk.set(at))
            yield replace(statement, parameters=parameters)


def _changed(statement: Statement, steps: Iterable[Statement], count: int | None) -> Rows:
    with _atomically(statement):
        total = sum(rows.table["Count"][0].as_py() for step in steps if (rows := _finished(step)))
    return Rows(counted(total if count is None else count, [], COUNT))


def _finished(statement: Statement) -> Rows | None:
    answer = dispatch.run(statement)
    return Rows(statement.cluster.collect(answer)) if isinstance(answer, Work) else answer


@contextmanager
def _atomically(statement: Statement) -> Iterator[None]:
    """In the connection's transaction, or else in one of its own."""
    if statement.session.transaction:
        yield
        return
    dispatch.run(statement.with_sql("BEGIN"))
    try:
        yield
    except BaseException:
        transactions.end(statement.with_sql("ROLLBACK"))
        raise
    dispatch.run(statement.with_sql("COMMIT"))
