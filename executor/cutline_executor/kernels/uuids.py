"""UUIDs, which cross an exchange as 16 bytes, as the text that DuckDB exports for them."""

import numpy as np
import pyarrow as pa

from cutline_common.jit import kernel
from cutline_common.keys.arrays import allocate, bitmap, bytes_of, validity_of, view

BYTES, CHARACTERS = 16, 36
DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
DASH = ord("-")


def spell(uuids: pa.Array) -> pa.Array:
    """The column has rows. A NULL has 16 bytes or none."""
    offsets, _ = bytes_of(uuids)
    data = view(uuids.buffers()[2], np.uint8, int(offsets[0]), int(offsets[-1] - offsets[0]))
    text = allocate(len(data) // BYTES * CHARACTERS, np.uint8)
    _spell(text, data)
    ends = np.multiply((offsets - offsets[0]) // BYTES, CHARACTERS, out=allocate(len(offsets), np.int32))
    buffers = [bitmap(validity_of(uuids)), pa.py_buffer(ends), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(uuids), buffers)


@kernel()
def _spell(text: np.ndarray, data: np.ndarray) -> None:
    for row in range(len(data) // BYTES):
        to = row * CHARACTERS
        for place in range(BYTES):
            if 4 <= place <= 10 and place % 2 == 0:
                text[np.uint64(to)] = DASH
                to += 1
            byte = data[np.uint64(row * BYTES + place)]
            text[np.uint64(to)], text[np.uint64(to + 1)] = DIGITS[byte >> 4], DIGITS[byte & 15]
            to += 2


def warm() -> None:
    spell(pa.array([bytes(BYTES)]))
