"""A plan is used again only while it is right."""

import os
from contextlib import closing

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

import cutline
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog import registration
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.plans import Capacity
from cutline_scheduler.state_store import StateStore
from cutline_scheduler.statements import dispatch, plan_cache
from cutline_scheduler.statements.statement import JobAccess, Statement

CAPACITY = Capacity(2, 1 << 30)


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


class Planner:
    def __init__(self, catalog):
        self.session = SessionState(catalog)

    def run(self, sql, parameters=None, notices=None):
        cluster = JobAccess(lambda: CAPACITY, pytest.fail, pytest.fail)
        return dispatch.run(Statement(sql, parameters, self.session, cluster, [] if notices is None else notices))

    def graph(self, sql, parameters=None):
        return self.run(sql, parameters).plan.graph


@pytest.fixture
def planner(tmp_path):
    write(tmp_path / "t/p=1/a.parquet", n=[1, 2])
    (tmp_path / "t.csv").write_text("n\n1\n")
    with closing(StateStore(None)) as state, closing(Catalog(Storage(unrestricted=True), state)) as catalog:
        made = Planner(catalog)
        made.run(f"CREATE VIEW t AS FROM '{tmp_path}/t/p=1/a.parquet'")
        yield made


@pytest.mark.parametrize(
    "source", ["t", "'{}/t'", "'{}/t/*/*.parquet'", "read_parquet(['{}/t/p=1/a.parquet'])", "'{}/t.csv'"]
)
def test_a_plan_is_kept_until_its_file_changes(planner, tmp_path, source):
    sql = f"SELECT n AS age, year(DATE '2020-01-01' + n::INTEGER) FROM {source.format(tmp_path)}"
    first = planner.graph(sql)
    assert planner.graph(sql) is first
    write(tmp_path / "t/p=1/a.parquet", n=[3, 4, 5])
    (tmp_path / "t.csv").write_text("n\n22\n")
    assert planner.graph(sql) is not first


def test_a_plan_is_kept_until_its_table_has_a_new_version(planner, tmp_path):
    write_deltalake(tmp_path / "d", pa.table({"n": [1]}))
    first = planner.graph(sql := f"FROM '{tmp_path}/d'")
    assert planner.graph(sql) is first
    write_deltalake(tmp_path / "d", pa.table({"n": [2]}), mode="append")
    assert planner.graph(sql) is not first


@pytest.mark.parametrize(
    "change",
    ["SET partitions = 3", "SET TimeZone = 'Asia/Tokyo'", "SET default_order = 'DESC'", "CREATE TEMP MACRO m() AS 1"],
)
def test_a_plan_is_for_one_state_of_a_session(planner, change):
    first = planner.graph("FROM t ORDER BY n")
    assert Planner(planner.session.catalog).graph("FROM t ORDER BY n") is first
    planner.run(change)
    assert planner.graph("FROM t ORDER BY n") is not first


def test_a_plan_is_for_one_set_of_parameters(planner):
    graphs = [planner.graph("SELECT ? FROM t", [value]) for value in (1, True, 1.0, "1", 1)]
    assert len(set(map(id, graphs))) == 4


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT now() FROM t",
        "SELECT current_timestamp FROM t",
        "SELECT localtime FROM t",
        'SELECT "NOW" /**/ () FROM t',
        "SELECT ago(INTERVAL 1 DAY) FROM t",
        "SELECT clock() FROM t",
        "FROM t LIMIT (random() * 9)::INTEGER",
        "FROM t USING SAMPLE 1",
        "FROM registered",
        "FROM glob('{}/*')",
        "FROM duckdb_views()",
    ],
)
def test_what_may_differ_each_time_is_not_kept(planner, tmp_path, sql):
    planner.run("CREATE MACRO clock() AS today()")
    registration.register(planner.session, "registered", pa.table({"n": [1]}))
    assert planner.graph(sql.format(tmp_path)) is not planner.graph(sql.format(tmp_path))


def test_stages_are_kept_for_one_capacity(planner):
    def step(capacity):
        return planner.run("SELECT n, count(*) FROM t GROUP BY n").plan.advance({}, capacity)

    first = step(CAPACITY)
    assert step(CAPACITY) is first
    assert step(Capacity(9, 1 << 30)) is not first


def test_a_large_plan_is_not_kept(planner):
    sql = f"SELECT repeat('x', {plan_cache.MOST_BYTES // 100}) FROM t"
    assert planner.graph(sql) is not planner.graph(sql)


@pytest.mark.parametrize("change", ["SET VARIABLE v = '{}'", "CREATE TEMP MACRO m() AS '{}'"])
def test_a_session_s_state_counts_towards_a_plan_s_size(planner, monkeypatch, change):
    monkeypatch.setattr(plan_cache, "MOST_BYTES", 200_000)
    assert planner.graph("FROM t") is planner.graph("FROM t")
    planner.run(change.format("x" * 50_000))
    assert planner.graph("FROM t") is not planner.graph("FROM t")


def test_a_kept_plan_warns_again(planner, tmp_path):
    (tmp_path / "dates.csv").write_text("d\n01/02/2020\n03/04/2020\n")
    planner.run(f"CREATE VIEW dates AS FROM '{tmp_path}/dates.csv'")
    first, second = [], []
    assert planner.run("FROM dates", None, first).plan.graph is planner.run("FROM dates", None, second).plan.graph
    assert first == second != []


def test_answers_follow_the_files(twins, tmp_path):
    one, other = tmp_path / "t/p=1/a.parquet", tmp_path / "t/p=2/a.parquet"
    twins.duck.execute("SET enable_external_file_cache = false")
    queries = [
        f"FROM '{tmp_path}/t/*/*.parquet'",
        f"FROM '{tmp_path}/t/*/*.parquet' WHERE p = 2",  # At first DuckDB drops these two scans.
        f"FROM '{one}' WHERE false",
        f"SELECT count(*), min(n) FROM '{one}'",
    ]

    def rewrite_unseen():
        before = one.stat()
        write(one, n=[3, 4])
        os.utime(one, ns=(before.st_atime_ns, before.st_mtime_ns))

    for change in (
        lambda: write(one, n=[1, 2]),
        lambda: write(other, n=[7]),
        other.unlink,
        lambda: write(one, s=["a"], n=[1.5]),
        lambda: write(one, n=[5, 6]),
        rewrite_unseen,
    ):
        change()
        for sql in queries * 2:
            twins.check(sql, distributed=False)
    one.unlink()
    with pytest.raises(cutline.QueryError, match="No files"):
        twins.db.sql(queries[2])


def test_answers_follow_the_catalog(db, cluster):
    sql = "SELECT kept_macro(n) + coalesce(getvariable('v'), 0) FROM kept_view ORDER BY ALL"
    with duckdb.connect() as duck, cutline.connect(cluster.address, token=cluster.token) as other:
        other.sql("CREATE VIEW kept_view AS SELECT 1 AS n")
        duck.execute("CREATE VIEW kept_view AS SELECT 1 AS n")
        for connection, change in [
            (other, "CREATE MACRO kept_macro(x) AS x + 1"),
            (other, "CREATE OR REPLACE MACRO kept_macro(x) AS x + 2"),
            (other, "CREATE OR REPLACE VIEW kept_view AS SELECT 10 AS n"),
            (db, "SET VARIABLE v = 100"),
            (db, "CREATE TEMP VIEW kept_view AS SELECT 20 AS n"),
            (db, "DROP VIEW kept_view"),
            (other, "DROP VIEW kept_view; CREATE TABLE kept_view AS SELECT 30 AS n"),
            (other, "INSERT INTO kept_view VALUES (40)"),
        ]:
            connection.sql(change)
            duck.execute(change)
            assert db.sql(sql).fetchall() == db.sql(sql).fetchall() == duck.sql(sql).fetchall()
        other.sql("DROP TABLE kept_view; DROP MACRO kept_macro")
        with pytest.raises(cutline.QueryError, match="kept_"):
            db.sql(sql)
