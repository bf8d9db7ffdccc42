"""Joins that move no rows: of files in the order of the key, and of a side that each task reads for itself."""

import pytest

from tests.oracle import outputs

ROWS = 6000
PAIRED = "by each task's range of"


@pytest.fixture
def shop(twins):
    """Keys straddle row groups and files, some are missing from each side, and one row group holds only NULLs."""
    orders = f"SELECT if(n % 50 = 0, NULL, n // 2) AS o, n AS a FROM range(100, {ROWS}) AS r(n) WHERE n % 14 > 1"
    lines = f"SELECT if(n BETWEEN 900 AND 1500, NULL, n // 3)::INT AS l, n AS b FROM range({ROWS * 2}) AS r(n)"
    twins.table("orders", orders, group_rows=250, files=2)
    twins.table("lines", lines, group_rows=250, files=3)
    twins.set(partitions=3, split_bytes=12_000, broadcast_bytes=1000)
    return twins


@pytest.mark.parametrize(
    "sql",
    [
        "FROM lines JOIN orders ON l = o WHERE b % 5 > 0",
        "FROM lines LEFT JOIN orders ON l = o AND a < b",
        "FROM orders LEFT JOIN lines ON l = o",
        "FROM orders SEMI JOIN lines ON l = o",
        "FROM orders ANTI JOIN lines ON l = o",
        "FROM lines ANTI JOIN orders ON l = o",
        "FROM lines JOIN orders ON l = o JOIN lines AS again ON again.l = o",
        "SELECT a FROM lines JOIN orders ON l = o UNION ALL SELECT b FROM lines SEMI JOIN orders ON l = o",
    ],
)
def test_files_in_the_order_of_the_key_are_joined_where_they_lie(shop, sql):
    report = shop.check(sql)
    assert outputs(report) == ["result"]
    assert len(report["stages"][0]["tasks"]) > 2
    assert PAIRED in shop.explain(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM lines FULL JOIN orders ON l = o",
        "SELECT count(*) FROM lines JOIN orders ON l IS NOT DISTINCT FROM o",
        "SELECT b, l IN (SELECT o FROM orders) FROM lines",
        "FROM lines JOIN orders ON l = o + 1000",
        "FROM lines JOIN scattered ON l = o",
    ],
)
def test_a_join_is_not_paired_if_matches_may_lie_anywhere(shop, sql):
    shop.table("scattered", "FROM orders ORDER BY hash(a)", group_rows=250)
    shop.check(sql)
    assert PAIRED not in shop.explain(sql)


def test_a_paired_join_is_shuffled_for_what_follows(shop):
    shop.check("SELECT o % 7, count(*), sum(b) FROM lines JOIN orders ON l = o GROUP BY ALL")
    shop.check("SELECT b, a, rank() OVER (ORDER BY l) FROM lines JOIN orders ON l = o")


@pytest.mark.parametrize("operator", ["EXCEPT", "INTERSECT"])
def test_a_set_operation_with_a_small_side_shuffles_only_its_result(shop, operator):
    shop.set(broadcast_bytes=1 << 20)
    sql = f"SELECT l % 900, b % 2 = 0 FROM lines {operator} SELECT o % 700, a % 3 = 0 FROM orders"
    assert outputs(shop.check(sql)) == ["hash", "result"]


def test_a_narrow_filtered_table_is_broadcast_instead_of_a_wide_join(twins):
    wide = ", ".join(f"n + {at} AS v{at}" for at in range(12))
    twins.table("facts", f"SELECT n * 7919 % 20011 AS k, {wide} FROM range({ROWS}) AS r(n)")
    twins.table("kinds", "SELECT n AS k, n % 100 AS kind FROM range(20000) AS r(n)", group_rows=5000)
    twins.set(partitions=2, split_bytes=1, broadcast_bytes=100_000)
    report = twins.check("SELECT facts.* FROM kinds JOIN facts USING (k) WHERE kind = 7 AND v0 % 2 = 0 AND v1 > 9")
    assert outputs(report) == ["broadcast", "result"]
    assert report["stages"][0]["rows"] == 200
