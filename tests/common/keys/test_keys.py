import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from cutline_common.keys import changes, codec, kernels, search, sort_order
from cutline_common.plan.ordering import SortField
from cutline_common.sql.types import SqlType
from tests.common.keys.samples import FIELDS, TYPES, duckdb_order, sample

ASCENDING = (SortField(),)


@pytest.fixture(scope="module")
def duck():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield connection


def check(duck, columns, ordering):
    """Both sorts, the search and the changes agree with DuckDB. A third of the rows are left out of the search."""
    expected, ranks = duckdb_order(duck, columns, ordering)
    for few_rows in (0, len(expected)):
        np.testing.assert_array_equal(sort_order(columns, ordering, few_rows=few_rows), expected)
    kept = expected[ranks[expected] % 3 != 2]
    run = [column.take(np.concatenate((kept[:1], kept))).slice(1) for column in columns]
    np.testing.assert_array_equal(changes(run), np.diff(ranks[kept], prepend=0) != 0)
    for side in ("left", "right"):
        found = search(run, [column[:60] for column in columns], ordering, side)
        np.testing.assert_array_equal(found, ranks[kept].searchsorted(ranks[:60], side))


@pytest.mark.parametrize("name", TYPES)
def test_a_key_orders_as_in_duckdb(duck, name):
    assert SqlType.parse(name).is_routable
    random = np.random.default_rng(1)
    for field in FIELDS:
        check(duck, [sample(name, 900, random)], (field,))
        check(duck, [sample(name, 100, random, nulls=0, distinct=12)], (field,))


@pytest.mark.parametrize("seed", range(40))
def test_a_key_of_several_columns_orders_as_in_duckdb(duck, seed):
    random = np.random.default_rng(seed)
    rows = random.choice([2, 30, 3000])
    columns = [
        sample(name, rows, random, nulls=random.choice([0, 0, 0.2, 1]), distinct=random.choice([1, 3, 12, 400]))
        for name in random.choice(TYPES, random.integers(2, 5))
    ]
    check(duck, columns, tuple(FIELDS[choice] for choice in random.integers(4, size=len(columns))))


@pytest.mark.parametrize(
    "name", ["UHUGEINT", "UUID", "INTERVAL", "TIME WITH TIME ZONE", "BIT", "ENUM('a')", "INTEGER[]", "JSON", "BIGNUM"]
)
def test_other_types_are_not_routable(name):
    assert not SqlType.parse(name).is_routable


def test_a_nested_key_is_refused():
    with pytest.raises(TypeError, match="A key cannot have the type list"):
        sort_order([pa.array([[1], [0]])], ASCENDING)


@pytest.mark.parametrize("layout", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
def test_the_layout_of_a_string_does_not_matter(layout):
    column = sample("VARCHAR", 3000, np.random.default_rng(2))
    order = sort_order([column], ASCENDING)
    np.testing.assert_array_equal(sort_order([column.cast(layout)], ASCENDING), order)
    run, probes = column.take(order), column[:20]
    np.testing.assert_array_equal(changes([run.cast(layout)]), changes([run]))
    np.testing.assert_array_equal(
        search([run.cast(layout)], [probes], ASCENDING, "left"), search([run], [probes], ASCENDING, "left")
    )


def test_no_rows_and_one_row():
    for values in ([], [None], ["a"]):
        column = pa.array(values, pa.string())
        assert sort_order([column], ASCENDING).tolist() == list(range(len(values)))
        assert changes([column]).tolist() == [True] * len(values)
        assert search([column], [pa.array([None], pa.string())], ASCENDING, "right").tolist() == [len(values)]


def test_strings_that_are_all_empty():
    column = pa.array(["", None] * 3)
    assert sort_order([column], ASCENDING, few_rows=0).tolist() == [0, 2, 4, 1, 3, 5]
    assert search([column.drop_null()], [pa.array(["", "a"])], ASCENDING, "left").tolist() == [0, 3]


def test_a_probe_may_have_only_the_leading_columns():
    run = [pa.array([1, 2, 2, 2, 3]), pa.array(["z", "a", "b", None, "a"])]
    probes = [pa.array([0, 2, 4], pa.int8())]
    assert search(run, probes, ASCENDING * 2, "left").tolist() == [0, 1, 5]
    assert search(run, probes, ASCENDING * 2, "right").tolist() == [0, 4, 5]


def arrow_order(columns):
    names = [str(place) for place in range(len(columns))]
    return pc.sort_indices(pa.table(columns, names=names), [(name, "ascending") for name in names]).to_numpy()


@pytest.fixture
def mended(monkeypatch):
    """The number of rows given to each pass of mending."""
    passes, mend = [], kernels.mend
    monkeypatch.setattr(kernels, "mend", lambda *arguments: passes.append(len(arguments[2])) or mend(*arguments))
    return passes


def test_narrow_columns_share_one_word_and_need_no_mending(mended):
    random = np.random.default_rng(3)
    labels = pa.array([f"customer#{number:09}" for number in random.integers(1000, size=5000)])
    columns = [pa.array(random.integers(10, size=5000) + 2**60), labels, pa.array(random.permutation(5000))]
    np.testing.assert_array_equal(sort_order(columns, ASCENDING * 3), arrow_order(columns))
    assert mended == []


def test_outliers_leave_large_groups_to_mend(mended):
    random = np.random.default_rng(4)
    clustered = random.integers(3000, size=20_000) >> random.integers(12, size=20_000)
    columns = [pa.array([-(2**63), 2**63 - 1, *clustered]), pa.array(random.normal(size=20_002) ** 9)]
    np.testing.assert_array_equal(sort_order(columns, ASCENDING * 2), arrow_order(columns))
    assert mended[0] == 20_000


@pytest.mark.parametrize(("distinct", "words"), [(200, 2), (10**9, 4)])
def test_wide_strings_are_ranked_only_if_they_repeat(distinct, words):
    random = np.random.default_rng(5)
    numbers = random.integers(distinct, size=40_000).tolist()
    column = pa.array([f"{number * 7**40:x}"[:20] if number % 7 else None for number in numbers])
    assert len(list(codec.words([column], ASCENDING, compiled=True))) == words
    np.testing.assert_array_equal(sort_order([column], ASCENDING), arrow_order([column]))


def test_hot_strings_with_a_long_tail_are_not_ranked():
    numbers = np.random.default_rng(7).integers(10**9, size=40_000)
    numbers[::3] %= 5
    column = pa.array([f"{number * 7**40:020x}"[-20:] for number in numbers.tolist()])
    assert len(list(codec.words([column], ASCENDING, compiled=True))) == 3  # Their lengths are equal, and need none.
    np.testing.assert_array_equal(sort_order([column], ASCENDING), arrow_order([column]))


def test_presorted_rows_and_sorted_runs():
    values = np.sort(np.random.default_rng(6).normal(size=(8, 1000)).round(2))
    for column in (pa.array(values.ravel()), pa.array(np.sort(values, axis=None))):
        np.testing.assert_array_equal(sort_order([column], ASCENDING), arrow_order([column]))
