"""The keys behind a hash output's commonest hashes, so that a hot key can be named."""

import numpy as np
import pyarrow as pa

from cutline_common.keys.rows import encode_rows
from cutline_common.keys.shortening import shorten
from cutline_common.plan.reports import HOT_KEY_ROWS, HOT_KEYS

_SAMPLE = 256
_LEAST_IN_SAMPLE = 6  # A key with a twentieth of the rows has 13 on average.
# Uneven steps, which no period in the rows can hide from.
_PLACES = np.sort(np.arange(_SAMPLE) * 0.6180339887498949 % 1)


class CommonKeys:
    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys = keys
        self._found: dict[int, bytes] = {}
        self._rows: dict[int, int] = {}

    def add(self, batches: list[pa.RecordBatch], hashes: np.ndarray) -> None:
        if len(hashes) < HOT_KEY_ROWS or not self._keys:
            return
        places = (_PLACES * len(hashes)).astype(np.int64)
        values, first, counts = np.unique(hashes[places], return_index=True, return_counts=True)
        for at in counts.argsort()[::-1][:HOT_KEYS]:
            if counts[at] < _LEAST_IN_SAMPLE:
                break
            value = int(values[at])
            self._rows[value] = self._rows.get(value, 0) + int(counts[at]) * len(hashes)
            if value not in self._found:
                self._found[value] = self._key_at(batches, int(places[first[at]]))

    def commonest(self) -> dict[int, bytes]:
        return {value: self._found[value] for value in sorted(self._rows, key=self._rows.__getitem__)[-HOT_KEYS:]}

    def _key_at(self, batches: list[pa.RecordBatch], row: int) -> bytes:
        for batch in batches:
            if row < len(batch):
                break
            row -= len(batch)
        return encode_rows(shorten([batch[key].slice(row, 1) for key in self._keys]))[0]
