"""Calls that have one value for a whole statement, such as now(), get that value before any task sees them.

DuckDB folds most of them itself, but not inside a lambda, and not the date that age(x) counts from.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from cutline_common.sql.expressions import NULL, Cast, Expr, Function, Literal, call, string, template
from cutline_common.sql.types import SqlType
from cutline_scheduler.planner.bind.functions import STABLE

# DuckDB counts a TIMESTAMP's age from midnight in UTC, and a TIMESTAMPTZ's from the local one.
_MIDNIGHTS = ("date_trunc('day', timezone('UTC', now()))", "date_trunc('day', now())")


class NeedsMoment(Exception):
    """The plan has such a call. Export and lift it again in `one_moment`, so that all its clocks agree."""


def is_stable(function: Function) -> bool:
    return function.name in STABLE or (function.name == "age" and len(function.operands) == 1)


@dataclass(frozen=True)
class Moment:
    connection: duckdb.DuckDBPyConnection
    statement: str

    def fixed(self, function: Function) -> Expr:
        if function.name == "current_query":
            return string(self.statement)
        if function.name == "age":
            (then,) = function.operands
            midnights = (self._value(Literal(f"CAST({sql} AS VARCHAR)")) for sql in _MIDNIGHTS)
            midnight = template("CASE WHEN typeof({}) = 'TIMESTAMP' THEN {} ELSE {} END", then, *midnights)
            return call("age", call("cast_to_type", midnight, then), then)
        return self._value(template("system.main.{}", function))

    def _value(self, expr: Expr) -> Expr:
        [(text, type_)] = self.connection.execute(f"SELECT CAST({expr} AS VARCHAR), typeof({expr})").fetchall()
        return Cast(NULL if text is None else string(text), SqlType.parse(type_))


@contextmanager
def one_moment(connection: duckdb.DuckDBPyConnection, statement: str) -> Iterator[Moment]:
    """A transaction has one now()."""
    connection.begin()
    try:
        yield Moment(connection, statement)
    finally:
        connection.rollback()
