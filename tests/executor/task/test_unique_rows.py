import threading

import numpy as np
import pyarrow as pa
import pytest

from cutline_executor.context import TaskContext
from cutline_executor.task.unique_rows import DividedRows

KEYS = np.random.default_rng(5).integers(0, 600_000, 200_000)


def divided(memory):
    rows = pa.table({"k": KEYS, "n": np.arange(len(KEYS))})
    return DividedRows(iter(rows.to_batches(30_000)), ["k"], TaskContext(None, None, memory, threading.Event()))


def numbers(batches):
    return [n for batch in batches for n in batch["n"].to_pylist()]


@pytest.mark.parametrize("order", [("unique", "others"), ("others", "unique")])
def test_most_rows_with_a_key_of_their_own_are_found_and_no_other(order):
    rows = divided(1 << 30)
    parts = {name: numbers(getattr(rows, name)()) for name in order}
    alone = set(np.flatnonzero(np.bincount(KEYS)[KEYS] == 1).tolist())
    assert set(parts["unique"]) <= alone
    assert len(parts["unique"]) > len(alone) * 7 / 8
    assert parts["others"] == sorted(set(range(len(KEYS))) - set(parts["unique"]))


def test_an_input_too_large_to_hold_is_passed_on_whole():
    rows = divided(4 << 20)
    assert numbers(rows.unique()) == []
    assert numbers(rows.others()) == list(range(len(KEYS)))
