"""Window calls of every kind of argument, and those that DuckDB computes for a range task."""

import pytest

ORDER = "ORDER BY k"
RUNNING = f"{ORDER} ROWS UNBOUNDED PRECEDING"
HOLED = f"{ORDER} ROWS BETWEEN 2 PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW"
NEARBY = f"{ORDER} ROWS BETWEEN 4 PRECEDING AND 2 FOLLOWING"
VALUES = [
    "v::HUGEINT * 10000000000000000000000000000000000000 // 3",
    "v::UHUGEINT",
    "v::UBIGINT + 18446744073709551600",
    "v::TINYINT",
    "v::FLOAT",
    "v > 3",
    "v::VARCHAR::BLOB",
    "to_months(v::INTEGER)",
    "(['low', 'high'])[v % 2 + 1]::ENUM('low', 'high')",
    "md5(v::VARCHAR)::UUID",
    "TIME '10:00' + to_minutes(v)",
    "[v, NULL]",
    "CASE WHEN v > 2 THEN union_value(a := v)::UNION(a BIGINT, b VARCHAR) WHEN v = 1 THEN union_value(b := 'x') END",
    "{'a': v, 'b': [v::VARCHAR]}",
]
MERGEABLE = [
    *("list(v)", "list(v) FILTER (v > 2)", "string_agg(v::VARCHAR, ';')", "any_value(v)", "product(v + 1)"),
    *("count_if(v > 2)", "bit_or(v)", "bool_and(v < 6)", "corr(v, k)", "regr_count(v, k)", "arg_min(v, -k)"),
    *("approx_count_distinct(v)", "fsum(v / 3)", "skewness(v)", "sum(v::UBIGINT)", "sum(2)", "count(NULL)"),
]


@pytest.fixture
def small(twins):
    rows = "SELECT n * 7 % 30 AS k, CASE WHEN n % 4 > 0 THEN n % 6 END AS v FROM range(30) AS r(n)"
    twins.table("t", rows, group_rows=12)
    twins.set(partitions=4, split_bytes=1)
    return twins


def check(twins, windows):
    twins.check(f"SELECT k, {', '.join(f'({window})::VARCHAR' for window in windows)} FROM t")


def test_any_type_is_picked_compared_and_counted(small):
    calls = ["last_value({} IGNORE NULLS)", "lag({0}, 2, {0})", "min({})", "count({})"]
    check(small, [f"{call.format(value)} OVER ({RUNNING})" for value in VALUES for call in calls])
    check(small, [f"lag(('10:00:00+0' || v)::TIMETZ) OVER ({ORDER})"])
    small.check(f"SELECT k, first_value(MAP {{k: v}}) OVER ({NEARBY}), lead(NULL) OVER ({ORDER}) FROM t")


@pytest.mark.parametrize("frame", [RUNNING, HOLED, f"{ORDER} RANGE BETWEEN UNBOUNDED PRECEDING AND 9 PRECEDING"])
def test_mergeable_aggregates_are_carried(small, frame):
    small.check(f"SELECT k, {', '.join(f'{call} OVER ({frame})' for call in MERGEABLE)} FROM t")


def test_anything_runs_over_a_bounded_frame(small):
    calls = [
        *("mad(v)", "entropy(v)", "histogram(v)", "sum(DISTINCT v)", "list(DISTINCT v ORDER BY v)", "max(v, 2)"),
        *("first_value(v ORDER BY -k)", "rank(ORDER BY v)", "lead(k ORDER BY v, k)", "nth_value(k, v + 1)"),
        "count(DISTINCT (CASE WHEN v > 2 THEN 'A' ELSE 'a' END) COLLATE nocase)",
    ]
    small.check(f"SELECT k, {', '.join(f'{call} OVER ({NEARBY})' for call in calls)} FROM t")


def test_whole_table_aggregates_may_want_different_orders(small):
    small.check("SELECT k, var_pop(v) OVER (), list(v ORDER BY k) OVER (), list(v ORDER BY -k) OVER () FROM t")


def test_keys_may_repeat_or_be_constant(small):
    windows = [
        "sum(k) OVER (PARTITION BY v, v ORDER BY v, k, k DESC)",
        "count(*) OVER (PARTITION BY v ORDER BY v RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING)",
        "rank() OVER (PARTITION BY 1 ORDER BY 2)",
        "sum(k) OVER (PARTITION BY v RANGE CURRENT ROW EXCLUDE CURRENT ROW)",
        "bit_xor(k) OVER (PARTITION BY v RANGE CURRENT ROW EXCLUDE CURRENT ROW)",
        f"sum(k) OVER ({ORDER} ROWS BETWEEN 9223372036854775807 PRECEDING AND 9223372036854775807 FOLLOWING)",
        f"lag(k, 9223372036854775807, -1) OVER ({ORDER})",
    ]
    check(small, windows)
