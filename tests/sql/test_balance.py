"""Work is spread, and little is moved, where the data would make that easy to get wrong."""

import statistics

import pyarrow as pa
import pytest

import cutline
from tests.oracle import most_rows_in, outputs

ROWS = 20_000


@pytest.fixture
def spread(twins):
    twins.set(partitions=8, split_bytes=1)
    return twins


def shuffled_bytes(report):
    return sum(task["bytes_out"] for stage in report["stages"][:-1] for task in stage["tasks"])


@pytest.mark.parametrize("key", ["n * 7919 % 20011", "if(n % 5 = 0, n, 7)", "if(n % 5 = 0, n, NULL)", "'k' || n % 2"])
def test_a_sort_splits_heavy_values_and_nulls(spread, key):
    spread.table("t", f"SELECT {key} AS k FROM range({ROWS}) AS r(n)", group_rows=2000)
    assert most_rows_in(spread.check("FROM t ORDER BY k DESC", ordered=True)) <= ROWS / 4


def test_a_median_gathers_nothing(spread):
    spread.table("t", f"SELECT n * 7919 % 20011 / 3 AS v FROM range({ROWS}) AS r(n)", group_rows=2000)
    assert most_rows_in(spread.check("SELECT median(v), quantile_disc(v, 0.99) FROM t")) <= ROWS / 4


@pytest.mark.parametrize("hot", ["7", "NULL"])
@pytest.mark.parametrize(
    "join",
    [
        "big JOIN small ON big.k = small.k",
        "big LEFT JOIN small ON big.k = small.k",
        "small LEFT JOIN big ON big.k IS NOT DISTINCT FROM small.k",
        "small LEFT JOIN big ON big.k = small.k AND (n + m) % 3 = 0",
        "big FULL JOIN small ON big.k = small.k",
        "small SEMI JOIN big ON big.k = small.k AND n < m * 2",
        "small ANTI JOIN big ON big.k = small.k",
    ],
)
def test_a_hot_join_key_is_split(spread, join, hot):
    spread.table("big", f"SELECT if(n % 5 = 0, n, {hot}) AS k, n FROM range({ROWS}) AS r(n)", group_rows=2500)
    spread.table("small", "SELECT nullif(m, 0) AS k, m FROM range(2000) AS r(m)", group_rows=1000)
    spread.set(broadcast_bytes=0, key_filter_bytes=0)
    report = spread.check(f"SELECT count(*), sum(hash(COLUMNS('n|m'))) FROM {join}")
    for stage in report["stages"]:
        rows = [task["rows_in"] for task in stage["tasks"]]
        assert max(rows) <= max(2 * statistics.mean(rows), ROWS / 8)


@pytest.mark.parametrize("partitions", [127, 128, 256, 257])
def test_partition_counts_around_a_byte_lose_nothing(twins, partitions):
    twins.table("t", "SELECT n % 3000 AS k, n FROM range(6000) AS r(n)", group_rows=6000)
    twins.set(partitions=partitions)
    report = twins.check("SELECT k, sum(n) FROM t GROUP BY k")
    assert len(report["stages"][-1]["tasks"]) == partitions


def test_a_star_join_is_one_stage_and_the_group_reuses_a_shuffle(spread):
    spread.table("fact", f"SELECT n % 10 AS a, n % 700 AS b, n FROM range({ROWS}) AS r(n)", group_rows=5000)
    spread.table("dim", "SELECT k, 'v' || k AS v FROM range(700) AS r(k)")
    assert outputs(spread.check("FROM fact JOIN dim AS x ON a = x.k JOIN dim AS y ON b = y.k")) == ["result"]
    spread.set(broadcast_bytes=0)
    grouped = spread.check("SELECT b, v, sum(n) FROM fact JOIN dim ON b = k GROUP BY ALL")
    assert outputs(grouped) == ["hash", "hash", "result"]


def test_broadcast_is_chosen_from_the_measured_size(spread):
    spread.table("a", f"SELECT n FROM range({ROWS}) AS r(n)", group_rows=5000)
    spread.table("b", f"SELECT n, md5(n::VARCHAR) AS pad FROM range({ROWS // 2}) AS r(n)", group_rows=5000)
    spread.set(broadcast_bytes=50_000, read_in_place=False)
    assert outputs(spread.check("FROM a JOIN b USING (n) WHERE pad LIKE '%00'")) == ["broadcast", "result"]
    assert outputs(spread.check("FROM a JOIN b USING (n) WHERE pad LIKE '%0%'"))[-3:] == ["hash", "hash", "result"]


def test_a_small_side_s_keys_filter_the_other_before_its_shuffle(spread):
    spread.table("a", f"SELECT n, -n AS v FROM range({ROWS}) AS r(n)", group_rows=5000)
    spread.table("b", "SELECT n * 100 AS n FROM range(200) AS r(n)")
    spread.set(broadcast_bytes=0)
    filtered = shuffled_bytes(spread.check("FROM a JOIN b USING (n)"))
    spread.set(key_filter_bytes=0)
    assert filtered * 10 < shuffled_bytes(spread.check("FROM a JOIN b USING (n)"))


def test_the_partial_step_is_skipped_only_where_it_would_not_reduce(twins):
    twins.table("t", "SELECT n, n % 5000 AS few FROM range(1000000) AS r(n)", group_rows=250_000)
    twins.set(partitions=2, split_bytes=1)
    for key, partial in (("n // 1", False), ("few", True)):
        report = twins.check(f"SELECT count(*), sum(c) FROM (SELECT {key}, avg(n / 2) AS c FROM t GROUP BY ALL)")
        (exchange,) = (stage for stage in report["stages"] if stage["output"] == "hash")
        # Raw rows are a key and a value. A partial is a key, a count and a sum.
        assert (exchange["bytes"] / exchange["rows"] > 20) == partial


def test_a_shared_expression_is_scanned_once(spread):
    spread.table("t", f"SELECT n FROM range({ROWS}) AS r(n)", group_rows=5000)
    sql = "WITH g AS MATERIALIZED (SELECT n % 9 AS k, sum(n) FROM t GROUP BY k) FROM g a JOIN g b ON a.k = b.k + 1"
    assert sum(task["rows_in"] for stage in spread.check(sql)["stages"] for task in stage["tasks"]) < ROWS * 1.1


@pytest.mark.parametrize("value", ["n", "'it''s ' || n", "CAST('\\xFF' || n AS BLOB)"])
def test_a_long_in_list_leaves_the_sql(spread, value):
    spread.table("t", f"SELECT if(n = 5, NULL, {value}) AS v FROM range(-50, 250) AS r(n)", group_rows=100)
    items = ", ".join(value.replace("n", str(n)) for n in range(-20, 200, 3))
    for items_ in (items, f"{items}, NULL"):
        spread.check(f"SELECT v IN ({items_}), list_transform([v], lambda x: x IN ({items_})) FROM t")
        spread.check(f"SELECT count(*) FROM t WHERE v NOT IN ({items_})", distributed=items_ == items)
    assert "FROM list0_" in spread.explain(f"FROM t WHERE v IN ({items})")


def test_an_in_literal_that_cannot_be_converted_is_an_error(spread):
    spread.table("t", "SELECT n FROM range(10) AS r(n)")
    with pytest.raises(cutline.QueryError, match="twelve"):
        spread.db.sql(f"FROM t WHERE n IN ({', '.join(map(str, range(50)))}, 'twelve')")


def test_a_struct_ships_only_its_used_field_and_its_validity(spread):
    fields = {f"f{index}": pa.array(range(ROWS)) for index in range(10)}
    hidden = pa.array([n % 3 == 0 for n in range(ROWS)])  # These rows hold values that would match.
    struct = pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=hidden)
    spread.table("t", pa.table({"n": range(ROWS), "s": struct}), group_rows=5000)
    spread.table("u", "SELECT n * 2 AS n FROM range(15000) AS r(n)", group_rows=5000)
    spread.set(broadcast_bytes=0, key_filter_bytes=0, partitions=3)
    whole = shuffled_bytes(spread.check("SELECT s FROM u LEFT JOIN t USING (n)"))
    assert shuffled_bytes(spread.check("SELECT s.f3, s IS NULL FROM u LEFT JOIN t USING (n)")) < whole / 3
    assert shuffled_bytes(spread.check("SELECT s.f3 FROM t ORDER BY s.f3", ordered=True)) < whole / 6
    spread.check("SELECT s, count(*) FROM t WHERE s.f1 < 9 OR n < 20 GROUP BY s ORDER BY s", ordered=True)
    spread.check("SELECT count(*) FROM t JOIN u ON s.f0 = u.n")
