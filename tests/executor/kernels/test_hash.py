import math
import random
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from cutline_executor.kernels.batches import with_keys_joined
from cutline_executor.kernels.gather import gather
from cutline_executor.kernels.hash import Hasher
from cutline_executor.kernels.scatter import scatter

WORDS = ["", "a", "a\0", "abcdefg", "abcdefgh", "abcdefghi", "é" * 8, "x" * 17, "x" * 100]
VALUES = {
    pa.bool_(): [False, True],
    pa.int8(): [-128, 0, 1],
    pa.int16(): [-1, 0, 256],
    pa.int32(): [-1, 0, 2**31 - 1],
    pa.int64(): [-1, 0, 1, 2**62],
    pa.float32(): [-1.5, 0.0, 1.5, math.inf],
    pa.float64(): [-1.5, 0.0, 1.5, math.inf],
    pa.timestamp("us", "UTC"): [0, 1, 10**15],
    pa.decimal128(38, 2): [Decimal(0), Decimal("-0.01"), Decimal(2**64)],
    pa.month_day_nano_interval(): [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1000)],
    pa.string(): WORDS,
    pa.large_binary(): [word.encode() for word in WORDS],
    pa.binary(3): [b"abc", b"abd"],
    pa.list_(pa.int64()): [[], [0], [0, 0], [None], [0, None], [None, 0], [1, 2], [2, 1]],
    pa.list_(pa.list_(pa.string())): [[], [[]], [[], []], [["a"], ["b"]], [["a", "b"]], [["ab"]], [None]],
    pa.list_(pa.int64(), 2): [[0, 1], [1, 0], [None, None]],
    pa.struct({"a": pa.int64(), "validity": pa.string()}): [(None, None), (1, None), (None, "1"), (1, "1")],
    pa.map_(pa.string(), pa.int64()): [[], [("a", 1)], [("a", None)], [("a", 1), ("b", 2)]],
}


def hashes(*columns):
    out = np.empty(len(columns[0]), np.uint64)
    Hasher().hash(columns, out)
    return out.tolist()


def sample(type_, rows, seed=0):
    """A column, and which of its type's values each row has."""
    choices = [None, *VALUES[type_]]
    picks = random.Random(seed).choices(range(len(choices)), k=rows)
    return pa.array([choices[pick] for pick in picks], type_), picks


def with_nulls(column, null):
    """NULL in the marked rows, with the old values still beneath."""
    validity = pa.array(~null & np.asarray(column.is_valid())).buffers()[1]
    own = column.buffers()[1 : column.type.num_buffers]
    children = None
    if pa.types.is_struct(column.type):
        children = [column.field(i) for i in range(column.type.num_fields)]
    elif pa.types.is_nested(column.type):
        children = [column.values]
    return pa.Array.from_buffers(column.type, len(column), [validity, *own], children=children)


@pytest.mark.parametrize("type_", VALUES, ids=str)
def test_hashes_are_equal_exactly_where_keys_are(type_):
    column, picks = sample(type_, 300)
    plain = hashes(column)
    assert len(set(zip(picks, plain, strict=True))) == len(set(picks)) == len(set(plain))
    for start, stop in [(0, 1), (3, 300), (13, 77), (299, 300), (5, 5)]:
        assert hashes(column[start:stop]) == plain[start:stop]
        assert hashes(pa.concat_arrays([column[start:stop]])) == plain[start:stop]


@pytest.mark.parametrize("type_", VALUES, ids=str)
def test_what_lies_under_a_null_never_counts(type_):
    column, _ = sample(type_, 200)
    masked = with_nulls(column, np.arange(200) % 3 == 0)
    clean = pa.array(masked.to_pylist(), type_)
    other = pa.array(range(200))
    assert masked.null_count > column.null_count
    assert hashes(other, masked) == hashes(other, clean)
    assert (
        hashes(pa.StructArray.from_arrays([masked], ["s"])[7:])
        == hashes(pa.StructArray.from_arrays([clean], ["s"]))[7:]
    )


@pytest.mark.parametrize("type_", VALUES, ids=str)
def test_a_dictionary_hashes_as_its_values_in_any_key_position(type_):
    column, picks = sample(type_, 200)
    values = pa.array([None, *VALUES[type_]], type_)
    # Some NULLs are in the dictionary, and others are NULL indices with nonsense beneath.
    nonsense = (np.array(picks) == 0) & (np.arange(200) % 2 == 0)
    indices = with_nulls(pa.array(np.where(nonsense, -99, picks).astype(np.int32)), nonsense)
    encoded = pa.DictionaryArray.from_arrays(indices, values, safe=False)
    other = pa.array(range(200))
    assert hashes(encoded[9:]) == hashes(column)[9:]
    assert hashes(encoded, other) == hashes(column, other)
    assert hashes(other, encoded, encoded) == hashes(other, column, column)


@pytest.mark.parametrize("layout", [pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view()], ids=str)
def test_string_layouts_agree(layout):
    column, _ = sample(pa.string(), 200)
    assert hashes(column.cast(layout)[3:]) == hashes(column)[3:]


def test_list_layouts_agree():
    layouts = [pa.list_(pa.int64()), pa.large_list(pa.int64()), pa.list_(pa.int64(), 2)]
    assert len({tuple(hashes(pa.array([[1, 2], None, [None, 3]], layout))) for layout in layouts}) == 1


def test_values_that_sql_calls_equal():
    nans = np.array([0x7FF8000000000000, 0xFFF8000000000000, 0x7FF0000000000001], np.uint64).view(np.float64)
    assert len(set(hashes(pa.array(nans)))) == 1
    assert len(set(hashes(pa.array([math.nan, -math.nan], pa.float32())))) == 1
    for type_ in (pa.float32(), pa.float64()):
        assert len(set(hashes(pa.array([0.0, -0.0], type_)))) == 1
    month = [(1, 0, 0), (0, 30, 0), (0, 29, 86_400 * 10**9)]
    assert len(set(hashes(pa.array(month, pa.month_day_nano_interval())))) == 1


def test_another_process_gets_the_same_hashes():
    columns = "[pa.array([1, None, -5]), pa.array(['a', 'a longer string', None]), pa.array([0.5, None, 1e300])]"
    program = (
        "import numpy as np, pyarrow as pa; from cutline_executor.kernels.hash import Hasher;"
        f"out = np.empty(3, np.uint64); Hasher().hash({columns}, out); print(out.tolist())"
    )
    other = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True, timeout=120)
    assert other.stdout.strip() == str(hashes(*eval(columns)))


ROWS = np.arange(64_000)


@pytest.mark.parametrize(
    "columns",
    [
        [ROWS],
        [ROWS << 40],
        [ROWS / 4],
        [np.char.add("Customer#000", ROWS.astype(str))],
        [ROWS % 16, ROWS // 16 % 16, ROWS // 256 % 16, ROWS // 4096],
        [ROWS, ROWS, ROWS, ROWS],
    ],
    ids=["dense", "high bits", "floats", "strings", "four digits", "four copies"],
)
def test_hashes_are_uniform(columns):
    found = np.array(hashes(*map(pa.array, columns)), np.uint64)
    counts = np.bincount((found >> np.uint64(58)).astype(int), minlength=64)
    assert ((counts - 1000) ** 2 / 1000).sum() < 103.4  # Chi-squared, 63 degrees of freedom, p = 0.001.
    assert len(np.unique(found)) == len(ROWS)


def test_hashing_allocates_nothing_once_warm():
    columns = [sample(type_, 50_000)[0] for type_ in (pa.int64(), pa.string(), pa.list_(pa.int64()))]
    columns.append(columns[1].dictionary_encode())
    hasher, out, pool = Hasher(), np.empty(50_000, np.uint64), pa.default_memory_pool()
    for _ in range(2):
        hasher.hash(columns, out)
    pooled = pool.total_bytes_allocated()
    tracemalloc.start()
    try:
        hasher.hash(columns, out)
        assert tracemalloc.get_traced_memory()[1] < 20_000  # A few Python objects; not a byte for each row.
    finally:
        tracemalloc.stop()
    assert pool.total_bytes_allocated() == pooled


def check_scatter(batches, schema, bits):
    rows = [row for batch in batches for row in batch.to_pylist()]
    keys = np.random.default_rng(bits).integers(2**64, size=len(rows), dtype=np.uint64)
    buckets = [key >> (64 - bits) for key in keys.tolist()]
    scattered, edges = scatter(batches, schema, keys, bits)
    scattered.validate(full=True)
    assert scattered.schema == schema
    assert scattered.to_pylist() == [rows[i] for i in np.argsort(buckets, kind="stable")]
    assert np.diff(edges).tolist() == np.bincount(buckets, minlength=1 << bits).tolist()


@pytest.mark.parametrize("bits", [0, 1, 7, 8, 9])
def test_scatter_equals_take_for_every_type(bits):
    batch = pa.record_batch({str(type_): sample(type_, 400, bits)[0] for type_ in VALUES})
    no_nulls = pa.record_batch({str(type_): pa.array(values[:2], type_) for type_, values in VALUES.items()})
    check_scatter([batch[3:150], no_nulls, batch[150:150], batch[157:]], batch.schema, bits)


@pytest.mark.parametrize("type_", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_scatter_takes_batches_of_mixed_representation(type_):
    words, _ = sample(pa.string(), 90)
    forms = [words, words.dictionary_encode(), words.cast(pa.large_string()), words.cast(pa.string_view())]
    check_scatter([pa.record_batch({"s": form[5:]}) for form in forms], pa.schema({"s": type_}), 3)


def test_scatter_keeps_null_structs_null():
    structs = with_nulls(pa.array([{"a": i} for i in range(50)]), np.arange(50) % 2 == 0)
    batch = pa.record_batch({"s": structs})
    check_scatter([batch, batch[7:]], batch.schema, 2)


def test_gather_equals_take_for_every_type():
    batch = pa.record_batch({str(type_): sample(type_, 5000)[0] for type_ in VALUES})[3:]
    batch = batch.append_column("full", pa.array([WORDS[i % len(WORDS)] for i in range(len(batch))]))
    for order in (np.random.default_rng(0).integers(len(batch), size=6000), np.arange(len(batch)), np.arange(0)):
        gathered = gather(batch, order)
        gathered.validate(full=True)
        assert gathered == batch.take(order)
        for parts in ([batch], [batch[:1001], batch[1001:1001], batch[1001:]]):
            rows, keys = with_keys_joined(parts, ["full", "int64", "full"])
            assert keys == [batch["full"], batch["int64"], batch["full"]]
            assert gather(rows, order) == gathered
