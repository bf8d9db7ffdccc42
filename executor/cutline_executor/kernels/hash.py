"""Hashes of keys, the same for equal SQL values in any representation and any process.

Each value has a digest. A row's hash is its columns' digests folded in order, and a struct's or a list's digest is
likewise the fold of its parts. NULL has one digest, whatever its type and whatever lies beneath it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from cutline_common.jit import kernel
from cutline_common.keys.arrays import allocate, fixed_bits, offset_type, view
from cutline_executor.kernels.batches import widen
from cutline_executor.kernels.words import bit, load_word

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
NULL_DIGEST = np.uint64(0x6A09E667F3BCC908)
NAN_WORD = np.uint64(0x7FF8000000000000)
MICROS_A_DAY = 86_400_000_000
INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanos", np.int64)])


class Hasher:
    """Keeps its scratch buffers, so it allocates only for a batch that is longer than those before."""

    def __init__(self) -> None:
        self._spare: list[np.ndarray] = []

    def hash(self, columns: Sequence[pa.Array], out: np.ndarray) -> None:
        """Fill `out`, which has one uint64 for each row."""
        if not columns:
            out[:] = GOLDEN
            return
        self._digest(columns[0], out)
        for column in columns[1:]:
            with self._digests(column) as digests:
                _fold(out, digests)

    def hash_batches(self, batches: Sequence[pa.RecordBatch], keys: Sequence[str]) -> np.ndarray:
        """The hashes of all their rows, in a new array."""
        hashes, start = allocate(sum(map(len, batches)), np.uint64), 0
        for batch in batches:
            self.hash([batch[key] for key in keys], hashes[start : start + len(batch)])
            start += len(batch)
        return hashes

    @contextmanager
    def _digests(self, column: pa.Array) -> Iterator[np.ndarray]:
        scratch = self._spare.pop() if self._spare else None
        if scratch is None or len(scratch) < len(column):
            scratch = allocate(len(column), np.uint64)
        self._digest(column, scratch[: len(column)])
        yield scratch[: len(column)]
        self._spare.append(scratch)

    def _digest(self, column: pa.Array, out: np.ndarray) -> None:
        if len(column) != len(out):
            raise ValueError(f"{len(column)} rows cannot be hashed into {len(out)} places")
        if column.null_count == len(column):
            out[:] = NULL_DIGEST
        elif isinstance(column, pa.ExtensionArray):
            self._digest(column.storage, out)
        elif pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type):
            self._digest(column.cast(widen(column.type)), out)
        else:
            self._digest_values(column, out)
            if column.null_count:
                _mask(out, view(column.buffers()[0], np.uint8), column.offset)

    def _digest_values(self, column: pa.Array, out: np.ndarray) -> None:
        """Those of NULL rows are overwritten afterwards."""
        type_, rows, start = column.type, len(column), column.offset
        if fixed_bits(type_):
            _digest_fixed(column, out)
        elif dtype := offset_type(type_):
            _, offsets, data = column.buffers()
            _digest_strings(out, view(offsets, dtype, start, rows + 1), view(data, np.uint8))
        elif pa.types.is_dictionary(type_):
            with self._digests(column.dictionary) as digests:
                _look_up(out, view(column.buffers()[1], f"u{type_.index_type.byte_width}", start, rows), digests)
        elif pa.types.is_struct(type_):
            self.hash([column.field(i) for i in range(type_.num_fields)], out)
        elif pa.types.is_fixed_size_list(type_):
            with self._digests(column.values.slice(start * type_.list_size, rows * type_.list_size)) as digests:
                _fold_even_lists(out, type_.list_size, digests)
        elif isinstance(column, pa.ListArray | pa.LargeListArray):
            dtype = np.int64 if pa.types.is_large_list(type_) else np.int32
            bounds = view(column.buffers()[1], dtype, start, rows + 1)
            with self._digests(column.values[int(bounds[0]) : int(bounds[-1])]) as digests:
                _fold_lists(out, bounds, digests)
        else:
            raise TypeError(f"A key of type {type_} cannot be hashed")


def _digest_fixed(column: pa.Array, out: np.ndarray) -> None:
    type_, rows, start = column.type, len(column), column.offset
    values = column.buffers()[1]
    if pa.types.is_boolean(type_):
        _digest_bits(out, view(values, np.uint8), start)
    elif pa.types.is_float32(type_) or pa.types.is_float64(type_):
        _digest_floats(out, view(values, f"f{type_.byte_width}", start, rows))
    elif pa.types.is_interval(type_):
        _digest_intervals(out, view(values, INTERVAL, start, rows))
    elif type_.byte_width in (1, 2, 4, 8) and not pa.types.is_fixed_size_binary(type_):
        _digest_words(out, view(values, f"u{type_.byte_width}", start, rows))
    else:
        width = type_.byte_width
        _digest_even_strings(out, width, view(values, np.uint8, start * width, rows * width))


@kernel(inline=True)
def _mix(word: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: a bijection in which every bit reaches every other."""
    word = np.uint64(word) + GOLDEN
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel(inline=True)
def _combine(state: np.uint64, word: np.uint64) -> np.uint64:
    return _mix(state * GOLDEN + word)


@kernel()
def _fold(out: np.ndarray, digests: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = _combine(out[row], digests[row])


@kernel()
def _mask(out: np.ndarray, validity: np.ndarray, start: int) -> None:
    for row in range(len(out)):
        keep = np.uint64(0) - np.uint64(bit(validity, start + row))
        out[row] = (out[row] & keep) | (NULL_DIGEST & ~keep)


@kernel()
def _digest_words(out: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = _mix(words[row])


@kernel()
def _digest_bits(out: np.ndarray, bits: np.ndarray, start: int) -> None:
    for row in range(len(out)):
        out[row] = _mix(bit(bits, start + row))


@kernel()
def _digest_floats(out: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(out)):
        value = np.float64(values[row]) + 0.0  # -0.0 becomes 0.0.
        out[row] = _mix(NAN_WORD if value != value else np.float64(value).view(np.uint64))


@kernel()
def _digest_intervals(out: np.ndarray, values: np.ndarray) -> None:
    """As in SQL, a month equals 30 days and a day 24 hours."""
    for row in range(len(out)):
        value = values[row]
        out[row] = _mix((np.int64(value.months) * 30 + value.days) * MICROS_A_DAY + value.nanos // 1000)


@kernel(inline=True)
def _digest_bytes(data: np.ndarray, start: int, stop: int) -> np.uint64:
    state = np.uint64(stop - start)
    while stop - start > 8:
        state = (state * GOLDEN + load_word(data, start)) * GOLDEN
        state ^= state >> np.uint64(29)
        start += 8
    if start < stop and start + 8 <= len(data):
        return _combine(state, load_word(data, start) & (~np.uint64(0) >> np.uint64(64 - 8 * (stop - start))))
    last = np.uint64(0)
    while start < stop:  # A whole word would run past the end of the buffer.
        stop -= 1
        last = last << np.uint64(8) | np.uint64(data[stop])
    return _combine(state, last)


@kernel()
def _digest_strings(out: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = _digest_bytes(data, np.int64(offsets[row]), np.int64(offsets[row + 1]))


@kernel()
def _digest_even_strings(out: np.ndarray, width: int, data: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = _digest_bytes(data, row * width, (row + 1) * width)


@kernel()
def _look_up(out: np.ndarray, indices: np.ndarray, digests: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = digests[indices[row]] if indices[row] < len(digests) else NULL_DIGEST  # Anything lies under a NULL.


@kernel(inline=True)
def _fold_list(digests: np.ndarray, start: int, stop: int) -> np.uint64:
    state = _mix(stop - start)
    for at in range(start, stop):
        state = _combine(state, digests[at])
    return state


@kernel()
def _fold_lists(out: np.ndarray, offsets: np.ndarray, digests: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = _fold_list(digests, offsets[row] - offsets[0], offsets[row + 1] - offsets[0])


@kernel()
def _fold_even_lists(out: np.ndarray, size: int, digests: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = _fold_list(digests, row * size, (row + 1) * size)


def warm() -> None:
    """Compile the kernels for every type that the planner leaves as a key."""
    integers = [pa.int8(), pa.int16(), pa.int32(), pa.int64()]
    types = [*integers, pa.bool_(), pa.float32(), pa.float64(), pa.decimal128(38), pa.string(), pa.large_string()]
    Hasher().hash([pa.array([1, None]).cast(type_) for type_ in types], allocate(2, np.uint64))
