"""The packed-key sort: as much of the key as fits beside the row number goes into one integer, which numpy sorts."""

from itertools import chain

import numpy as np

from cutline_common.keys.arrays import Columns, allocate
from cutline_common.keys.codec import words
from cutline_common.plan.ordering import Ordering

# Up to here the plain sort takes a fraction of a millisecond, and a small query is spared loading numba.
FEW_ROWS = 2048


def sort_order(columns: Columns, ordering: Ordering, *, few_rows: int = FEW_ROWS) -> np.ndarray:
    """The row numbers in sorted order, as int64. Rows with equal keys keep their order."""
    count = len(columns[0])
    if count < 2:
        return np.arange(count)
    if count > few_rows:
        return _packed_order(columns, ordering, count)
    keys = [~read(None) if descending else read(None) for read, descending in words(columns, ordering, compiled=False)]
    return np.lexsort(keys[::-1]) if keys else np.arange(count)


def _packed_order(columns: Columns, ordering: Ordering, count: int) -> np.ndarray:
    from cutline_common.keys import kernels

    row_bits = (count - 1).bit_length()
    row_mask = (1 << row_bits) - 1
    room = 64 - row_bits
    packed = allocate(count, np.uint64)  # NumPy would make a system call with the GIL held.
    order = packed.view(np.int64)
    empty = True
    remaining = words(columns, ordering, compiled=True)
    for word in remaining:
        values = word.read(None)
        values = values if values.itemsize >= 4 else values.astype(np.int32)
        least, greatest = int(values.min()), int(values.max())
        bits = (greatest - least).bit_length()
        if not bits:
            continue
        kept = min(bits, room)
        room -= kept
        flip, base = (-1, ~greatest) if word.descending else (0, least)
        kernels.pack(packed, values, flip, base, bits - kept, row_bits + room, empty)
        empty = False
        if not room:
            remaining = chain([word], remaining)
            break
    if empty:
        return np.arange(count)
    if not kernels.ascends(packed):
        packed.sort()
    if room:  # The whole key fitted.
        order &= row_mask
        return order

    groups, tied = kernels.pairs(count // 2), allocate(count, np.int64)
    groups = groups[: kernels.unpack(packed, row_mask, groups)]
    while len(groups) and (following := next(remaining, None)):
        values = following.read(tied[: kernels.rows_of(order, groups, tied)]).astype(np.int64, copy=False)
        groups = kernels.mend(order, groups, ~values if following.descending else values)
    return order
