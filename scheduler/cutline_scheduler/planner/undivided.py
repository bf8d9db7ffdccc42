"""A query that cannot be taken apart runs whole, as the user wrote it, in one task."""

import itertools
import re
from collections.abc import Mapping

import duckdb

from cutline_common.quoting import literal
from cutline_scheduler.planner.binder import Parameters
from cutline_scheduler.planner.expressions import QUOTED
from cutline_scheduler.planner.names import Names
from cutline_scheduler.planner.nodes import Graph, Opaque

_PARAMETER = re.compile(rf"{QUOTED}|--[^\n]*|/\*.*?\*/|\$(\w*)\$.*?\$\1\$|(?P<mark>\?\d*|\$\w+)", re.DOTALL)


def undivided(
    connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters, reason: str, names: Names
) -> Graph:
    _check(connection, sql, parameters)
    text = _with_values(connection, sql, parameters) if parameters else sql
    relation = connection.sql(text)
    columns = names.of_relation(relation)
    whole = f"FROM query({literal(text)}) AS whole({', '.join(columns)})"
    node = Opaque(
        (), (whole,), columns, "the whole query", f"the whole query runs in one task: {reason}", repeatable=False
    )
    return Graph(node, (), columns, tuple(relation.columns))


def _check(connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters) -> None:
    """Raise any fault in the query itself, pointing into the user's own lines."""
    try:
        connection.execute(f"EXPLAIN\n{sql}", parameters)
    except duckdb.Error as error:
        message = re.sub(r"(?m)^LINE (\d+):", lambda line: f"LINE {int(line[1]) - 1}:".ljust(len(line[0])), str(error))
        raise type(error)(message) from None


def _with_values(connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters) -> str:
    """The query with a typed literal for each parameter."""
    values = parameters if isinstance(parameters, Mapping) else {str(n + 1): v for n, v in enumerate(parameters or ())}
    named = {name.lower(): value for name, value in values.items()}
    unnumbered = itertools.count(1)

    def fill(match: re.Match[str]) -> str:
        if not match["mark"]:
            return match[0]
        value = named[match["mark"][1:].lower() or str(next(unnumbered))]
        text, type_ = connection.execute("SELECT CAST($1 AS VARCHAR), typeof($1)", [value]).fetchall()[0]
        if text is None or isinstance(value, str):
            return "NULL" if text is None else literal(text)
        return f"CAST({literal(text)} AS {type_})"

    return _PARAMETER.sub(fill, sql)
