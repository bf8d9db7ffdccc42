"""How a column of a run is stored, so that any of its rows can be read without the rest."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cutline_common import ipc
from cutline_common.keys.arrays import allocate, fixed_bits, offset_type, view
from cutline_executor.kernels.batches import regroup
from cutline_executor.shuffle.store.compression import Stored, append_bytes, append_integers, read_bytes
from cutline_executor.shuffle.store.pages import Append, Extent, PageReader

NESTED_BLOCK_BYTES = 128 << 10
MARK_BYTES = 32 << 10
PACKED_BITS = (16, 32, 64, 128)


@dataclass(frozen=True, slots=True)
class FixedColumn:
    """Arrow's own buffers: validity and values."""

    type: pa.DataType
    bits: int
    validity: Extent | None
    values: Stored

    def read(self, file: PageReader, start: int, stop: int) -> pa.Array:
        origin = start & ~7  # Bitmaps are read from the start of a byte.
        values = read_bytes(file, self.values, origin * self.bits // 8, (stop * self.bits + 7) // 8)
        buffers = [_read_validity(file, self.validity, origin, stop), values]
        return pa.Array.from_buffers(self.type, stop - start, buffers, offset=start - origin)

    def size(self, start: int, stop: int) -> float:
        return (stop - start) * self.bits / 8


@dataclass(frozen=True, slots=True)
class BytesColumn:
    """Arrow's own buffers: validity, offsets and bytes."""

    type: pa.DataType
    offset_type: np.dtype
    validity: Extent | None
    offsets: Stored
    data: Stored
    mark_rows: np.ndarray  # Rows about `MARK_BYTES` apart, and their offsets: enough to size a slice.
    mark_bytes: np.ndarray

    def read(self, file: PageReader, start: int, stop: int) -> pa.Array:
        origin, width = start & ~7, self.offset_type.itemsize
        stored = view(read_bytes(file, self.offsets, start * width, (stop + 1) * width), self.offset_type)
        offsets = allocate(stop - origin + 1, self.offset_type)
        offsets[: start - origin] = 0
        np.subtract(stored, stored[0], out=offsets[start - origin :])
        data = read_bytes(file, self.data, int(stored[0]), int(stored[-1]))
        buffers = [_read_validity(file, self.validity, origin, stop), pa.py_buffer(offsets), data]
        return pa.Array.from_buffers(self.type, stop - start, buffers, offset=start - origin)

    def size(self, start: int, stop: int) -> float:
        low, high = np.interp((start, stop), self.mark_rows, self.mark_bytes).tolist()
        return high - low + (stop - start) * self.offset_type.itemsize


@dataclass(frozen=True, slots=True)
class IpcColumn:
    """A few rows of any other type, as an IPC stream."""

    rows: int
    stream: Stored

    def read(self, file: PageReader, start: int, stop: int) -> pa.Array:
        stream = pa.ipc.open_stream(read_bytes(file, self.stream, 0, self.stream.size))
        return stream.read_next_batch().column(0)[start:stop]

    def size(self, start: int, stop: int) -> float:
        return self.stream.size * (stop - start) / self.rows


@dataclass(frozen=True, slots=True)
class ChainedColumn:
    """Stretches of rows that are each stored on their own."""

    edges: list[int]  # The first row of each part, then the number of rows.
    parts: list["StoredColumn"]

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple["StoredColumn", int, int]]:
        for i in range(bisect.bisect_right(self.edges, start) - 1, bisect.bisect_left(self.edges, stop)):
            low, high = self.edges[i], self.edges[i + 1]
            yield self.parts[i], max(start, low) - low, min(stop, high) - low

    def read(self, file: PageReader, start: int, stop: int) -> pa.Array:
        arrays = [part.read(file, low, high) for part, low, high in self._overlaps(start, stop)]
        # A slice of a block would be sent with all of the block's nested values.
        return arrays[0] if len(arrays) == 1 and not isinstance(self.parts[0], IpcColumn) else pa.concat_arrays(arrays)

    def size(self, start: int, stop: int) -> float:
        return sum(part.size(low, high) for part, low, high in self._overlaps(start, stop))


StoredColumn = FixedColumn | BytesColumn | IpcColumn | ChainedColumn


def chain(first: StoredColumn, first_rows: int, second: StoredColumn, second_rows: int) -> ChainedColumn:
    head = first if isinstance(first, ChainedColumn) else ChainedColumn([0, first_rows], [first])
    return ChainedColumn([*head.edges, first_rows + second_rows], [*head.parts, second])


def write_column(append: Append, column: pa.Array, compress: bool) -> StoredColumn:
    """Appends a column of at least one row."""
    rows, bits = len(column), fixed_bits(column.type)
    if column.offset and (column.null_count or bits in (None, 1)):
        column = pa.concat_arrays([column])  # A copy's bitmaps and offsets start with its first row.
    if bits:
        values = column.buffers()[1].slice(column.offset * bits // 8, (rows * bits + 7) // 8)
        validity = _write_validity(append, column)
        if compress and bits in PACKED_BITS and not pa.types.is_floating(column.type):
            return FixedColumn(column.type, bits, validity, append_integers(append, values, bits // 8))
        return FixedColumn(column.type, bits, validity, append(values))
    if dtype := offset_type(column.type):
        _, offset_buffer, data_buffer = column.buffers()
        offsets = view(offset_buffer, dtype, 0, rows + 1)
        offset_buffer = offset_buffer.slice(0, offsets.nbytes)
        data = (data_buffer or pa.py_buffer(b"")).slice(0, offsets[-1])
        marks = np.searchsorted(offsets, np.arange(0, offsets[-1], MARK_BYTES, dtype=dtype), side="right")
        marks = np.unique(np.concatenate([[0], np.maximum(marks - 1, 0), marks, [rows]]))
        return BytesColumn(
            column.type,
            offsets.dtype,
            _write_validity(append, column),
            append_integers(append, offset_buffer, offsets.itemsize) if compress else append(offset_buffer),
            append_bytes(append, data) if compress else append(data),
            marks.astype(np.float64),
            offsets[marks].astype(np.float64),
        )
    return _write_nested(append, column, compress)


def _write_nested(append: Append, column: pa.Array, compress: bool) -> ChainedColumn:
    chained = ChainedColumn([0], [])
    batch = pa.RecordBatch.from_arrays([column], ["block"])
    # Each block repeats the column's dictionaries, so it is made large enough to be worth them.
    for group in regroup([batch], max(NESTED_BLOCK_BYTES, batch.slice(0, 0).nbytes)):
        block = pa.concat_batches(group)
        stream = ipc.to_buffer(block)
        chained.parts.append(IpcColumn(block.num_rows, append_bytes(append, stream) if compress else append(stream)))
        chained.edges.append(chained.edges[-1] + block.num_rows)
    return chained


def _write_validity(append: Append, column: pa.Array) -> Extent | None:
    return append(column.buffers()[0].slice(0, (len(column) + 7) // 8)) if column.null_count else None


def _read_validity(file: PageReader, validity: Extent | None, origin: int, stop: int) -> pa.Buffer | None:
    return None if validity is None else file.read(validity, origin // 8, (stop + 7) // 8)
