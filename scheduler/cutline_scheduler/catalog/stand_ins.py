"""Lets the planning DuckDB bind calls of Python functions, whose code it never has.

A function of DuckDB's belongs to the whole instance, so a connection knows its own by a temporary macro. That calls a
stand-in with the function's types, which refuses to be evaluated. DuckDB then leaves the call unfolded in the plan.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

import duckdb

from cutline_common.errors import QueryError
from cutline_common.plan.functions import FunctionKind, PythonFunction
from cutline_common.readers.python_functions import declare
from cutline_common.sql.quoting import identifier

_refusals: ContextVar[set[str] | None] = ContextVar("refusals", default=None)


@contextmanager
def refusals() -> Iterator[set[str]]:
    """Collects the names of the functions that DuckDB tries to evaluate meanwhile."""
    token = _refusals.set(names := set[str]())
    try:
        yield names
    finally:
        _refusals.reset(token)


def add_stand_in(connection: duckdb.DuckDBPyConnection, function: PythonFunction) -> None:
    name = function.name  # The stand-in outlives the session, and must not keep the code.
    is_scalar = function.kind is not FunctionKind.WINDOW  # No TRY stands between a window and its stand-in.

    def refuse(*_: object) -> NoReturn:
        if is_scalar and (names := _refusals.get()) is not None:
            names.add(name)
        raise QueryError(
            f"The Python function {name} runs only in tasks, and this value is needed before any task starts. "
            f"Compute it first: SET VARIABLE v = (SELECT {name}(...)), and use getvariable('v')"
        )

    declare(connection, function, refuse)


def macro(function: PythonFunction) -> str:
    """The statement that gives the function its name in one connection."""
    parameters = ", ".join(f"argument{number}" for number in range(len(function.parameters)))
    body = f"{identifier(function.stand_in)}({parameters})"
    if function.kind is FunctionKind.WINDOW:  # DuckDB lets OVER follow a macro that is one aggregate.
        body = f"first({body})"
    return f"CREATE OR REPLACE TEMP MACRO {identifier(function.name)}({parameters}) AS {body}"
