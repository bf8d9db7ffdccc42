"""The table of window functions: for each kind, how it is computed and what it carries across a cut.

A new kind joins `WindowFunction` in cutline_common/plan/windows.py, and mypy then names each place that must run it.
The planner must also choose it for a SQL function, in `Translator` (planner/distribute/rules/window_calls.py).
"""

from collections.abc import Callable
from typing import NamedTuple, assert_never

import pyarrow as pa

from cutline_common.plan.records import Column
from cutline_common.plan.windows import (
    Delegated,
    Merged,
    MinMax,
    Moments,
    NthValue,
    Quantile,
    Rank,
    SumCount,
    WindowFunction,
)
from cutline_executor.operators.window import delegated, min_max, moments, nth_value, quantiles, ranks, sum_count
from cutline_executor.operators.window.frames import Carry, Evaluator
from cutline_executor.operators.window.input import WindowInput
from cutline_executor.operators.window.scratch import Scratch

Fold = Callable[[pa.Array, pa.Array], pa.Array]


class WindowKernel(NamedTuple):
    # Takes the rows, the carry, and the result's column and Arrow type.
    evaluator: Callable[[WindowInput, Carry, Column, pa.DataType], Evaluator]
    # One range's state for the carries of others, from the columns that the call reads.
    summarise: Callable[[dict[Column, pa.Array], Scratch], pa.Array | None]
    # Two states as one, in either order. Without it a carry is the states of all the ranges that it stands for.
    fold: Fold | None = None


def kernel(call: WindowFunction) -> WindowKernel:
    match call:
        case Rank():
            return WindowKernel(
                lambda _, carry, *__: ranks.evaluator(call, carry),
                lambda keys, _: ranks.summarise(list(keys.values())),
                ranks.fold,
            )
        case SumCount():
            return WindowKernel(
                lambda rows, carry, result, type_: sum_count.evaluator(call, rows, carry, result, type_),
                lambda columns, scratch: sum_count.summarise(call, _value(columns), scratch),
                sum_count.fold,
            )
        case MinMax():
            return WindowKernel(
                lambda rows, carry, *_: min_max.evaluator(call, rows, carry),
                lambda columns, scratch: min_max.summarise(call, _value(columns), scratch),
            )
        case Moments():
            return WindowKernel(
                lambda rows, carry, *_: moments.evaluator(call, rows, carry),
                lambda columns, scratch: moments.summarise(_value(columns), list(columns.values())[-1], scratch),
                moments.fold,
            )
        case Quantile():  # Its frames lie within the halos.
            return WindowKernel(lambda rows, _, __, type_: quantiles.evaluator(call, rows, type_), lambda *_: None)
        case NthValue():
            return WindowKernel(
                lambda rows, carry, *_: nth_value.evaluator(call, rows, carry),
                lambda columns, _: nth_value.summarise(call, _value(columns)),
            )
        case Merged():
            return WindowKernel(
                lambda rows, carry, *_: delegated.merging_evaluator(call, rows, carry),
                lambda columns, scratch: delegated.summarise(call, columns, scratch),
            )
        case Delegated():  # Its frames lie within the halos, so it carries nothing.
            return WindowKernel(lambda rows, *_: delegated.evaluator(call, rows), lambda *_: None)
        case _:
            assert_never(call)


def _value(columns: dict[Column, pa.Array]) -> pa.Array:
    """A call's first argument."""
    return next(iter(columns.values()))
