"""Gives a PIVOT the IN lists that it lacks. DuckDB would find them by scanning the data on the scheduler.

    PIVOT sales ON year USING sum(x)    becomes    PIVOT sales ON year IN ('2024', '2025') USING sum(x)

Such a statement has no syntax tree that DuckDB will show, so the clauses are found by their keywords.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import pyarrow as pa

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.quoting import literal
from cutline_scheduler.statements.tokens import Token, tokens

MOST_VALUES = 100_000  # DuckDB's own pivot_limit.
_MAY_PIVOT = re.compile(r"\bpivot(_wider)?\b", re.IGNORECASE)
_ENDS_COLUMNS = {"USING", "GROUP", "ORDER", "LIMIT", "OFFSET", "FETCH", "UNION", "EXCEPT", "INTERSECT"}
_STARTS_QUERY = {"SELECT", "FROM", "WITH", "VALUES", "TABLE"}
_BEFORE_QUERY = {"UNION", "EXCEPT", "INTERSECT", "ALL", "DISTINCT", "NAME", "DESCRIBE", "DESC", "SHOW", "SUMMARIZE"}
_NO_VALUE = "cutline: no pivot value"


@dataclass
class _Item:
    """A token, or a bracket and all that it holds."""

    key: str
    start: int
    end: int
    inside: list["_Item"] = field(default_factory=list)


@dataclass(frozen=True)
class _Gap:
    """A pivot column without its values, which go in place of `sql[start:end]`."""

    query: str
    start: int
    end: int
    pivot: tuple[int, int]


def lacks_values(sql: str) -> bool:
    return _first_gap(sql) is not None


def resolve(sql: str, collect: Callable[[str], pa.Table]) -> str:
    while gap := _first_gap(sql):
        values = collect(f"FROM ({gap.query}) LIMIT {MOST_VALUES + 1}").column(0).to_pylist()
        if len(values) > MOST_VALUES:
            raise QueryError(f"PIVOT would make more than {MOST_VALUES:,} columns, the limit.", ErrorKind.RESOURCE)
        listed = ", ".join(literal(value) for value in dict.fromkeys(values) if value is not None)
        first, last = gap.pivot
        before, after = sql[first : gap.start], sql[gap.end : last]
        if listed:
            pivot = f"{before} IN ({listed}){after}"
        else:  # IN () counts as no list, so pivot on a stand-in and drop its columns.
            kept = f"COLUMNS(lambda name: NOT contains(name, {literal(_NO_VALUE)}))"
            pivot = f'SELECT {kept} FROM ({before} IN (NULL AS "{_NO_VALUE}"){after})'
        sql = sql[:first] + pivot + sql[last:]
    return sql


def _first_gap(sql: str) -> _Gap | None:
    return next(_gaps(sql, _nest(tokens(sql)), ()), None) if _MAY_PIVOT.search(sql) else None


def _nest(stream: Iterator[Token]) -> list[_Item]:
    items = []
    for token in stream:
        item = _Item(token.key, token.start, token.end)
        if token.key in ("(", "[", "{"):
            *item.inside, closer = _nest(stream) or [item]
            item.end = closer.end
        items.append(item)
        if token.key in (")", "]", "}"):
            break
    return items


def _gaps(sql: str, items: list[_Item], scopes: tuple[str, ...]) -> Iterator[_Gap]:
    """Inner and earlier pivots come first, so that a gap's query never holds another gap."""
    clause: tuple[str, ...] = ()  # The part of this level's WITH clause that has been passed.
    keys = [item.key for item in items]
    cte_end = None
    for position, item in enumerate(items):
        if item.inside:
            yield from _gaps(sql, item.inside, scopes + clause)
            in_clause = keys[0] == "WITH" and (cte_end is None or keys[cte_end + 1] == ",")
            if in_clause and keys[position - 1] in ("AS", "MATERIALIZED"):
                clause, cte_end = (sql[items[0].start : item.end],), position
    for position, key in enumerate(keys):
        opens_query = position == 0 or position - 1 == cte_end or keys[position - 1] in _BEFORE_QUERY
        if key in ("PIVOT", "PIVOT_WIDER") and opens_query:
            yield from _pivot_gaps(sql, items[position:], scopes + clause)


def _pivot_gaps(sql: str, items: list[_Item], scopes: tuple[str, ...]) -> Iterator[_Gap]:
    keys = [item.key for item in items]
    on = _find_on(keys)
    if on is None:
        return
    stop = next((i for i in range(on, len(keys)) if keys[i] in _ENDS_COLUMNS), len(keys))
    last = next((i for i in range(stop, len(keys)) if keys[i] in _ENDS_COLUMNS - {"USING", "GROUP"}), len(keys))
    source = sql[items[0].end : items[on].start]
    commas = [on, *(i for i in range(on, stop) if keys[i] == ","), stop]
    for left, right in pairwise(commas):
        column = items[left + 1 : right]
        if not column:
            continue
        start = end = column[-1].end
        if len(column) > 2 and column[-2].key == "IN":
            listed = column[-1]
            if not (listed.inside and listed.inside[0].key in _STARTS_QUERY):
                continue
            query = f"SELECT CAST(#1 AS VARCHAR) FROM {sql[listed.start : listed.end]}"
            start = column[-2].start
        else:
            value = f"({sql[column[0].start : end]})"
            query = f"SELECT DISTINCT CAST({value} AS VARCHAR) FROM {source} WHERE {value} IS NOT NULL ORDER BY 1 ASC"
        for scope in reversed(scopes):
            query = f"{scope} FROM ({query})"
        yield _Gap(query, start, end, (items[0].start, items[last - 1].end))


def _find_on(keys: list[str]) -> int | None:
    """The ON that starts the pivot columns, past those that belong to the source's joins."""
    joins = 0
    for position, key in enumerate(keys):
        if key == "JOIN":
            joins += not {"CROSS", "NATURAL", "POSITIONAL"} & set(keys[max(0, position - 3) : position])
        elif key in ("ON", "USING") and joins:
            joins -= 1
        elif key == "ON":
            return position
        elif key in _ENDS_COLUMNS and keys[position + 1 : position + 2] != ["SAMPLE"]:
            break
    return None
