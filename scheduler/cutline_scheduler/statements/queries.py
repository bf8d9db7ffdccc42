"""SELECT and its relatives: DESCRIBE, SHOW and EXPLAIN."""

import re
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from cutline_common.config.settings import Settings
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.scans import LakeCall, Naming
from cutline_common.readers import abridging, listings
from cutline_scheduler.catalog import scripts, stand_ins
from cutline_scheduler.catalog.entries import Kind
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.planner.bind.abridged import Verdict, settle
from cutline_scheduler.planner.query import Context, Query, plan_query
from cutline_scheduler.sources import locate
from cutline_scheduler.sources.lake import binding, readers
from cutline_scheduler.sources.lake.binding import At, Reads
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.sources.registry import open_table
from cutline_scheduler.statements import pivots, plan_cache
from cutline_scheduler.statements.checks import check_query
from cutline_scheduler.statements.python_windows import checked_calls
from cutline_scheduler.statements.statement import Answer, Rows, Statement, Work
from cutline_scheduler.statements.token_reader import TokenReader

# The advice in this warning is to use `sql()`, which holds the GIL while it parses. A description is a few rows.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)

_PLANNING_ATTEMPTS = 20
_VIEW_OF_FILES = re.compile(
    r"(?is)\s*(?:SELECT\s+\*\s+)?FROM\s+(?:[\w.]+\(\s*)*'([^']+)'(?!.*\b(?:WHERE|JOIN|FROM|LIMIT|SAMPLE|QUALIFY)\b)"
)
EXPLANATION = pa.schema({"explain_key": pa.string(), "explain_value": pa.string()})


def reading(session: SessionState) -> AbstractContextManager[Reads]:
    """The span of a statement, in which the session's cursor can bind lake tables and sees one version of each."""
    storage = session.catalog.storage

    def opened(call: LakeCall, at: At) -> Version | None:
        table = open_table(call, storage)
        if session.transaction and at is None and call.naming is not Naming.ICEBERG:
            return session.transaction.version_of(table)
        return table.version(at)

    return binding.reading(session, opened, storage)


def answer(statement: Statement, handler: Callable[[Statement], Answer]) -> Answer:
    """Run a handler. If it answers with a job, the versions that it read stay in use until the plan is released."""
    with reading(statement.session) as reads:
        found = handler(statement)
        if isinstance(found, Work) and reads.holds:
            readers.keep(found.plan, reads.holds)
            reads.holds = []
        return found


def admit(statement: Statement) -> tuple[str, dict[str, Any] | None]:
    """The checked text of a query as DuckDB should bind it, and its parameters' values."""
    cursor = statement.session.cursor
    values = statement.values(check_query(cursor, statement.sql))
    return locate(cursor, statement.sql, statement.session.catalog.storage, once=True), values


def plan(statement: Statement, *, reusable: bool = False) -> Query:
    """Check and plan a query whose pivots have their values, over one version of each table."""
    with listings.remembered() as listed:
        for attempt in range(_PLANNING_ATTEMPTS):
            query = _plan_abridged(statement, reusable) or _plan(statement, reusable)
            if not listed.torn:
                return query
            time.sleep(0.002 * attempt**2)
            listed.restart()
    raise QueryError("Its tables kept changing while the statement was planned. Run it again", ErrorKind.TRANSIENT)


def _plan(statement: Statement, reusable: bool) -> Query:
    sql, values = admit(statement)
    with reading(statement.session) as reads, reads.planning():
        bind = partial(_bind, statement, sql, values, reads)
        return plan_cache.planned(statement, sql, reads, bind) if reusable else bind()


def _bind(statement: Statement, sql: str, values: dict[str, Any] | None, reads: Reads) -> Query:
    session = statement.session
    setup = partial(scripts.setup, session, sql)
    storage, functions = session.catalog.storage, tuple(session.functions.values())
    named = partial(_table_names, statement, reads)
    context = Context(session.settings, storage, setup, statement.sql, reads.whole_tables, functions, named)
    with stand_ins.refusals() as refused, checked_calls(session, sql):
        query = plan_query(session.cursor, sql, values, context)
    if refused and session.reach(sql).mentions("try"):  # DuckDB may have folded a refusal to NULL.
        reason = "it has TRY, and calls a Python function on constants"
        return plan_query(session.cursor, sql, values, replace(context, whole_reason=reason))
    return query


def _table_names(statement: Statement, reads: Reads) -> dict[str, str]:
    """By path, the names of the tables that it has bound, and of the views that only give a name to files."""
    session, names = statement.session, {}
    for entry in session.reach(statement.sql).entries:
        if entry.kind is Kind.VIEW and (files := _VIEW_OF_FILES.match(entry.body)):
            names[files[1]] = entry.name.name
    for location, key in reads.known_as.items():
        names[location] = name.name if (name := session.table_name(key)) else key
    return names


def _plan_abridged(statement: Statement, reusable: bool) -> Query | None:
    """None if DuckDB must be given all the files of the large folders and globs."""
    with abridging.abridged(statement.session.catalog.storage) as abridgement:
        while True:
            try:
                query = _plan(statement, reusable)
            except (duckdb.BinderException, duckdb.DataError, duckdb.InvalidInputException):
                if abridgement.given:  # The other files may have what is missing, or another fault.
                    return None
                raise
            if (verdict := settle(query.graph, abridgement)) is not Verdict.PLAN_AGAIN:
                return query if verdict is Verdict.SOUND else None


def resolve_pivots(statement: Statement) -> Statement:
    def collect(sql: str) -> pa.Table:
        return statement.cluster.collect(select(statement.with_sql(sql)))

    return statement.with_sql(pivots.resolve(statement.session.cursor, statement.sql, collect))


def select(statement: Statement) -> Work:
    statement = resolve_pivots(statement)
    query = plan(statement, reusable=True)
    return Work(statement.sql, query, query.schema)


def show_settings(statement: Statement) -> Rows:
    reader = TokenReader(statement.sql)
    reader.expect("SHOW SETTINGS")
    reader.end()
    settings = statement.session.settings
    rows = [
        {"name": field.name, "value": str(getattr(settings, field.name)), "meaning": field.metadata["meaning"]}
        for field in fields(Settings)
    ]
    return Rows(pa.Table.from_pylist(rows))


def explain(statement: Statement) -> Rows:
    reader = TokenReader(statement.sql)
    reader.expect("EXPLAIN")
    if reader.take("( FORMAT", "( SQL", "( ANALYZE", "VERBOSE"):
        raise QueryError("EXPLAIN takes no option but ANALYZE. For a job's figures as data, ask for its report.")
    query = plan(resolve_pivots(statement.with_sql(reader.rest())))
    return explanation(statement, "distributed_plan", query.explain(statement.cluster.capacity()))


def explanation(statement: Statement, key: str, text: str) -> Rows:
    """DuckDB makes the table, since pyarrow would import pandas to do it."""
    cursor = statement.session.cursor
    return Rows(cursor.execute("SELECT $1 AS explain_key, $2 AS explain_value", [key, text]).to_arrow_table())
