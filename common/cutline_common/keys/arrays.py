"""Key columns as numpy arrays, and back.

These go through buffers, because `pa.array` and `to_numpy` import pandas wherever it is installed.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

Columns = Sequence[pa.Array]

_WIDE = {
    pa.string(): pa.large_string(),
    pa.string_view(): pa.large_string(),
    pa.large_string(): pa.large_string(),
    pa.binary(): pa.large_binary(),
    pa.binary_view(): pa.large_binary(),
    pa.large_binary(): pa.large_binary(),
}
_BYTES = {kind.id for kind in _WIDE}
_INDIRECT = {pa.string_view().id, pa.binary_view().id, pa.dictionary(pa.int8(), pa.string()).id}
INT128 = np.dtype([("low", "<u8"), ("high", "<i8")])


def is_bytes(kind: pa.DataType) -> bool:
    return kind.id in _BYTES


def canonical(kind: pa.DataType) -> pa.DataType:
    """The one type that stands for every layout of the same values."""
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return _WIDE[kind] if is_bytes(kind) else kind


def flat(column: pa.Array) -> pa.Array:
    """The column with its values in its own buffers: no dictionary, no views."""
    return column.cast(canonical(column.type)) if column.type.id in _INDIRECT else column


@cache
def dtype_of(kind: pa.DataType) -> np.dtype:
    """How numpy holds the values of a fixed-width key type."""
    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    if pa.types.is_decimal128(kind):
        return INT128
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_unsigned_integer(kind):
        return np.dtype(f"u{kind.byte_width}")
    if pa.types.is_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)):
        return np.dtype(f"i{kind.byte_width}")
    raise TypeError(f"A key cannot have the type {kind}.")


def values_of(column: pa.Array) -> np.ndarray:
    """A fixed-width column's values, with whatever lies under its NULLs."""
    dtype = dtype_of(column.type)
    if not len(column):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        return _bits(column, 1)
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def validity_of(column: pa.Array) -> np.ndarray | None:
    return _bits(column, 0) if column.null_count else None


def bytes_of(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of a string or binary column that has rows."""
    width = 4 if pa.types.is_string(column.type) or pa.types.is_binary(column.type) else 8
    _, offsets, data = column.buffers()
    return (
        np.frombuffer(offsets, f"i{width}", len(column) + 1, column.offset * width),
        np.frombuffer(data or b"", np.uint8),
    )


def _bits(column: pa.Array, buffer: int) -> np.ndarray:
    first, skip = divmod(column.offset, 8)
    packed = np.frombuffer(column.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=skip + len(column), bitorder="little")[skip:].view(bool)


def bitmap(flags: np.ndarray | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def column_of(values: np.ndarray, kind: pa.DataType, valid: np.ndarray | None = None) -> pa.Array:
    data = bitmap(values) if values.dtype.kind == "b" else pa.py_buffer(np.ascontiguousarray(values, dtype_of(kind)))
    return pa.Array.from_buffers(kind, len(values), [bitmap(valid), data])


def take(columns: Columns, rows: np.ndarray) -> list[pa.Array]:
    indices = column_of(rows, pa.int64())
    return [flat(column).take(indices) for column in columns]


def concatenate(parts: Sequence[Columns]) -> list[pa.Array]:
    return [pa.concat_arrays(pieces) for pieces in zip(*parts, strict=True)]
