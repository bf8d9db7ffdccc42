"""A window over a large scan takes a hash exchange if a sample shows that its partitions are small."""

import pytest

from tests.oracle import most_rows_in, outputs

ROWS = 1_000_000
VISITS = f"""
SELECT i::INT AS id, nullif(hash(i, 1) % 3000, 7)::INT AS n, 'u' || n AS u, (hash(i, 2) % 3)::INT AS few,
    CASE WHEN i < 100_000 OR i % 5 = 0 THEN n ELSE 0 END AS hot_later, nullif(hash(i, 3) % 40, 5)::INT AS x
FROM range({ROWS}) r(i)"""


@pytest.fixture
def visits(twins):
    twins.table("visits", VISITS, group_rows=125_000)
    twins.set(partitions=4)
    return twins


def checked(visits, *calls):
    columns = ", ".join(f"{call} AS w{number}" for number, call in enumerate(calls))
    return visits.check(f"SELECT sum(hash(id, COLUMNS('w.*'))) FROM (SELECT id, {columns} FROM visits)")


def exchanges(report):
    return [output for output in outputs(report) if output in ("hash", "range")]


def test_small_partitions_share_a_hash_exchange_unless_their_order_is_wanted(visits):
    calls = [f"{call} OVER (PARTITION BY u ORDER BY {key})" for call, key in [("sum(x)", "x"), ("lag(x)", "id DESC")]]
    assert exchanges(checked(visits, *calls, "max(x) OVER (PARTITION BY u)")) == ["hash"]

    # Tied rows keep the order of the input.
    ties = "SELECT id, row_number() OVER (PARTITION BY n ORDER BY x{}) AS w FROM visits"
    total = "SELECT sum(hash(id, w))::VARCHAR FROM ({})"
    result = visits.db.sql(total.format(ties.format("")))
    assert result.fetchall() == visits.duck.sql(total.format(ties.format(", id"))).fetchall()
    assert exchanges(result.report()) == ["hash"]

    ordered = visits.db.sql("SELECT n, x, sum(x) OVER (PARTITION BY n ORDER BY x) FROM visits ORDER BY n, x")
    assert len(ordered.arrow()) == ROWS
    assert exchanges(ordered.report()) == ["range"]


def test_large_partitions_still_take_ranges(visits):
    for key, expected in [("few", ["range"]), ("hot_later", ["hash", "range"])]:
        report = checked(visits, f"sum(x) OVER (PARTITION BY {key} ORDER BY id)")
        assert exchanges(report) == expected
        assert most_rows_in({"stages": report["stages"][-2:]}) < ROWS / 3
