"""The compiled steps of the packed-key sort.

A group is a row (start, stop) of an array: a stretch of the order whose rows tie so far.
"""

import numpy as np
from numba import boolean, int32, int64, types, uint8, uint64

from cutline_common.jit import compile_declared, kernel
from cutline_common.keys.arrays import allocate

_INSERTION_ROWS = 24
_RADIX_BITS = 11


def _input(item: types.Type) -> types.Array:
    """A writable array converts to this too, which saves compiling a twin."""
    return types.Array(item, 1, "C", readonly=True)


_BYTES, _NARROW, _WIDE = _input(uint8), _input(int32), _input(int64)
_PACKED, _ROWS, _GROUPS = uint64[::1], int64[::1], int64[:, ::1]


@kernel()
def _bit_length(value: np.uint64) -> int:
    bits = 0
    while value:
        value >>= uint64(1)
        bits += 1
    return bits


@kernel()
def _squeeze(chunks: np.ndarray, varying: np.uint64) -> None:
    """Drops the high bits of each byte that no row varies in. A decimal digit then takes four bits."""
    masks, shifts = np.empty(8, np.uint64), np.empty(8, np.uint64)
    kept = 0
    for byte in range(8):
        bits = _bit_length((varying >> uint64(8 * byte)) & uint64(255))
        masks[byte] = uint64((1 << bits) - 1) << uint64(8 * byte)
        shifts[byte] = 8 * byte - kept
        kept += bits
    for row in range(len(chunks)):
        squeezed = uint64(0)
        for byte in range(8):
            squeezed |= (chunks[row] & masks[byte]) >> shifts[byte]
        chunks[row] = squeezed ^ uint64(1 << 63)


@kernel([(_BYTES, _NARROW, _NARROW, int64), (_BYTES, _WIDE, _WIDE, int64)])
def string_chunks(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, depth: int) -> np.ndarray:
    """Integers that order as the eight bytes from `depth` of each string do, padded with zeros."""
    chunks = np.empty(len(starts), np.uint64)
    some, every = uint64(0), ~uint64(0)
    for row in range(len(starts)):
        at, left = uint64(starts[row] + depth), min(lengths[row] - depth, 8)
        chunk = uint64(0)
        if left > 0:
            if at + uint64(8) <= uint64(len(data)):
                for byte in range(8):  # This compiles to one load.
                    chunk |= uint64(data[at + uint64(byte)]) << uint64(56 - 8 * byte)
                chunk &= ~uint64(0) << uint64(64 - 8 * left)
            else:
                for byte in range(left):
                    chunk |= uint64(data[at + uint64(byte)]) << uint64(56 - 8 * byte)
        chunks[row] = chunk
        some |= chunk
        every &= chunk
    _squeeze(chunks, some ^ every)
    return chunks.view(np.int64)


@kernel([(_PACKED, word, int64, int64, uint64, uint64, boolean) for word in (_NARROW, _WIDE)])
def pack(packed: np.ndarray, word: np.ndarray, flip: int, base: int, drop: int, shift: int, first: bool) -> None:
    """Adds each row's distance from `base`, less its `drop` lowest bits. The first word brings the row numbers."""
    if first:
        for row in range(len(word)):
            packed[row] = (uint64((word[row] ^ flip) - base) >> drop << shift) | uint64(row)
    else:
        for row in range(len(word)):
            packed[row] |= uint64((word[row] ^ flip) - base) >> drop << shift


@kernel([(_PACKED,)])
def ascends(packed: np.ndarray) -> bool:
    row = 1
    while row < len(packed) and packed[row - 1] < packed[row]:
        row += 1
    return row >= len(packed)


@kernel([(_PACKED, uint64, _GROUPS)])
def unpack(packed: np.ndarray, mask: int, groups: np.ndarray) -> int:
    """Leaves only the row numbers, lists the groups of rows that had equal prefixes, and counts them."""
    found = start = 0
    previous = ~packed[0]
    for place in range(len(packed)):
        value = packed[place]
        packed[place] = value & mask
        if value ^ previous > mask:
            if place - start > 1:
                groups[found, 0], groups[found, 1] = start, place
                found += 1
            start = place
        previous = value
    if len(packed) - start > 1:
        groups[found, 0], groups[found, 1] = start, len(packed)
        found += 1
    return found


@kernel([(_ROWS, _GROUPS, _ROWS)])
def rows_of(order: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> int:
    count = 0
    for group in range(len(groups)):
        for place in range(groups[group, 0], groups[group, 1]):
            rows[count] = order[place]
            count += 1
    return count


@kernel()
def _insertion_sort(word: np.ndarray, rows: np.ndarray) -> None:
    for place in range(1, len(word)):
        value, row = word[place], rows[place]
        while place > 0 and word[place - 1] > value:
            word[place], rows[place] = word[place - 1], rows[place - 1]
            place -= 1
        word[place], rows[place] = value, row


@kernel()
def _radix_sort(word: np.ndarray, rows: np.ndarray, spare: np.ndarray, ends: np.ndarray) -> None:
    """A stable sort, by the highest bits that vary and then within each crowded bin."""
    pending = [(0, len(word))]
    while pending:
        start, stop = pending.pop()
        least = greatest = word[start]
        for place in range(start, stop):
            least, greatest = min(least, word[place]), max(greatest, word[place])
        if least == greatest:
            continue
        bits = min(_bit_length(uint64(stop - start)), _RADIX_BITS)
        drop = uint64(max(_bit_length(uint64(greatest - least)) - bits, 0))
        for digit in range(1 << bits):
            ends[digit] = 0
        for place in range(start, stop):
            ends[uint64(word[place] - least) >> drop] += 1
        edge = start
        for digit in range(1 << bits):
            count, ends[digit] = ends[digit], edge
            if count > _INSERTION_ROWS:
                pending.append((edge, edge + count))
            edge += count
        for place in range(start, stop):
            home = uint64(word[place] - least) >> drop
            spare[ends[home], 0], spare[ends[home], 1] = word[place], rows[place]
            ends[home] += 1
        for place in range(start, stop):
            word[place], rows[place] = spare[place, 0], spare[place, 1]
    # No row is now further from its place than a bin is long.
    _insertion_sort(word, rows)


def mend(order: np.ndarray, groups: np.ndarray, word: np.ndarray) -> np.ndarray:
    """Sorts each group by the next word, given for its `rows_of`, and returns the groups that still tie."""
    if _sort_short_groups(order, groups, word):  # Often there are no others, and a first query compiles less.
        _sort_long_groups(order, groups, word, pairs(len(word)), allocate(1 << _RADIX_BITS, np.int64))
    tied = pairs(len(word) // 2)
    return tied[: _find_ties(groups, word, tied)]


def pairs(count: int) -> np.ndarray:
    """Kernels are given their arrays, since one that allocates takes twice as long to compile."""
    return allocate(2 * count, np.int64).reshape(-1, 2)


@kernel([(_ROWS, _GROUPS, _ROWS)])
def _sort_short_groups(order: np.ndarray, groups: np.ndarray, word: np.ndarray) -> bool:
    """Returns whether any is left."""
    done, left = 0, False
    for group in range(len(groups)):
        start, size = groups[group, 0], groups[group, 1] - groups[group, 0]
        if size <= _INSERTION_ROWS:
            _insertion_sort(word[done : done + size], order[start : start + size])
        else:
            left = True
        done += size
    return left


@kernel([(_ROWS, _GROUPS, _ROWS, _GROUPS, _ROWS)])
def _sort_long_groups(
    order: np.ndarray, groups: np.ndarray, word: np.ndarray, spare: np.ndarray, ends: np.ndarray
) -> None:
    done = 0
    for group in range(len(groups)):
        start, size = groups[group, 0], groups[group, 1] - groups[group, 0]
        values, rows = word[done : done + size], order[start : start + size]
        done += size
        ordered = 1
        while ordered < size and values[ordered - 1] <= values[ordered]:
            ordered += 1
        if ordered < size:
            _radix_sort(values, rows, spare, ends)


@kernel([(_GROUPS, _ROWS, _GROUPS)])
def _find_ties(groups: np.ndarray, word: np.ndarray, tied: np.ndarray) -> int:
    found = done = 0
    for group in range(len(groups)):
        start, size = groups[group, 0], groups[group, 1] - groups[group, 0]
        first = 0
        for place in range(1, size + 1):
            if place == size or word[done + place] != word[done + first]:
                if place - first > 1:
                    tied[found, 0], tied[found, 1] = start + first, start + place
                    found += 1
                first = place
        done += size
    return found


def warm() -> None:
    compile_declared(__name__)
