"""A query that cannot be taken apart runs whole, as the user wrote it, in one task."""

import re
from collections.abc import Mapping

import duckdb

from cutline_common.sql.quoting import literal
from cutline_common.sql.tokens import replace_parameters
from cutline_scheduler.planner.bind.constants import constant
from cutline_scheduler.planner.bind.export import Parameters
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Graph, Opaque


def checked_text(connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters) -> str:
    """The query, which binds, with no parameters."""
    _check(connection, sql, parameters)
    return _with_values(connection, sql, parameters) if parameters else sql


def single_task(connection: duckdb.DuckDBPyConnection, text: str, reason: str, names: Names) -> Graph:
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
        # The time to draw a plan as text grows with the cube of its depth.
        connection.execute(f"EXPLAIN (FORMAT graphviz)\n{sql}", parameters)
    except duckdb.Error as error:
        message = re.sub(r"(?m)^LINE (\d+):", lambda line: f"LINE {int(line[1]) - 1}:".ljust(len(line[0])), str(error))
        # A place within a string, such as a type's name, is wrongly counted from the start of the statement.
        raise type(error)(message.partition("\n\nLINE 0:")[0]) from None


def _with_values(connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters) -> str:
    """The query with a typed literal for each parameter."""
    values = parameters if isinstance(parameters, Mapping) else {str(n + 1): v for n, v in enumerate(parameters or ())}
    named = {name.lower(): value for name, value in values.items()}

    def spelled(name: str) -> str:
        value = named[name.lower()]
        if value is None or (isinstance(value, str) and "\0" not in value):  # Typed by where they stand.
            return "NULL" if value is None else literal(value)
        return f"({constant(connection, 'SELECT $1', [value])})"

    return replace_parameters(sql, spelled)
