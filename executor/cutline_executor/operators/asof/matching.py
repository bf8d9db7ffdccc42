"""Matches a stretch of left rows with a stretch of right rows, both in the order of the sweep."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cutline_common.keys import changes
from cutline_common.keys.arrays import allocate, validity_of, view
from cutline_common.keys.codec import words
from cutline_common.plan.asof import AsofSide
from cutline_common.plan.ordering import SortField
from cutline_executor.kernels.asof import as_word, narrow, pack_short, recode, sweep


class KeyedRows(NamedTuple):
    batch: pa.RecordBatch
    side: AsofSide


class Matches(NamedTuple):
    rights: np.ndarray  # For each left row, its right row or -1.
    open: np.ndarray  # The right rows that later left rows may match, in order.


def direction(forward: bool) -> SortField:
    """The sweep meets a match before the row that takes it."""
    return SortField(descending=forward, nulls_first=forward)


def match(left: KeyedRows, right: KeyedRows, *, by_key: bool, forward: bool, inclusive: bool) -> Matches:
    """`by_key` says that the rows are in the order of their keys and then their time, and not of their time alone."""
    lefts, rights = len(left.batch), len(right.batch)
    if not rights:
        return Matches(_filled(lefts, -1), _filled(0, 0))

    starts, stops = _filled(lefts, 0), _filled(lefts, rights)

    def narrow_by(ours: str, theirs: str) -> None:
        for word, flip in _words([right.batch[theirs], left.batch[ours]], forward) if lefts else ():
            narrow(starts, stops, word, flip)

    keys = list(zip(left.side.keys, right.side.keys, strict=True))
    codes, count = _filled(rights + lefts, 0), 1
    if not by_key:
        for ours, theirs in keys:
            for word in _unordered_words([right.batch[theirs], left.batch[ours]]):
                count = recode(codes, word)
    elif keys:
        for ours, theirs in keys:
            narrow_by(ours, theirs)
        np.cumsum(changes([right.batch[key] for key in right.side.keys]), out=codes[:rights])
        count = int(codes[rights - 1]) + 1
        codes[rights:] = np.where(starts < stops, codes[starts], -1)
    narrow_by(left.side.time, right.side.time)
    for rows, own in ((right, codes[:rights]), (left, codes[rights:])):
        for name in rows.side.required:
            if (valid := validity_of(rows.batch[name])) is not None:
                own[~valid] = -1

    # Going back in time, the sweep meets the last of tied rows first.
    ties = np.cumsum(changes([right.batch[right.side.time]])) if forward else _filled(0, 0)
    found, latest = stops if inclusive else starts, _filled(count, -1)
    sweep(found, codes, ties, latest)
    latest = latest[-1:] if by_key else latest
    return Matches(found, np.sort(latest[latest >= 0]))


def _words(parts: Sequence[pa.Array], forward: bool) -> Iterator[tuple[np.ndarray, int]]:
    for word in words([pa.concat_arrays(parts)], (direction(forward),), compiled=True):
        yield as_word(word.read(None)), -word.descending


def _unordered_words(parts: Sequence[pa.Array]) -> Iterator[np.ndarray]:
    """Words that only tell values apart. Short strings, such as symbols, then need just one."""
    packed, start = allocate(sum(map(len, parts)), np.int64), 0
    for part in filter(len, parts):
        own, start = packed[start : start + len(part)], start + len(part)
        _, *buffers = part.buffers()
        if part.type != pa.string() or not pack_short(
            own, view(buffers[0], np.int32, part.offset, len(part) + 1), view(buffers[1], np.uint8)
        ):
            return (word for word, _ in _words(parts, False))
        if (valid := validity_of(part)) is not None:
            own[~valid] = -1
    return iter([as_word(packed)])


def _filled(count: int, value: int) -> np.ndarray:
    array = allocate(count, np.int64)
    array.fill(value)
    return array
