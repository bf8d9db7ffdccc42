"""Declares a Python function to DuckDB, in the same way for the scheduler's stand-in and for the real one."""

import inspect
from collections.abc import Callable
from typing import Any

import duckdb

from cutline_common.plan.functions import FunctionKind, PythonFunction


def declare(
    connection: duckdb.DuckDBPyConnection,
    function: PythonFunction,
    call: Callable[..., Any],
    *,
    null_on_error: bool = False,
) -> None:
    """`call` takes any number of arguments, and is given the signature from which DuckDB reads their types."""
    parameters = [
        inspect.Parameter(
            f"argument{number}",
            inspect.Parameter.POSITIONAL_ONLY,
            annotation=connection.dtype(type_) if type_ else inspect.Parameter.empty,
        )
        for number, type_ in enumerate(function.parameters)
    ]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    connection.create_function(  # type: ignore[call-overload]
        function.stand_in,
        call,
        None,
        connection.dtype(function.return_type),
        type="arrow" if function.kind is FunctionKind.ARROW else "native",
        null_handling="special" if function.sees_nulls or function.kind is FunctionKind.WINDOW else "default",
        exception_handling="return_null" if null_on_error else "default",
        side_effects=function.side_effects,
    )
