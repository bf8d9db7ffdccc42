"""Kernels that find the edges of window frames and aggregate between them, in time linear in the rows.

A window is computed a block of rows at a time. A sliding kernel keeps its place in `state` from block to block,
and is linear as long as neither edge moves backwards.
"""

import numpy as np
from numba import njit

from cutline_executor.kernels.buffers import allocate


def enclosing(offsets: np.ndarray, start: int, stop: int) -> np.ndarray:
    """For each of these rows: the number of the group that holds it, the group's first row, and its stop."""
    out = np.empty((3, stop - start), np.int64)
    _enclosing(_frozen(offsets), int(np.searchsorted(offsets, start, "right")) - 1, start, out)
    return out


@njit(nogil=True, cache=True)
def _enclosing(offsets: np.ndarray, group: int, start: int, out: np.ndarray) -> None:
    for i in range(out.shape[1]):
        group += offsets[group + 1] <= start + i
        out[0, i] = group
        out[1, i] = offsets[group]
        out[2, i] = offsets[group + 1]


def locate(keys: np.ndarray, targets: np.ndarray, first: np.ndarray, stop: np.ndarray, after: bool) -> np.ndarray:
    """Where each target goes among `keys[first:stop]`, before its equals or after them. The places must ascend."""
    out = np.empty(len(targets), np.int64)
    place = first[0] + np.searchsorted(keys[first[0] : stop[0]], targets[0], "right" if after else "left")
    _locate(_frozen(keys), _frozen(targets), _frozen(first), _frozen(stop), after, int(place), out)
    return out


@njit(nogil=True, cache=True)
def _locate(
    keys: np.ndarray, targets: np.ndarray, first: np.ndarray, stop: np.ndarray, after: bool, place: int, out: np.ndarray
) -> None:
    last = len(keys) - 1
    for i in range(len(out)):
        target, limit = targets[i], stop[i]
        place = max(place, first[i])
        while True:
            # Four keys at a time, counted and not branched on: how far an edge moves is hard to predict.
            passed = 0
            for ahead in range(4):
                key = keys[min(place + ahead, last)]
                passed += (place + ahead < limit) & ((key < target) | (after & (key == target)))
            place += passed
            if passed < 4:
                break
        out[i] = place


class SlidingSum:
    """Exact sums of integers given as 64-bit limbs. `high` is empty if the values fit in `low`."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._low, self._high = _frozen(low), _frozen(high)
        self._edges = np.zeros(2, np.int64)
        self._total = np.zeros(3, np.uint64)

    def add_to(self, sums: np.ndarray, top: np.ndarray, start: np.ndarray, stop: np.ndarray) -> None:
        """A sum has 192 bits, so that an overflow of 128 shows: two limbs in `sums` and one in `top`."""
        _sliding_sum(self._low, self._high, _frozen(start), _frozen(stop), self._edges, self._total, sums, top)


Limbs = tuple[np.uint64, np.uint64, np.uint64]


@njit(nogil=True, cache=True)
def _plus(a: Limbs, b: Limbs) -> Limbs:
    low, partial = a[0] + b[0], a[1] + b[1]
    middle = partial + np.uint64(low < a[0])
    return low, middle, a[2] + b[2] + np.uint64((partial < a[1]) | (middle < partial))


@njit(nogil=True, cache=True)
def _minus(a: Limbs, b: Limbs) -> Limbs:
    low, middle, top = _plus((~a[0], ~a[1], ~a[2]), b)
    return ~low, ~middle, ~top


@njit(nogil=True, cache=True)
def _sliding_sum(
    low: np.ndarray,
    high: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    edges: np.ndarray,
    state: np.ndarray,
    sums: np.ndarray,
    top: np.ndarray,
) -> None:
    wide, zero = len(high) > 0, np.uint64(0)
    left, right = edges[0], edges[1]
    total = state[0], state[1], state[2]
    for i in range(len(start)):
        if start[i] >= right or start[i] < left or stop[i] < right:
            left = right = start[i]
            total = zero, zero, zero
        while right < stop[i]:
            upper = high[right] if wide else low[right] >> 63
            total = _plus(total, (np.uint64(low[right]), np.uint64(upper), np.uint64(upper >> 63)))
            right += 1
        while left < start[i]:
            upper = high[left] if wide else low[left] >> 63
            total = _minus(total, (np.uint64(low[left]), np.uint64(upper), np.uint64(upper >> 63)))
            left += 1
        sums[i, 0], sums[i, 1], top[i] = _plus((sums[i, 0], sums[i, 1], top[i]), total)
    edges[0], edges[1] = left, right
    state[0], state[1], state[2] = total


class SlidingFold:
    """Sums of floats, or minima of integers, by two stacks. Nothing is subtracted, so a value that has left the
    frame leaves no trace.

    The frame is split in the middle. `suffixes` holds the fold from each row of the front up to the middle, and the
    back is folded as it arrives. When the front runs out, the whole frame becomes the new front.
    """

    def __init__(self, values: np.ndarray, suffixes: np.ndarray) -> None:
        self._values, self._suffixes = _frozen(values), suffixes
        self._least = values.dtype == np.int64
        self._edges = np.zeros(3, np.int64)
        self._state = np.full(2, np.iinfo(np.int64).max if self._least else 0, values.dtype)

    def add_to(self, out: np.ndarray, start: np.ndarray, stop: np.ndarray) -> None:
        start, stop = _frozen(start), _frozen(stop)
        _sliding_fold(self._values, self._least, start, stop, self._suffixes, self._edges, self._state, out)


@njit(nogil=True, cache=True)
def _sliding_fold(
    values: np.ndarray,
    least: bool,
    start: np.ndarray,
    stop: np.ndarray,
    suffixes: np.ndarray,
    edges: np.ndarray,
    state: np.ndarray,
    out: np.ndarray,
) -> None:
    left, middle, right = edges[0], edges[1], edges[2]
    nothing, back = state[0], state[1]
    for i in range(len(out)):
        if start[i] >= stop[i]:
            continue
        if start[i] >= middle or start[i] < left or stop[i] < right:
            left, middle, right = start[i], stop[i], stop[i]
            front = back = nothing
            for j in range(middle - 1, left - 1, -1):
                front = min(values[j], front) if least else values[j] + front
                suffixes[j - left] = front
        while right < stop[i]:
            back = min(back, values[right]) if least else back + values[right]
            right += 1
        front = suffixes[start[i] - left]
        out[i] = min(out[i], front, back) if least else out[i] + (front + back)
    edges[0], edges[1], edges[2] = left, middle, right
    state[1] = back


def _frozen(array: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, so that numba compiles one form of each kernel."""
    frozen = np.ascontiguousarray(array).view(np.ndarray)
    frozen.flags.writeable = False
    return frozen


def warm() -> None:
    zero, one = np.zeros(1, np.int64), np.ones(1, np.int64)
    enclosing(np.arange(2), 0, 1)
    locate(zero, zero, zero, one, after=True)
    SlidingSum(one, one).add_to(np.zeros((1, 2), np.uint64), np.zeros(1, np.uint64), zero, one)
    for dtype in (np.int64, np.float64):
        SlidingFold(np.zeros(1, dtype), allocate(1, dtype)).add_to(np.zeros(1, dtype), zero, one)
