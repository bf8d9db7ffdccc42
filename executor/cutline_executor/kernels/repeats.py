"""Finds the hashes that occur once, with a table of two bits a slot that is far smaller than a hash table."""

import numpy as np

from cutline_common.jit import kernel

_SLOTS_A_ROW = 8  # At least. So at most one in eight of the hashes that occur once is taken for a repeat.
_SLOTS_A_WORD = 32


def occur_once(hashes: np.ndarray) -> np.ndarray:
    """A mask that is true only for a hash that is nowhere else, and for most such hashes."""
    words = 1 << (len(hashes) * _SLOTS_A_ROW // _SLOTS_A_WORD).bit_length()
    table, mask = np.zeros(words, np.uint64), np.empty(len(hashes), np.bool_)
    _count(table, hashes)
    _counted_once(table, hashes, mask)
    return mask


@kernel(inline=True)
def _slot(table: np.ndarray, hash_: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Its word and first bit, from the low bits of the hash. The high ones chose the task."""
    return (hash_ >> np.uint64(6)) & np.uint64(len(table) - 1), hash_ & np.uint64(62)


@kernel()
def _count(table: np.ndarray, hashes: np.ndarray) -> None:
    """A slot's first bit says that it was hit, and its second that it was hit again."""
    for row in range(len(hashes)):
        word, bit = _slot(table, hashes[row])
        hit = np.uint64(1) << bit
        table[word] |= hit | (table[word] & hit) << np.uint64(1)


@kernel()
def _counted_once(table: np.ndarray, hashes: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(hashes)):
        word, bit = _slot(table, hashes[row])
        out[row] = not (table[word] >> bit) & np.uint64(2)


def warm() -> None:
    occur_once(np.zeros(1, np.uint64))
