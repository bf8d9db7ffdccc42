"""min and max, as the least of integer codes."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from cutline_common.keys import sort_order
from cutline_common.keys.arrays import build, stored, validity
from cutline_common.plan.ordering import SortField
from cutline_common.plan.windows import MinMax
from cutline_executor.kernels.frames import SlidingFold
from cutline_executor.operators.window import numbers
from cutline_executor.operators.window.frames import Carry, Evaluator, Frames
from cutline_executor.operators.window.input import RowBlock, WindowInput
from cutline_executor.operators.window.numbers import INT64, Presence
from cutline_executor.operators.window.scratch import Scratch

Decoder = Callable[[np.ndarray, np.ndarray], pa.Array]  # From codes, and which of them are valid.


def summarise(call: MinMax, values: pa.Array, scratch: Scratch) -> pa.Array:
    codes, decode = encode(values, call.greatest, scratch)
    return decode(codes.min(keepdims=True), np.array([values.null_count < len(values)]))


def evaluator(call: MinMax, window_input: WindowInput, carry: Carry) -> Evaluator:
    frames, scratch = Frames(window_input, call.frame, carry), window_input.scratch
    values = frames.values(call.value)
    presence = Presence(values, scratch)
    codes, decode = encode(values, call.greatest, scratch)
    folds = [SlidingFold(codes, scratch.empty(len(codes), np.int64)) for _ in range(frames.slice_count)]

    def evaluate(block: RowBlock) -> pa.Array:
        least, valid = np.full(block.size, INT64.max), np.zeros(block.size, np.bool_)
        for fold, frame_slice in zip(folds, frames.slices(block), strict=True):
            fold.add_to(least, *frame_slice)
            valid |= presence.between(*frame_slice) > 0
        return decode(least, valid)

    return evaluate


def encode(values: pa.Array, greatest: bool, scratch: Scratch) -> tuple[np.ndarray, Decoder]:
    """Codes of which the least is the wanted value. No code is greater than a NULL's."""
    ascending, decode = _ascending(values, scratch)
    flip = -1 if greatest else 0

    def codes_of(rows: slice) -> np.ndarray:
        codes = ascending(rows) ^ flip
        return np.where(validity(values[rows]), codes, INT64.max) if values.null_count else codes

    return scratch.fill(len(values), np.int64, codes_of), lambda codes, valid: decode((codes ^ flip) * valid, valid)


def _ascending(values: pa.Array, scratch: Scratch) -> tuple[Callable[[slice], np.ndarray], Decoder]:
    type_ = values.type
    if pa.types.is_floating(type_):
        floats = stored(values)
        return (
            lambda rows: _float_codes(floats[rows]),
            lambda codes, valid: build(_flip_negatives(codes).view(np.float64), type_, valid),
        )
    if (integers := numbers.integers(values, scratch)) is not None:
        return integers.__getitem__, lambda codes, valid: build(codes, type_, valid)
    # Strings and wide numbers are coded by their rank.
    order = sort_order([values], (SortField(),))
    ranks = scratch.empty(len(values), np.int64)
    ranks[order] = np.arange(len(values))
    return ranks.__getitem__, lambda codes, valid: values.take(build(order.take(codes), pa.int64(), valid))


def _float_codes(values: np.ndarray) -> np.ndarray:
    """Unlike a key's, these keep the sign of a zero, since they are turned back into the answer."""
    bits = np.where(np.isnan(values), np.nan, values).astype(np.float64, copy=False).view(np.int64)
    return _flip_negatives(bits)


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    return bits ^ ((bits >> 63) & INT64.max)
