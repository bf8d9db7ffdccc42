"""GROUP BY over files in about the order of a key gives DuckDB's answer in one stage, or else is shuffled."""

import pyarrow as pa
import pytest

from tests import delta_logs

ROWS = """
    SELECT range // 7 + (hash(range) % 50)::INTEGER - 900 AS k, range % 5 AS g, range AS v,
        TIMESTAMP '1969-06-01' + to_microseconds(k * 3_456_789_012) AS ts, ts::DATE AS day
    FROM range(80_000)
"""


@pytest.fixture
def table(twins):
    def make(rows=ROWS, files=2):
        twins.table("t", rows, files=files, group_rows=1000)
        twins.set(split_bytes=250_000, partitions=0)
        return twins

    return make


def shuffles(report):
    return any(stage["output"] == "hash" for stage in report["stages"])


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k, g, count(*), list(v ORDER BY -v) FROM t GROUP BY ALL",
        "SELECT ts, sum(v) FROM t WHERE k BETWEEN 1000 AND 9000 AND g > 0 GROUP BY ALL HAVING count(*) > 3",
        "SELECT ts::DATE, count(DISTINCT g), median(v), quantile_cont(v::DOUBLE, 0.9) FROM t GROUP BY ALL",
        "SELECT date_trunc('week', day), arg_min(v, v % 1000 * 100_000 + v) FROM t GROUP BY ALL",
        "SELECT time_bucket(INTERVAL 5 HOUR, ts), count(*) FROM t GROUP BY ALL",
        "SELECT day, name, count(*) FROM t LEFT JOIN (VALUES (1, 'a'), (2, 'b')) n(g, name) USING (g) GROUP BY ALL",
    ],
)
def test_each_task_has_whole_groups(table, sql):
    report = table().check(sql)
    assert not shuffles(report)
    assert report["stages"][0]["task_count"] >= 3


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ("nullif(k, 5000) AS k", "k"),
        ("(hash(v) % 10_000)::BIGINT AS k", "k"),
        ("if(v = 79_000, 'infinity', ts) AS ts", "ts::DATE"),
        ("ts AS ts", "date_trunc('year', ts)"),
        ("ts AS ts", "hour(ts)"),
        ("ts AS ts", "ROLLUP (k, g)"),
    ],
)
def test_other_groups_are_shuffled(table, change, key):
    assert shuffles(table(f"SELECT * REPLACE ({change}) FROM ({ROWS})").check(f"SELECT sum(v) FROM t GROUP BY {key}"))


@pytest.mark.parametrize(
    "sql",
    [
        "FROM t JOIN (SELECT k, count(*) AS n FROM t GROUP BY k) USING (k)",
        "FROM (SELECT k, count(*) AS n FROM t GROUP BY k) LEFT JOIN t USING (k)",
        "SELECT a.k, count(*), sum(b.v) FROM t a JOIN t b USING (k) GROUP BY ALL",
        "SELECT a.day, count(*) FROM t a JOIN t b USING (ts) GROUP BY ALL",
        "SELECT b.k, count(*) FROM t a LEFT JOIN (FROM t WHERE k % 3 = 0) b USING (k) GROUP BY ALL",
    ],
)
def test_whole_groups_go_with_paired_joins(table, sql):
    twins = table()
    twins.set(broadcast_bytes=1000)
    twins.check(sql)
    assert "by each task's range of" in twins.explain(sql)


@pytest.mark.parametrize("files", [1, 7])
def test_a_group_keeps_the_order_of_its_rows(table, files):
    report = table(files=files).check("SELECT k, list(v), first(v), last(v) FROM t GROUP BY k")
    assert shuffles(report) == (files > 1)


def test_an_empty_file_gives_no_cut(twins, tmp_path):
    folder = tmp_path / "lake"
    files = [
        delta_logs.data(folder, f"{k}.parquet", pa.table({"k": pa.array([k] * rows, pa.int32())}), statistics=bounds)
        for k, rows in enumerate([50, 50, 50, 0])
        for bounds in [{"minValues": {"k": k}, "maxValues": {"k": k}}]
    ]
    delta_logs.log(folder, delta_logs.protocol(), delta_logs.metadata(delta_logs.field("k", "integer")), *files)
    twins.db.sql(f"CREATE TEMP VIEW t AS FROM '{folder}'")
    twins.duck.execute("CREATE VIEW t AS SELECT (range // 50)::INTEGER AS k FROM range(150)")
    twins.set(split_bytes=1, partitions=0)
    assert not shuffles(twins.check("SELECT k, count(*) FROM t GROUP BY k"))
