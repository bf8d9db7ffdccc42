"""Arrow buffers seen as NumPy arrays, and back, with no copy."""

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from cutline_common.keys.arrays import column_of


def view(buffer: pa.Buffer | None, dtype: DTypeLike, start: int = 0, count: int | None = None) -> np.ndarray:
    """Always read-only, since numba would compile a kernel a second time for a writable array."""
    data = memoryview(buffer).toreadonly() if buffer is not None else b""
    return np.frombuffer(data, dtype, -1 if count is None else count, start * np.dtype(dtype).itemsize)


def allocate(count: int, dtype: DTypeLike) -> np.ndarray:
    """Uninitialised, from Arrow's pool, which hands out memory that was touched before."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def wrap(values: np.ndarray) -> pa.Array:
    """`pa.array` would do, but it imports pandas."""
    return column_of(values, pa.from_numpy_dtype(values.dtype))


def fixed_bits(type_: pa.DataType) -> int | None:
    """The width of a value, if the type is only validity and values."""
    if pa.types.is_primitive(type_) or pa.types.is_decimal(type_) or pa.types.is_fixed_size_binary(type_):
        return None if pa.types.is_null(type_) else type_.bit_width
    return None


def offset_type(type_: pa.DataType) -> type[np.signedinteger] | None:
    """That of the offsets, if the type is only validity, offsets and bytes."""
    if pa.types.is_string(type_) or pa.types.is_binary(type_):
        return np.int32
    if pa.types.is_large_string(type_) or pa.types.is_large_binary(type_):
        return np.int64
    return None
