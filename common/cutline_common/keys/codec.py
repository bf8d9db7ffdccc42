"""The key codec: any key as a series of integer words that compare as its rows do.

A fixed-width column is one word, or two if it needs 128 bits. A string is its bytes, eight to a word, and then its
length. A column with NULLs starts with a word that places them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import INT128, Columns, bytes_of, flat, is_bytes, take, validity_of, values_of
from cutline_common.plan.ordering import Ordering

# By a float's width: the bits of infinity. Any greater magnitude is a NaN.
INFINITY = {2: 0x7C00, 4: 0x7F80_0000, 8: 0x7FF0_0000_0000_0000}
# Strings that agree on this many bytes are told apart by comparison.
_DEEPEST_CHUNK = 64
_SAMPLE_ROWS = 2048
_PACKED_BITS = 40  # About what fits beside a row number.
_RANKING_WORDS = 64  # Ranking a distinct string takes about as long as sorting a row by so many words.
_SIGN = np.int64(-(2**63))


class Word(NamedTuple):
    """`read` gives signed integers for some rows, or for all. They compare only with those of the same call."""

    read: Callable[[np.ndarray | None], np.ndarray]
    descending: bool


def words(columns: Columns, ordering: Ordering, *, compiled: bool) -> Iterator[Word]:
    """The words of a key with rows, most significant first. A column is encoded only once it is reached.

    Unless `compiled`, no kernel is loaded, and a string's one word is its rank.
    """
    for column, field in zip(map(flat, columns), ordering, strict=True):
        valid = validity_of(column)
        if valid is not None:
            if not valid.any():
                continue
            yield Word(partial(_pick, valid.view(np.int8)), not field.nulls_first)
        if not is_bytes(column.type):
            for integers in to_integers(_covered(values_of(column), valid)):
                yield Word(partial(_pick, integers), field.descending)
        elif compiled:
            yield from _string_words(column, valid, field.descending)
        else:
            yield Word(partial(_ranks, column), field.descending)


def to_integers(values: np.ndarray) -> list[np.ndarray]:
    """Order-preserving signed integers, most significant first. Most columns need no copy."""
    if values.dtype == INT128:
        low, high = values["low"].view(np.int64).copy(), values["high"]
        return [low] if np.array_equal(low >> 63, high) else [high.copy(), low ^ _SIGN]
    if values.dtype.kind == "f":
        return [_float_integers(values)]
    if values.dtype.kind == "i":
        return [values]
    return [values.view(np.int64) ^ _SIGN if values.itemsize == 8 else values.astype(np.int64)]


def _float_integers(values: np.ndarray) -> np.ndarray:
    width = values.itemsize
    bits, infinity = values.view(f"i{width}"), INFINITY[width]
    if values.view(f"u{width}").max() <= infinity:
        return bits
    # Negating the magnitude makes both zeros 0.
    integers = bits & np.iinfo(bits.dtype).max
    nans = integers > infinity
    sign = bits >> (8 * width - 1)
    integers ^= sign
    integers -= sign
    integers[nans] = infinity + 1
    return integers


def _covered(values: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Puts one real value under every NULL, so that NULLs tie and do not widen the range."""
    return values if valid is None else np.where(valid, values, values[valid.argmax()])


def _pick(integers: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    return integers if rows is None else integers.take(rows)


def _string_words(column: pa.Array, valid: np.ndarray | None, descending: bool) -> Iterator[Word]:
    from cutline_common.keys import kernels

    offsets, data = bytes_of(column)
    starts, lengths = _covered(offsets[:-1], valid), _covered(np.diff(offsets), valid)

    def chunks(depth: int, rows: np.ndarray | None) -> np.ndarray:
        return kernels.string_chunks(data, _pick(starts, rows), _pick(lengths, rows), depth)

    longest = int(lengths.max())
    leading = [partial(chunks, depth) for depth in range(0, min(longest, _DEEPEST_CHUNK), 8)]
    last = [partial(_pick, lengths)] if lengths.min() < longest else []
    last = [partial(_ranks, column)] if longest > _DEEPEST_CHUNK else last
    for read in [partial(_ranks, column)] if _wide_and_repeated(column, leading) else [*leading, *last]:
        yield Word(read, descending)


def _wide_and_repeated(column: pa.Array, leading: Sequence[Callable[[np.ndarray], np.ndarray]]) -> bool:
    """Whether ranking the distinct strings is likely quicker than comparing every copy of each, word by word."""
    if len(column) < 16 * _SAMPLE_ROWS:
        return False
    sample = np.arange(_SAMPLE_ROWS) * len(column) // _SAMPLE_ROWS
    chunks = (read(sample) for read in leading)
    if sum((int(chunk.max()) - int(chunk.min())).bit_length() for chunk in chunks) <= _PACKED_BITS:
        return False
    counts = values_of(take([column], sample)[0].value_counts().field("counts"))
    # Chao's estimate, from the values seen once and twice. A few hot values cannot hide a long tail from it.
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    distinct = len(counts) + once * (once - 1) / (2 * (twice + 1))
    return bool(distinct * _RANKING_WORDS < len(column) * (len(leading) - 1))


def _ranks(column: pa.Array, rows: np.ndarray | None) -> np.ndarray:
    import pyarrow.compute as pc

    if rows is not None:
        [column] = take([column], rows)
    distinct = column.dictionary_encode(null_encoding="encode")
    ranks = values_of(pc.rank(distinct.dictionary, tiebreaker="dense")).view(np.int64)
    return ranks.take(values_of(distinct.indices))
