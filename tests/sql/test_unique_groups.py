"""Groups of one row go round an aggregate's hash table, and have the values that it would have given them."""

import pytest

import cutline
from tests.oracle import Twins

# A tenth of the keys have a second row in the other file, and one is NULL.
ROWS = """
    SELECT nullif(hash(n % 270_000) >> 8, hash(7::BIGINT) >> 8)::BIGINT AS k, n, nullif(n % 5, 0)::INTEGER AS i,
        ['-0.0', '0.5', 'nan', NULL, '-inf'][n % 7]::DOUBLE AS f, (n % 1000 / 8)::DECIMAL(9, 3) AS d,
        [md5(n::VARCHAR), '', NULL][n % 4] AS s, nullif(n % 3, 2) = 1 AS b
    FROM range(300_000) numbers(n)
"""


@pytest.fixture(scope="module")
def pair(cluster, tmp_path_factory):
    with cutline.connect(cluster.address, cluster.token) as db, Twins(db, tmp_path_factory.mktemp("unique")) as twins:
        twins.table("t", ROWS, files=2, group_rows=50_000)
        twins.table("many", "SELECT * REPLACE (k // 4 + copy AS k) FROM t, range(4) copies(copy)", 100_000, 2)
        twins.set(partitions=2, split_bytes=1_000_000)
        yield twins


def check(pair, sql):
    """As text, so that a zero's sign and a decimal's scale count."""
    return pair.check(f"SELECT count(*), sum(hash(groups::VARCHAR)) FROM ({sql}) groups")


def divides(report):
    return any("divide" in task["phases"] for stage in report["stages"] for task in stage["tasks"])


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT DISTINCT k FROM t",
        "SELECT k, count(*), count(i) FILTER (b), sum(i), sum(d) FILTER (b), sum(f), sum(f::FLOAT) FROM t GROUP BY k",
        "SELECT k, min(s), max(n), max([i]), bool_and(b), bool_or(b), min(to_days(i)), max({'i': i}) FROM t GROUP BY k",
        "SELECT k, avg(i), avg(d), avg(f), round(stddev(n), 3), arg_max(s, n), round(corr(n, i), 3) FROM t GROUP BY k",
        "SELECT k::VARCHAR, b, md5(k::VARCHAR)::UUID, if(k % 2 = 0, 0.0::DOUBLE, 'nan'), max(f) FROM t GROUP BY ALL",
        "SELECT k, count(DISTINCT i), count(*) FROM t GROUP BY k HAVING count(*) = 1",
        "SELECT k, sum(i) FROM t GROUP BY k UNION ALL SELECT k, max(i) FROM t GROUP BY k",
        "SELECT * FROM (SELECT k, sum(i) FROM t GROUP BY k) JOIN (SELECT k, min(s) FROM t GROUP BY k) USING (k)",
    ],
)
def test_partials_of_one_row(pair, sql):
    assert divides(check(pair, sql))


def test_rows_that_were_shuffled_with_no_partial_aggregate(pair):
    calls = "count(*), count(s), count(*) FILTER (b), sum(i), sum(d), sum(f), avg(f), min(s) FILTER (b), bool_or(b)"
    report = check(pair, f"SELECT k, {calls} FROM many GROUP BY k")
    assert divides(report)
    assert report["stages"][1]["rows"] == 1_200_000


def test_groups_that_go_straight_to_the_result(pair):
    assert divides(pair.check("SELECT k, count(*) FROM t GROUP BY k HAVING max(n) % 100 = 0"))


def test_a_stage_that_calls_python_aggregates_every_row(pair):
    pair.db.create_function("same", lambda n: n, ["BIGINT"], "BIGINT", type="arrow")
    result = pair.db.sql("SELECT count(*), sum(same(n)) FROM (SELECT k, count(*) AS n FROM t GROUP BY k)")
    assert result.fetchall() == [(270_000, 300_000)]
    assert not divides(result.report())


def test_a_zero_inside_a_nested_value_loses_its_sign(pair):
    check(pair, "SELECT k, min([f]), max({'f': f::FLOAT}) FROM many GROUP BY k")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n % 150_000, sum(i) FROM t GROUP BY ALL",
        "SELECT k, list(i ORDER BY n) FROM t GROUP BY k",
        "SELECT count(*), sum(n) FROM t GROUP BY (if(n < 150_000, 'a', 'A') || n % 280_000) COLLATE nocase",
        "SELECT count(*), sum(n) FROM t GROUP BY if(n < 150_000, to_days(n::INT), to_hours(24 * (n - 299_000)))",
    ],
)
def test_other_groups_are_all_hashed(pair, sql):
    assert not divides(check(pair, sql))
