"""Packs a Python function, with its SQL types, for the journey to the executors."""

import inspect
import io
import marshal
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from cutline.transport.channel import Channel
from cutline_common.config import limits
from cutline_common.errors import CutlineError
from cutline_common.plan.functions import PYTHON_VERSION, FunctionKind, PythonFunction
from cutline_common.sql.quoting import fold

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def define(
    link: Channel,
    name: str,
    function: Callable[..., Any],
    parameters: Sequence[Any] | None,
    return_type: Any,
    kind: FunctionKind,
    side_effects: bool,
    null_handling: Any = "default",
    exception_handling: Any = "default",
) -> None:
    if not isinstance(name, str):
        raise CutlineError(f"A function's name comes first, and must be text, not {name!r}.")
    if not callable(function):
        raise CutlineError(f"The function {name} must be callable, and {function!r} is not.")
    if isinstance(parameters, str):
        raise CutlineError(f"parameters must be a list of types, such as [{parameters!r}].")
    if parameters is None or return_type is None:
        annotated, returned = _annotations(function)
        parameters = annotated if parameters is None else parameters
        return_type = returned if return_type is None else return_type
    if return_type is None:
        raise CutlineError(f"The function {name} needs a return_type, or an annotation that gives one.")
    _check_arguments(name, function, len(parameters))
    try:
        code = _pickled(function)
    except Exception as error:
        raise CutlineError(
            f"The function {name} cannot be sent to the executors: {error}. "
            "Make connections, locks and open files inside it."
        ) from error
    limits.check_functions(len(code))
    record = PythonFunction(
        name,
        kind,
        tuple(None if each is None else _spelled(each) for each in parameters),
        _spelled(return_type),
        code,
        PYTHON_VERSION,
        side_effects=bool(side_effects),
        sees_nulls=choice("null_handling", null_handling, "default", "special") == "special",
        null_on_error=choice("exception_handling", exception_handling, "default", "return_null") == "return_null",
    )
    link.define(fold(name), msgspec.msgpack.encode(record))


def remove(link: Channel, name: str) -> None:
    if fold(name) not in link.functions:
        raise CutlineError(f"This connection has no Python function named {name}.")
    link.define(fold(name), b"")


def choice(option: str, value: Any, *allowed: str) -> str:
    """A word, or the member of one of DuckDB's enumerations."""
    if (word := str(getattr(value, "name", value)).lower()) not in allowed:
        raise CutlineError(f"{option} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
    return word


def _pickled(function: Callable[..., Any]) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, types.CodeType):  # cloudpickle would drop its file's name, which a traceback needs.
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    Pickler(buffer := io.BytesIO()).dump(function)
    return buffer.getvalue()


def _annotations(function: Callable[..., Any]) -> tuple[list[Any], Any]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except (ValueError, NameError) as error:
        raise CutlineError(f"Give parameters and return_type, since the function does not tell them: {error}") from None
    if any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
        raise CutlineError("Give parameters and return_type for a function that takes *args.")

    def stated(annotation: Any) -> Any:
        return None if annotation in (signature.empty, typing.Any) else annotation

    positional = [each for each in signature.parameters.values() if each.kind in _POSITIONAL]
    return [stated(each.annotation) for each in positional], stated(signature.return_annotation)


def _check_arguments(name: str, function: Callable[..., Any], count: int) -> None:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError as error:
        raise CutlineError(f"The function {name} cannot be called with {count} arguments: {error}.") from None
    except ValueError:  # Some built-in functions have no signature.
        pass


def _spelled(type_: Any) -> str:
    if isinstance(type_, str):
        return type_
    import duckdb

    try:
        return str(duckdb.sqltypes.DuckDBPyType(type_))
    except (duckdb.Error, TypeError):
        raise CutlineError(f"{type_!r} is no SQL type. Name one, such as 'BIGINT' or 'VARCHAR[]'.") from None
