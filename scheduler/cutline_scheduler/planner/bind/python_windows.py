"""Calls of Python window functions. DuckDB has none, and binds `f(x) OVER w` as `first(stand_in(x)) OVER w`.

That has the right type but not the right value, so every such call either becomes a Python call here or is refused.
"""

import duckdb

from cutline_common.errors import QueryError
from cutline_common.plan.functions import FunctionKind, PythonFunction
from cutline_common.sql.expressions import Cast, Expr, Function, ref
from cutline_common.sql.types import SqlType
from cutline_scheduler.planner.bind.export import Tree
from cutline_scheduler.planner.logical.calls import Call, FrameClause, PythonName
from cutline_scheduler.planner.logical.names import Computed, Names
from cutline_scheduler.planner.logical.nodes import Graph, Opaque


def python_call(argument: Expr, computed: Computed, names: Names) -> Call | None:
    """The call that a window stands for, if its argument is a stand-in's call. Constants too become columns."""
    while isinstance(argument, Cast):
        argument = argument.operand
    if not isinstance(argument, Function) or not (function := _window_functions(names).get(argument.name)):
        return None
    typed = (
        Cast(operand, type_) if stated and (type_ := SqlType.parse(stated)) != names.type_of(operand) else operand
        for operand, stated in zip(argument.operands, function.parameters, strict=True)
    )
    # No rule can take this name for that of a built-in function.
    return Call(f"python {function.name}", tuple(ref(computed.column(each)) for each in typed), python=function)


def takes_no(function: str, clause: str) -> QueryError:
    return QueryError(
        f"The Python window function {function} takes no {clause}: it gets every row of a partition, in the "
        f"window's order. Write {function}(...) OVER (PARTITION BY ... ORDER BY ...)"
    )


def needs_over(function: str) -> QueryError:
    return QueryError(
        f"The Python window function {function} needs OVER, as in {function}(...) OVER (PARTITION BY ... ORDER BY ...)"
    )


def check_clauses(function: PythonFunction, window: Tree, frame: FrameClause) -> None:
    if frame != FrameClause():
        raise takes_no(function.name, "frame")
    if window.get("filter_expr"):
        raise takes_no(function.name, "FILTER")


def check_placed(graph: Graph, names: Names) -> None:
    """Refuse the calls that would be left to DuckDB."""
    if not (functions := _window_functions(names)):
        return
    for node in graph.reached():
        for part in (part for expr in node.expressions for part in expr.walk()):
            if isinstance(part, Function) and (function := functions.get(part.name)):
                raise needs_over(function.name)
            if isinstance(part, PythonName) and isinstance(node, Opaque):
                raise QueryError(
                    f"The Python window function {part.name} cannot run in the repeated part of a recursion"
                )


def check_none_called(connection: duckdb.DuckDBPyConnection, sql: str, reason: str, names: Names) -> None:
    """For a query that DuckDB is to run whole."""
    if not (functions := _window_functions(names)):
        return
    plan = connection.execute(f"EXPLAIN (FORMAT json)\n{sql}").fetchall()[0][-1]
    for stand_in, function in functions.items():
        if stand_in in plan:
            raise QueryError(
                f"The Python window function {function.name} cannot run in this query, which Cutline cannot take "
                f"apart: {reason}. Compute its column in a statement of its own, such as CREATE TEMP TABLE ... AS"
            )


def _window_functions(names: Names) -> dict[str, PythonFunction]:
    return {stand_in: each for stand_in, each in names.functions.items() if each.kind is FunctionKind.WINDOW}
