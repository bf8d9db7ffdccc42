import threading
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

from cutline_common.plan.tasks import Buckets, HashPartition
from cutline_executor.context import TaskContext
from cutline_executor.task.unique_rows import DividedRows

KEYS = np.random.default_rng(5).integers(0, 600_000, 200_000)


def divided(keys, memory):
    """A key's bucket is its last six bits."""

    def read(part):
        numbers = np.flatnonzero(np.isin(keys % 64, [n for each in part.buckets for n in range(each.start, each.stop)]))
        yield from pa.table({"k": keys[numbers], "n": numbers}).to_batches(3000)

    context = TaskContext(None, None, memory, threading.Event())
    return DividedRows(read, HashPartition((Buckets(0, 9), Buckets(9, 64))), ["k"], context)


def found_unique(keys, rows, batches=None):
    """Having checked that each row comes once, and that those of one key keep their order."""
    early = rows.unique()
    first = list(islice(early, batches))
    others = np.concatenate([batch["n"] for batch in rows.others()])
    unique = np.array([n for batch in [*first, *early] for n in batch["n"].to_pylist()], int)
    assert (np.bincount(keys)[keys[unique]] == 1).all()
    assert np.array_equal(np.sort(np.concatenate([unique, others])), np.arange(len(keys)))
    assert np.array_equal(others[np.argsort(keys[others], kind="stable")], others[np.lexsort((others, keys[others]))])
    return len(unique) / np.count_nonzero(np.bincount(keys) == 1)


@pytest.mark.parametrize("memory", [8 << 20, 1 << 30])
def test_most_rows_with_a_key_of_their_own_are_found_and_no_other(memory):
    assert found_unique(KEYS, divided(KEYS, memory)) > 7 / 8


def test_dividing_stops_when_the_other_rows_fill_their_memory():
    assert 0.1 < found_unique(KEYS, divided(KEYS, 2 << 20)) < 0.6


def test_dividing_stops_at_a_bucket_too_large_to_hold():
    keys = np.append(KEYS, np.full(100_000, 32))
    assert 0.3 < found_unique(keys, divided(keys, 8 << 20)) < 0.5


@pytest.mark.parametrize("batches", [0, 1])
def test_the_other_rows_may_be_read_before_the_unique_ones_end(batches):
    assert found_unique(KEYS, divided(KEYS, 1 << 30), batches) > 7 / 8
    assert 0.1 < found_unique(KEYS, divided(KEYS, 4 << 20), batches) < 0.6
