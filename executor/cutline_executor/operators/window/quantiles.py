"""median, quantile_cont and quantile_disc, over frames that lie within the window input."""

import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import build, stored, validity
from cutline_common.plan.windows import ROUNDING, Quantile
from cutline_executor.kernels.order_statistics import SlidingRank, multiply_add
from cutline_executor.operators.window.frames import Evaluator, Frames
from cutline_executor.operators.window.input import RowBlock, WindowInput
from cutline_executor.operators.window.min_max import encode
from cutline_executor.operators.window.numbers import Presence


def evaluator(call: Quantile, window_input: WindowInput, type_: pa.DataType) -> Evaluator:
    frames, scratch = Frames(window_input, call.frame), window_input.scratch
    values = frames.values(call.value)
    presence = Presence(values, scratch)
    codes, decode = encode(values, False, scratch)
    present = scratch.fill(len(values), np.bool_, lambda rows: validity(values[rows]))
    slider = SlidingRank(codes, present, frames.slice_count, scratch.empty(3 * len(codes), np.int64))

    def evaluate(block: RowBlock) -> pa.Array:
        slices = frames.slices(block)
        counts = np.sum([presence.between(*frame_slice) for frame_slice in slices], axis=0)
        valid = counts > 0
        if not call.continuous:
            ranks = np.maximum(np.ceil(counts * call.fraction - counts * ROUNDING), 1).astype(np.int64) - 1
            return decode(slider.at(ranks, slices)[0], valid)
        places = np.maximum(counts - 1, 0) * call.fraction
        ranks = places.astype(np.int64)
        low, high = (stored(decode(each, valid)) for each in slider.at(ranks, slices))
        shares = places - ranks
        if pa.types.is_decimal(type_):
            low, high = low[:, 0], high[:, 0]
            least = low.astype(np.float64)
            between = multiply_add(high - least, shares, least).astype(np.int64)
        else:
            with np.errstate(invalid="ignore"):
                between = multiply_add(low.astype(np.float64), 1 - shares, high * shares)
        return build(np.where(shares > 0, between, low), type_, valid)

    return evaluate
