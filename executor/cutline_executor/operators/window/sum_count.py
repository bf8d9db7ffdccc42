"""count, sum and avg. Sums of integers and decimals are exact; sums of floats never subtract."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.keys.arrays import build, pack, stored, unpack, validity, wrap
from cutline_common.plan.records import Column
from cutline_common.plan.windows import SumCount
from cutline_executor.kernels.frames import SlidingFold, SlidingSum
from cutline_executor.operators.window import numbers
from cutline_executor.operators.window.frames import Carry, Evaluator, Frames, FrameSlice
from cutline_executor.operators.window.input import RowBlock, WindowInput
from cutline_executor.operators.window.numbers import Presence
from cutline_executor.operators.window.scratch import Scratch

Seeds = list[tuple[slice, Any]]  # What the sums of some rows start from.
EXACT_STATE = pa.decimal256(76, 0)
DECIMAL_LIMIT = 10**38


def summarise(call: SumCount, values: pa.Array, scratch: Scratch) -> pa.Array:
    """A count and a sum."""
    whole = [(np.array([0]), np.array([len(values)]))]
    if call.function == "count":
        total = pack([0], EXACT_STATE)
    elif pa.types.is_floating(values.type):
        with np.errstate(over="ignore", invalid="ignore"):
            total = wrap(_floats(values, scratch).sum(keepdims=True))
    else:
        sums, top = _exact_sums([SlidingSum(*_limbs(values, scratch))], whole, [])
        total = pack([int.from_bytes(sums.tobytes() + top.tobytes(), "little", signed=True)], EXACT_STATE)
    count = pack([int(np.count_nonzero(validity(values)))], pa.int64())
    return pa.StructArray.from_arrays([count, total], ["count", "total"])


def fold(one: pa.Array, other: pa.Array) -> pa.Array:
    fields = []
    for field in one.type:
        both = [_total(one.field(field.name)) + _total(other.field(field.name))]
        fields.append(wrap(np.array(both)) if pa.types.is_floating(field.type) else pack(both, field.type))
    return pa.StructArray.from_arrays(fields, fields=list(one.type))


def evaluator(call: SumCount, window_input: WindowInput, carry: Carry, result: Column, type_: pa.DataType) -> Evaluator:
    frames = Frames(window_input, call.frame)
    values = frames.values(call.value) if call.value else None
    presence = Presence(values, window_input.scratch)
    carried = _carried(carry, "count") if call.value else _rows_beyond(call, window_input, frames)
    sums: _FloatSums | _ExactSums | None = None
    if values is not None and call.function != "count":
        kind = _FloatSums if pa.types.is_floating(values.type) else _ExactSums
        sums = kind(values, frames.slice_count, window_input.scratch, result)
    carried_sums = _carried(carry, "total") if sums else []

    def evaluate(block: RowBlock) -> pa.Array:
        slices = frames.slices(block)
        counts = presence.between(*slices[0])
        for frame_slice in slices[1:]:
            counts += presence.between(*frame_slice)
        holders = frames.holders(block)
        for rows, count in zip(holders, carried, strict=True):
            counts[rows] += count
        if sums is None:
            return wrap(counts)
        answers = sums.over(slices, _seeds(holders, carried_sums))
        if call.function == "avg":
            answers = sums.divided(answers, np.maximum(counts, 1))
        return build(answers, type_, counts > 0)

    return evaluate


def _rows_beyond(call: SumCount, window_input: WindowInput, frames: Frames) -> list[int]:
    if call.frame.wide:
        return [0, 0, *(gap.rows for gap in window_input.gaps)]
    before = (
        window_input.lower.rows - (window_input.own.start - frames.span.start)
        if window_input.lower and not call.frame.start
        else 0
    )
    after = (
        window_input.upper.rows - (frames.span.stop - window_input.own.stop)
        if window_input.upper and not call.frame.end
        else 0
    )
    return [before, after]


def _carried(carry: Carry, name: str) -> list:
    """The count or the sum of each part."""
    return [sum(_total(states.field(name)) for states in part) for part in carry.parts]


def _total(numbers: pa.Array) -> Any:
    return sum(stored(numbers).tolist() if pa.types.is_floating(numbers.type) else unpack(numbers))


def _seeds(holders: list[slice], sums: list) -> Seeds:
    held = [(rows, total) for rows, total in zip(holders, sums, strict=True) if total]
    turns = sorted({turn for rows, _ in held for turn in (rows.start, rows.stop)})
    return [
        (slice(start, stop), sum(total for rows, total in held if rows.start <= start < rows.stop))
        for start, stop in pairwise(turns)
    ]


class _FloatSums:
    def __init__(self, values: pa.Array, slice_count: int, scratch: Scratch, result: Column) -> None:
        floats = _floats(values, scratch)
        self._folds = [SlidingFold(floats, scratch.empty(len(floats), np.float64)) for _ in range(slice_count)]

    def over(self, slices: list[FrameSlice], seeds: Seeds) -> np.ndarray:
        sums = np.zeros(len(slices[0][0]))
        for rows, seed in seeds:
            sums[rows] = seed
        for fold, frame_slice in zip(self._folds, slices, strict=True):
            fold.add_to(sums, *frame_slice)
        return sums

    def divided(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return sums / counts


class _ExactSums:
    def __init__(self, values: pa.Array, slice_count: int, scratch: Scratch, result: Column) -> None:
        limbs, decimal = _limbs(values, scratch), pa.types.is_decimal(values.type)
        self._sliders = [SlidingSum(*limbs) for _ in range(slice_count)]
        self._may_overflow = decimal and values.type.precision > 18
        self._scale = 10.0**values.type.scale if decimal else 1.0
        self._result = result

    def over(self, slices: list[FrameSlice], seeds: Seeds) -> np.ndarray:
        sums, top = _exact_sums(self._sliders, slices, seeds)
        if self._may_overflow:
            _check_overflow(sums, top, self._result.type.startswith("DECIMAL"))
        return sums

    def divided(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _as_floats(sums) / (counts * self._scale)


def _floats(values: pa.Array, scratch: Scratch) -> np.ndarray:
    return numbers.filled(values, stored(values), np.float64, scratch)


def _limbs(values: pa.Array, scratch: Scratch) -> tuple[np.ndarray, np.ndarray]:
    """The planner has cast whatever could be too wide for int64 to a type of 128 bits."""
    narrow = numbers.integers(values, scratch)
    if narrow is not None:
        return narrow, narrow[:0]
    low, high = (numbers.filled(values, limb, np.int64, scratch) for limb in stored(values).T)
    return low, high


def _exact_sums(sliders: list[SlidingSum], slices: list[FrameSlice], seeds: Seeds) -> tuple[np.ndarray, np.ndarray]:
    size = len(slices[0][0])
    sums, top = np.zeros((size, 2), np.uint64), np.zeros(size, np.uint64)
    for rows, seed in seeds:
        sums[rows, 0], sums[rows, 1], top[rows] = np.frombuffer(seed.to_bytes(24, "little", signed=True), np.uint64)
    for slider, frame_slice in zip(sliders, slices, strict=True):
        slider.add_to(sums, top, *frame_slice)
    return sums.view(np.int64), top.view(np.int64)


def _as_floats(sums: np.ndarray) -> np.ndarray:
    low, high = sums.T
    return (high - (low >> 63).astype(np.float64)) * 2.0**64 + low if (high != low >> 63).any() else low


def _check_overflow(sums: np.ndarray, top: np.ndarray, decimal: bool) -> None:
    if (top != sums[:, 1] >> 63).any():
        raise QueryError("Out of Range Error: Overflow in HUGEINT addition, in the sum of a window")
    if decimal:
        near = sums[np.abs(_as_floats(sums) / DECIMAL_LIMIT) > 0.99]
        if any(abs(int.from_bytes(limbs, "little", signed=True)) >= DECIMAL_LIMIT for limbs in near):
            raise QueryError("Out of Range Error: Overflow in SUM of DECIMAL: the result does not fit in DECIMAL(38)")
