"""Variances, standard deviations, covariances and correlations."""

import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import build, stored, validity, wrap
from cutline_common.plan.windows import Moments
from cutline_executor.kernels.moments import FIELDS, SlidingMoments, add_all
from cutline_executor.operators.window.frames import Carry, Evaluator, Frames
from cutline_executor.operators.window.input import RowBlock, WindowInput
from cutline_executor.operators.window.scratch import BLOCK_ROWS, Scratch

PASSES = 8  # The front of a frame holds this share of the rows. A wider frame is folded again, so many times at most.


def summarise(x: pa.Array, y: pa.Array, scratch: Scratch) -> pa.Array:
    """A state is its fields, one after another."""
    state = np.zeros((1, FIELDS))
    SlidingMoments(*_rows(x, y, scratch), np.empty(FIELDS)).add_to(state, np.array([0]), np.array([len(x)]))
    return wrap(state[0])


def fold(one: pa.Array, other: pa.Array) -> pa.Array:
    state = _states(one).copy()
    add_all(state, _states(other))
    return wrap(state[0])


def evaluator(call: Moments, window_input: WindowInput, carry: Carry) -> Evaluator:
    frames, scratch = Frames(window_input, call.frame), window_input.scratch
    x = frames.values(call.x)
    rows = _rows(x, x if call.y == call.x else frames.values(call.y), scratch)
    front = max(min(len(x), BLOCK_ROWS), len(x) // PASSES)
    sliders = [SlidingMoments(*rows, scratch.empty(front * FIELDS, np.float64)) for _ in range(frames.slice_count)]

    def evaluate(block: RowBlock) -> pa.Array:
        states = np.zeros((block.size, FIELDS))
        for slider, frame_slice in zip(sliders, frames.slices(block), strict=True):
            slider.add_to(states, *frame_slice)
        for holders, part in zip(frames.holders(block), carry.parts, strict=True):
            for carried in part:
                add_all(states[holders], _states(carried))
        with np.errstate(all="ignore"):
            return _finish(call.function, states)

    return evaluate


def _rows(x: pa.Array, y: pa.Array, scratch: Scratch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return stored(x), stored(y), scratch.fill(len(x), np.bool_, lambda rows: validity(x[rows]) & validity(y[rows]))


def _states(array: pa.Array) -> np.ndarray:
    return stored(array).reshape(-1, FIELDS)


def _finish(function: str, states: np.ndarray) -> pa.Array:
    count, _, _, xx, yy, xy = states.T
    divisor = count - 1 if function.endswith("_samp") else count
    if function == "corr":
        spread = np.sqrt(xx / count) * np.sqrt(yy / count)
        answers = np.where(spread == 0, np.nan, xy / count / spread)
    elif function.startswith("covar"):
        answers = xy / divisor
    else:
        answers = np.where(count > 1, xx / divisor, 0)  # Even of one NaN, as in DuckDB.
    return build(np.sqrt(answers) if function.startswith("stddev") else answers, pa.float64(), divisor > 0)
