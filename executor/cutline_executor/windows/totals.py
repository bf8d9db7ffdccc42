"""count, sum and avg. Sums of integers and decimals are exact; sums of floats never subtract."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.records import Column
from cutline_common.windows import Total
from cutline_executor.kernels.buffers import wrap
from cutline_executor.kernels.frames import SlidingFold, SlidingSum
from cutline_executor.windows import numbers
from cutline_executor.windows.frames import Carry, Evaluator, Frames, Piece
from cutline_executor.windows.numbers import Presence
from cutline_executor.windows.sheet import Block, Sheet
from cutline_executor.windows.workspace import Workspace

Number = TypeVar("Number", int, float)
EXACT_STATE = pa.decimal256(76, 0)
DECIMAL_LIMIT = 10**38


def summarise(call: Total, values: pa.Array, workspace: Workspace) -> pa.Array:
    """A count and a sum."""
    whole = [(np.array([0]), np.array([len(values)]))]
    if call.function == "count":
        total = numbers.pack([0], EXACT_STATE)
    elif pa.types.is_floating(values.type):
        with np.errstate(over="ignore", invalid="ignore"):
            total = wrap(_floats(values, workspace).sum(keepdims=True))
    else:
        sums, top = _exact_sums([SlidingSum(*_limbs(values, workspace))], whole, [])
        total = numbers.pack([int.from_bytes(sums.tobytes() + top.tobytes(), "little", signed=True)], EXACT_STATE)
    count = numbers.pack([int(np.count_nonzero(numbers.validity(values)))], pa.int64())
    return pa.StructArray.from_arrays([count, total], ["count", "total"])


def evaluator(call: Total, sheet: Sheet, carry: Carry, result: Column, type_: pa.DataType) -> Evaluator:
    frames = Frames(sheet, call.frame)
    values = frames.values(call.value) if call.value else None
    presence = Presence(values, sheet.workspace)
    carried = _carried(carry, "count") if call.value else _rows_beyond(call, sheet, frames)
    finish = _finisher(call, values, frames.piece_count, sheet.workspace, carry, result, type_)

    def evaluate(block: Block) -> pa.Array:
        pieces = frames.pieces(block)
        counts = presence.between(*pieces[0])
        for piece in pieces[1:]:
            counts += presence.between(*piece)
        counts[block.head] += carried[0]
        counts[block.tail] += carried[1]
        return finish(block, pieces, counts)

    return evaluate


def _rows_beyond(call: Total, sheet: Sheet, frames: Frames) -> list[int]:
    before = sheet.lower.rows - (sheet.own.start - frames.span.start) if sheet.lower and not call.frame.start else 0
    after = sheet.upper.rows - (frames.span.stop - sheet.own.stop) if sheet.upper and not call.frame.end else 0
    return [before, after]


def _carried(carry: Carry, name: str) -> list:
    """The counts or the sums, before and after."""
    return [sum(_number(state.field(name)) for state in side) for side in (carry.before, carry.after)]


def _number(one: pa.Array) -> int | float:
    return one[0].as_py() if pa.types.is_floating(one.type) else numbers.unpack(one)[0]


def _seeds(block: Block, before: Number, after: Number) -> Iterator[tuple[slice, Number]]:
    """What the sums of a block start from. A later seed replaces an earlier one."""
    seeds = ((block.head, before), (block.tail, after), (slice(block.tail.start, block.head.stop), before + after))
    return iter(seeds if before or after else ())


def _finisher(
    call: Total,
    values: pa.Array | None,
    piece_count: int,
    workspace: Workspace,
    carry: Carry,
    result: Column,
    type_: pa.DataType,
) -> Callable[[Block, list[Piece], np.ndarray], pa.Array]:
    """What makes a block's answers from its frames and their counts."""
    if values is None or call.function == "count":
        return lambda _block, _pieces, counts: wrap(counts)
    carried = _carried(carry, "total")
    if pa.types.is_floating(values.type):
        floats = _floats(values, workspace)
        folds = [SlidingFold(floats, workspace.empty(len(floats), np.float64)) for _ in range(piece_count)]

        def finish_floats(block: Block, pieces: list[Piece], counts: np.ndarray) -> pa.Array:
            sums = np.zeros(block.size)
            for rows, seed in _seeds(block, *carried):
                sums[rows] = seed
            for fold, piece in zip(folds, pieces, strict=True):
                fold.add_to(sums, *piece)
            return numbers.build(sums if call.function == "sum" else sums / np.maximum(counts, 1), type_, counts > 0)

        return finish_floats

    limbs = _limbs(values, workspace)
    sliders = [SlidingSum(*limbs) for _ in range(piece_count)]
    decimal = pa.types.is_decimal(values.type)
    may_overflow = decimal and values.type.precision > 18
    scale = 10.0**values.type.scale if decimal else 1.0
    bounded = call.function == "sum" and result.type != "HUGEINT"

    def finish_exact(block: Block, pieces: list[Piece], counts: np.ndarray) -> pa.Array:
        sums, top = _exact_sums(sliders, pieces, list(_seeds(block, *carried)))
        if may_overflow:
            _check_overflow(sums, top, bounded)
        answers = sums if call.function == "sum" else _as_floats(sums) / (np.maximum(counts, 1) * scale)
        return numbers.build(answers, type_, counts > 0)

    return finish_exact


def _floats(values: pa.Array, workspace: Workspace) -> np.ndarray:
    return numbers.filled(values, numbers.stored(values), np.float64, workspace)


def _limbs(values: pa.Array, workspace: Workspace) -> tuple[np.ndarray, np.ndarray]:
    """The planner has cast whatever could be too wide for int64 to a type of 128 bits."""
    narrow = numbers.integers(values, workspace)
    if narrow is not None:
        return narrow, narrow[:0]
    low, high = (numbers.filled(values, limb, np.int64, workspace) for limb in numbers.stored(values).T)
    return low, high


def _exact_sums(
    sliders: list[SlidingSum], pieces: list[Piece], seeds: list[tuple[slice, int]]
) -> tuple[np.ndarray, np.ndarray]:
    size = len(pieces[0][0])
    sums, top = np.zeros((size, 2), np.uint64), np.zeros(size, np.uint64)
    for rows, seed in seeds:
        sums[rows, 0], sums[rows, 1], top[rows] = np.frombuffer(seed.to_bytes(24, "little", signed=True), np.uint64)
    for slider, piece in zip(sliders, pieces, strict=True):
        slider.add_to(sums, top, *piece)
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
