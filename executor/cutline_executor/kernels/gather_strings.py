"""Strings put in a given order, in two passes whose reads do not wait for each other."""

import numpy as np
import pyarrow as pa

from cutline_common.jit import kernel
from cutline_common.keys.arrays import allocate, view
from cutline_executor.kernels.words import copy_bytes, prefetch

SHORT = 32  # A string this short is copied with the bytes that follow it, which the next string then overwrites.
AHEAD = 16  # Lengths are hard to predict, which keeps the processor from reading ahead by itself.


def gather_strings(column: pa.Array, dtype: type[np.signedinteger], order: np.ndarray) -> list[pa.Buffer]:
    """Their offsets and their bytes."""
    _, source, source_data = column.buffers()
    offsets, starts = allocate(len(order) + 1, dtype), allocate(len(order), dtype)
    size = _lay_out(offsets, starts, view(source, dtype, column.offset, len(column) + 1), order)
    if size > np.iinfo(dtype).max:
        raise OverflowError(f"{size} bytes are too many for one column of type {column.type}")
    data = allocate(size + SHORT, np.uint8)
    _copy(offsets, data, starts, view(source_data, np.uint8))
    return [pa.py_buffer(offsets), pa.py_buffer(data)]


@kernel()
def _lay_out(offsets: np.ndarray, starts: np.ndarray, source: np.ndarray, order: np.ndarray) -> int:
    ends = source[1:]
    offsets[0] = size = 0
    for row in range(len(order)):
        at = np.uint64(order[row])
        starts[row] = source[at]
        size += ends[at] - source[at]
        offsets[row + 1] = size
    return size


@kernel()
def _copy(offsets: np.ndarray, data: np.ndarray, starts: np.ndarray, source_data: np.ndarray) -> None:
    for row in range(len(starts)):
        coming = starts[min(row + AHEAD, len(starts) - 1)]
        prefetch(source_data, coming)
        prefetch(source_data, coming + 2 * SHORT - 1)
        length = offsets[row + 1] - offsets[row]
        if length <= SHORT and starts[row] + SHORT <= len(source_data):
            copy_bytes(data, offsets[row], source_data, starts[row], SHORT)
        else:
            copy_bytes(data, offsets[row], source_data, starts[row], length)


def warm() -> None:
    gather_strings(pa.array([""], pa.string()), np.int32, np.arange(1))
    gather_strings(pa.array([""], pa.large_string()), np.int64, np.arange(1))
