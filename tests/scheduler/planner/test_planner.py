"""What the planner says of a query, and the facts about DuckDB that it rests on."""

import datetime

import duckdb
import pytest

import cutline
from tests.oracle import assert_same, serial_reasons


@pytest.fixture
def small(twins):
    twins.table("t", "SELECT n, n % 3 AS g FROM range(30) AS r(n)", group_rows=10)
    twins.set(partitions=3, split_bytes=1)
    return twins


def test_explain_shows_stages_and_exchanges_by_the_user_s_names(small):
    plan = small.explain("SELECT g, sum(n) FROM t WHERE n > 4 GROUP BY g ORDER BY g DESC")
    assert [line for line in plan.splitlines() if line.startswith("Stage")] == [
        "Stage 0 (3 splits) -> hash exchange on g",
        "Stage 1 -> range exchange on g DESC",
        "Stage 2 -> result",
    ]
    assert "Filter n > 4" in plan


def test_explain_says_why_a_stage_is_serial(small):
    assert "serial: a positional join" in small.explain("FROM t AS a POSITIONAL JOIN t AS b")


def test_a_query_that_runs_whole_has_the_connection_s_definitions_and_parameters(small):
    small.both("CREATE TEMP MACRO twice(x) AS 2 * x")
    sql = "SELECT twice(n) AS a, ? AS b, '?' AS c, ? AS d FROM t ORDER BY n LIMIT (SELECT max(g) FROM t) -- what?"
    parameters = ["it's", datetime.date(2026, 1, 2)]
    result = small.db.sql(sql, parameters)
    assert_same(result.arrow(), small.duck.sql(sql, params=parameters).to_arrow_table(), ordered=True)
    assert "whole query" in serial_reasons(result.report())[0]


def test_a_binding_error_points_into_the_user_s_own_text(small):
    with pytest.raises(cutline.QueryError, match=r"(?s)nope.*LINE 1: SELECT nope FROM t"):
        small.db.sql("SELECT nope FROM t")


def test_executors_use_the_connection_s_time_zone(small):
    small.both("SET TimeZone = 'Pacific/Auckland'")
    small.check("SELECT to_timestamp(n * 3600) AS z, CAST(z AS DATE), hour(z) FROM t ORDER BY z", ordered=True)


def test_duckdb_does_not_merge_the_state_of_last_in_order():
    """Why `last` is merged in plain SQL. If this fails, DuckDB has mended it."""
    states = "SELECT last(n) EXPORT_STATE AS s FROM range(4) AS r(n) GROUP BY n // 2 ORDER BY n // 2"
    with duckdb.connect(config={"threads": 1}) as duck:
        assert duck.sql(f"SELECT finalize(combine_aggr(s)) FROM ({states})").fetchall() == [(1,)]


def test_duckdb_s_default_arrow_export_loses_a_time_s_offset():
    """Why some types cross an exchange as text."""
    with duckdb.connect() as duck:
        table = duck.sql("SELECT '10:00:00+02'::TIMETZ AS a, '10:00:00+05'::TIMETZ AS b").to_arrow_table()
    assert table["a"] == table["b"]
