"""Caches query plans, never results. A plan is reused while everything that it depends on is unchanged.

The key has the statement and its session's state. `Sources` has the rest, which is looked up afresh for each use.
"""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from cachetools import TTLCache

from cutline_common.config.settings import MIB
from cutline_common.errors import QueryError
from cutline_common.readers.text_files import noticing
from cutline_common.sql import parameters
from cutline_common.sql.quoting import fold
from cutline_common.sql.tokens import tokens
from cutline_scheduler.catalog.entries import Mentions
from cutline_scheduler.catalog.reach import Reach
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.planner.bind.functions import built_in_functions
from cutline_scheduler.planner.logical.nodes import Graph
from cutline_scheduler.planner.query import Query
from cutline_scheduler.sources.lake.binding import Reads
from cutline_scheduler.statements.plan_sources import Sources
from cutline_scheduler.statements.statement import Statement

MOST_BYTES = 64 * MIB
_BYTES_A_NODE, _BYTES_A_CHARACTER, _BYTES_A_FILE = 4096, 32, 8192  # Guesses, which err high.
# A cast to TIMETZ is folded with the zone's present offset, which changes only on a quarter of an hour.
_PERIOD_SECONDS = 900
_LONGEST_SQL = 100_000  # Finding the files in a longer text would cost more than the cache saves.
_SAMPLING = ("sample", "tablesample")


@dataclass(frozen=True)
class _Kept:
    query: Query  # Jobs get copies.
    sources: Sources
    notices: tuple[str, ...]
    size: int


_kept: TTLCache[Hashable, _Kept] = TTLCache(MOST_BYTES, _PERIOD_SECONDS, getsizeof=lambda kept: kept.size)
_lock = threading.Lock()


def planned(statement: Statement, sql: str, reads: Reads, plan: Callable[[], Query]) -> Query:
    """The query's earlier plan if that is still right, or else a new one. `sql` is the text for DuckDB to bind."""
    session = statement.session
    if session.transaction or session.catalog_functions or len(sql) > _LONGEST_SQL:
        return plan()
    values = parameters.encode(statement.parameters)
    key = (statement.sql, sql, values, int(time.time() // _PERIOD_SECONDS), *_state(session))
    with _lock:
        kept = _kept.get(key)
    if kept and kept.sources.unchanged(reads):
        _tell(statement, kept.notices)
        return kept.query.again(session.cursor)
    if _may_change(session, found := session.reach(sql)):
        return plan()
    sources = Sources(session.catalog.storage)
    try:
        sources.note_named(session.cursor, sql, found)
    except QueryError:  # Binding says what is wrong, if anything is.
        return plan()
    notices: list[str] = []
    with sources.noting(reads), noticing(notices):
        query = plan()
    _tell(statement, notices)
    if query.runs_whole or not sources.cover(query.graph):
        return query
    size = _size(query.graph) + _BYTES_A_CHARACTER * len(sql) + len(values) + _BYTES_A_FILE * sources.file_count
    size += _state_size(session)
    if size > MOST_BYTES // 4:
        return query
    with _lock:
        _kept[key] = _Kept(query, sources, tuple(notices), size)
    return query.again(session.cursor)


def _state(session: SessionState) -> tuple[Hashable, ...]:
    own = (session.assignments.values(), session.entries.values(), session.tables, session.functions)
    return (session.catalog.version, session.settings, session.schema, *map(tuple, own))


def _state_size(session: SessionState) -> int:
    """A key holds on to variables and definitions after the session has replaced them."""
    return sum(map(len, (*session.assignments.values(), *(entry.body for entry in session.entries.values()))))


def _may_change(session: SessionState, found: Reach) -> bool:
    """Whether binding may fold in a clock, a random number, a registered table or a Python function."""
    names = (*_SAMPLING, *session.functions, *map(fold, session.tables))
    return any(map(found.mentions, names)) or any(map(_calls_changing, found.texts))


def _calls_changing(text: Mentions) -> bool:
    """A column may be called `age` or `uuid`. Only SQL's own keywords are calls without brackets."""
    suspects = built_in_functions().changing & text.words
    if any(word.startswith(("current_", "local")) for word in suspects):
        return True
    pairs = pairwise(tokens(text.text)) if suspects else ()
    return any(token.word in suspects and following.text == "(" for token, following in pairs)


def _tell(statement: Statement, notices: Sequence[str]) -> None:
    statement.notices.extend(notice for notice in notices if notice not in statement.notices)


def _size(graph: Graph) -> int:
    return sum(
        _BYTES_A_NODE + _BYTES_A_CHARACTER * sum(len(expr.sql) for expr in node.expressions) for node in graph.reached()
    )
