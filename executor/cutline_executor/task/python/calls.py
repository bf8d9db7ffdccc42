"""Unpickles and calls users' functions, and says what went wrong in them. Only a worker imports this."""

import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import datetime
from itertools import pairwise
from typing import Any

import duckdb
import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.plan.functions import PYTHON_VERSION, PythonFunction
from cutline_common.readers.python_functions import declare

_FRAMES = 12  # The innermost, of a traceback.


class FunctionRaised(Exception):
    """Passes through DuckDB, which keeps only an error's text, in place of what a function raised."""


class LoadedFunctions:
    """One connection's. Each is unpickled once, so what it caches lasts from task to task."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._loaded: dict[str, tuple[PythonFunction, Callable[..., Any]]] = {}
        self._declared: dict[str, PythonFunction] = {}
        self._raised: tuple[PythonFunction, BaseException] | None = None

    def declare(self, function: PythonFunction) -> None:
        if self._declared.get(function.stand_in) == function:
            return
        call = self._load(function)

        def watched(*arguments: Any) -> Any:
            try:
                return call(*arguments)
            except BaseException as error:
                self._raised = function, error
                raise FunctionRaised from None

        if self._declared.pop(function.stand_in, None):
            self._connection.remove_function(function.stand_in)
        declare(self._connection, function, watched, null_on_error=function.null_on_error)
        self._declared[function.stand_in] = function

    def explain(self, error: Exception) -> Exception:
        """The last exception may have been swallowed by TRY, and so be no cause of this error."""
        return _failure(*self._raised) if self._raised and FunctionRaised.__name__ in str(error) else error

    def window(
        self, function: PythonFunction, arguments: Sequence[pa.Array], offsets: Sequence[int], type_: pa.DataType
    ) -> pa.Array:
        call, answers = self._load(function), [pa.nulls(0, type_)]
        for start, stop in pairwise(offsets):
            try:
                answer = call(*[argument.slice(start, stop - start) for argument in arguments])
            except BaseException as error:
                raise _failure(function, error) from None
            answers.append(_checked(function, answer, stop - start, type_))
        return pa.concat_arrays(answers)

    def _load(self, function: PythonFunction) -> Callable[..., Any]:
        if (known := self._loaded.get(function.name)) and known[0] == function:
            return known[1]
        if function.python != PYTHON_VERSION:
            raise QueryError(
                f"The Python function {function.name} was made in Python {function.python}, and the executor has "
                f"Python {PYTHON_VERSION}. Code travels only between equal versions"
            )
        try:
            call = pickle.loads(function.code)
        except BaseException as error:
            raise _failure(function, error, "could not be loaded") from None
        self._loaded[function.name] = function, call
        return call


def _checked(function: PythonFunction, answer: Any, rows: int, type_: pa.DataType) -> pa.Array:
    try:
        if isinstance(answer, pa.ChunkedArray):
            answer = answer.combine_chunks()
        elif not isinstance(answer, pa.Array):
            answer = _as_array(answer, type_)
        if answer.type != type_:
            answer = answer.cast(type_)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise QueryError(
            f"The Python function {function.name} must return an array of {function.return_type}: {error}"
        ) from None
    if len(answer) != rows:
        raise QueryError(
            f"The Python function {function.name} returned {len(answer):,} values for a partition of {rows:,} rows"
        )
    return answer


def _as_array(values: Any, type_: pa.DataType) -> pa.Array:
    if isinstance(values, str | bytes | Mapping | Set):  # Arrow would take its letters or its keys.
        raise TypeError(f"it returned a {type(values).__name__}")
    array = pa.array(values, type_ if type_.num_fields else None)  # Arrow cannot guess a map.
    # It guesses from the first value, and would drop the others' times. NaT is a datetime that differs from itself.
    if pa.types.is_date(array.type) and any(isinstance(each, datetime) and each == each for each in values):
        raise TypeError("it mixed dates with datetimes")
    return array


def _failure(function: PythonFunction, error: BaseException, what: str = "failed") -> QueryError:
    users_frames = error.__traceback__ and error.__traceback__.tb_next
    lines = traceback.format_exception(type(error), error, users_frames, limit=-_FRAMES)
    message = f"The Python function {function.name} {what}:\n{''.join(lines).rstrip()}"
    if isinstance(error, ModuleNotFoundError):
        message += (
            f"\nInstall {error.name} on every executor, or name its folder in their --python-path. To send a module "
            "of your own with the function, call cloudpickle.register_pickle_by_value(module) first."
        )
    return QueryError(message.encode(errors="backslashreplace").decode())
