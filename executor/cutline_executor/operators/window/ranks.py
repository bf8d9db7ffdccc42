"""row_number, rank, dense_rank, percent_rank, cume_dist and ntile."""

import numpy as np
import pyarrow as pa

from cutline_common.keys import changes
from cutline_common.keys.arrays import pack, unpack, wrap
from cutline_common.plan.windows import Rank
from cutline_executor.operators.window.frames import Carry, Evaluator
from cutline_executor.operators.window.input import RowBlock


def summarise(keys: list[pa.Array]) -> pa.Array:
    """The number of peer groups."""
    return pack([int(np.count_nonzero(changes(keys)))], pa.int64())


def fold(one: pa.Array, other: pa.Array) -> pa.Array:
    return pack([unpack(one)[0] + unpack(other)[0]], pa.int64())


def evaluator(call: Rank, carry: Carry) -> Evaluator:
    groups_before = sum(sum(unpack(state)) for state in carry.before)

    def evaluate(block: RowBlock) -> pa.Array:
        if call.function == "dense_rank":
            return wrap(_dense_ranks(block, groups_before))
        first = _first(block)
        match call.function:
            case "row_number":
                return wrap(block.positions - first + 1)
            case "rank":
                return wrap(block.peers.first - first + 1)
            case "percent_rank":
                return wrap((block.peers.first - first) / np.maximum(_stop(block) - first - 1, 1))
            case "cume_dist":
                return wrap((block.peers.stop - first) / (_stop(block) - first))
            case "ntile":
                return wrap(_tiles(block.positions - first, _stop(block) - first, call.buckets))
        raise NotImplementedError(f"The ranking function {call.function} has no kernel.")

    return evaluate


def _first(block: RowBlock) -> np.ndarray:
    """Where each row's partition begins, even if that is above the window input."""
    first, window_input = block.partitions.first.copy(), block.window_input
    if window_input.lower:
        first[block.head] = window_input.own.start - window_input.lower.rows
    return first


def _stop(block: RowBlock) -> np.ndarray:
    stop, window_input = block.partitions.stop.copy(), block.window_input
    if window_input.upper:
        stop[block.tail] = window_input.own.stop + window_input.upper.rows
    return stop


def _dense_ranks(block: RowBlock, groups_before: int) -> np.ndarray:
    window_input, number = block.window_input, block.partitions.number
    first_rows = np.maximum(window_input.partitions[number[0] : number[-1] + 1], window_input.own.start)
    ranks = block.peers.number - np.searchsorted(window_input.peers, first_rows).take(number - number[0]) + 1
    ranks[block.head] += groups_before
    return ranks


def _tiles(row: np.ndarray, size: np.ndarray, buckets: int) -> np.ndarray:
    """The first buckets take the rows that are left over, one each."""
    rows_each, large = np.divmod(size, np.minimum(size, buckets))
    in_large = row < large * (rows_each + 1)
    return np.where(in_large, row, row - large) // (rows_each + in_large) + 1
