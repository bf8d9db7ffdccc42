"""first_value, last_value, nth_value, lag and lead: the nth value from one end of a frame, of any type."""

import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import build, may_have_nulls, validity
from cutline_common.plan.windows import NthValue
from cutline_executor.operators.window.boundaries import Boundary
from cutline_executor.operators.window.frames import Carry, Evaluator, Frames
from cutline_executor.operators.window.input import RowBlock, WindowInput
from cutline_executor.operators.window.numbers import Presence
from cutline_executor.operators.window.scratch import retype


def summarise(call: NthValue, values: pa.Array) -> pa.Array:
    """The values that could be chosen."""
    places = np.flatnonzero(validity(values)) if call.ignore_nulls else np.arange(len(values))
    return values.take(build(places[-call.nth :] if call.from_end else places[: call.nth], pa.int64()))


def evaluator(call: NthValue, window_input: WindowInput, carry: Carry) -> Evaluator:
    if not call.ignore_nulls and not call.frame.wide:
        carry = Carry(_borrowed(call, window_input.lower), _borrowed(call, window_input.upper))
    frames, scratch = Frames(window_input, call.frame, carry), window_input.scratch
    values = frames.values(call.value)
    skips = call.ignore_nulls and may_have_nulls(values)
    presence = Presence(values if skips else None, scratch)
    candidates = scratch.places(validity(values)) if skips else None
    nth = min(call.nth, len(values) + 1)

    def evaluate(block: RowBlock) -> pa.Array:
        slices = [(presence.before(start), presence.before(stop)) for start, stop in frames.slices(block)]
        places, found = _nth(slices[::-1] if call.from_end else slices, nth, call.from_end)
        if candidates is not None:
            places = candidates.take(places, mode="clip")
        chosen = values.take(build(places, pa.int64(), found))
        if call.default is None or found.all():
            return chosen
        either = pa.concat_arrays([chosen, retype(window_input[call.default][block.rows], chosen.type)])
        return either.take(build(np.arange(block.size) + block.size * ~found, pa.int64()))

    return evaluate


def _nth(slices: list[tuple[np.ndarray, np.ndarray]], nth: int, from_end: bool) -> tuple[np.ndarray, np.ndarray]:
    """The nth place, counting through the slices in turn, and whether there are so many."""
    (start, stop), *rest = slices
    places, wanted = (stop - nth if from_end else start + (nth - 1)), nth - (stop - start)
    for start, stop in rest:
        places = np.where(wanted > 0, stop - wanted if from_end else start + wanted - 1, places)
        wanted -= stop - start
    return places, wanted <= 0


def _borrowed(call: NthValue, boundary: Boundary | None) -> list[pa.Array]:
    """The rows beyond the halo that could be chosen. Where NULLs count, their positions are known."""
    if boundary is None or not call.frame.unbounded(boundary.before):
        return []
    halo = boundary.reach(call.frame).rows
    rows = min(call.nth, boundary.rows - halo)
    if not rows:
        return []
    if call.from_end != boundary.before:
        return boundary.farthest(rows, [call.value]).columns
    return boundary.nearest(halo + rows, [call.value]).slice(0 if boundary.before else halo, rows).columns
