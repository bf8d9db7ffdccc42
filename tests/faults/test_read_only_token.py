"""The read-only token queries and keeps temporary things, and changes nothing that another connection can see."""

import json
import urllib.request
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

import cutline
from cutline.local_cluster.cluster import LocalCluster
from tests.reading_back import below
from tests.scheduler.frontends.flight_sql.clients import ENDLESS, adbc

TOKEN = "for-analysts"
SHARED = """
    CREATE TABLE t AS SELECT range AS k, range * 2 AS v FROM range(100_000);
    CREATE VIEW v AS FROM t; CREATE MACRO m(x) AS x + 1; CREATE TYPE mood AS ENUM ('up'); CREATE SCHEMA s;
    COPY (SELECT 1 AS k, 2 AS v) TO 'rows.csv'; COPY t TO 'lake' (FORMAT delta); ATTACH 'lake' AS lake (TYPE delta)
"""
CHANGES = [
    "INSERT INTO t VALUES (1, 1)",
    "INSERT INTO lake VALUES (1, 1)",
    "WITH n AS (SELECT 1, 1) INSERT INTO memory.main.t FROM n",
    "UPDATE t SET v = 0",
    "DELETE FROM t",
    "TRUNCATE t",
    "MERGE INTO t USING (SELECT 1 AS k) AS o USING (k) WHEN MATCHED THEN DELETE",
    "OPTIMIZE t",
    "COPY t FROM 'rows.csv'",
    "COPY t TO 'out.parquet'",
    "COPY t TO 'lake' (FORMAT delta, OVERWRITE)",
    "EXPLAIN COPY t TO 'out'",
    "EXPLAIN ANALYZE COPY t TO 'out'",
    "EXPLAIN ANALYZE DELETE FROM t",
    "EXPLAIN ANALYZE CREATE TABLE n AS FROM t",
    "CREATE TABLE n (k INT)",
    "CREATE OR REPLACE TABLE t AS SELECT 1 AS k",
    "DROP TABLE t",
    "ALTER TABLE t ADD COLUMN w INT",
    "ALTER TABLE t RENAME TO u",
    "ALTER TABLE t RENAME TO T",
    "COMMENT ON TABLE t IS 'x'",
    "COMMENT ON VIEW v IS 'x'",
    "CREATE OR REPLACE VIEW v AS SELECT 1",
    "ALTER VIEW v RENAME TO w",
    "DROP VIEW v",
    "DROP MACRO m",
    "CREATE TYPE other AS INT",
    "DROP TYPE mood",
    "CREATE SCHEMA other",
    "DROP SCHEMA s CASCADE",
    "CREATE MACRO s.other() AS 1",
    "ATTACH 'lake' AS other (TYPE delta)",
    "DETACH lake",
    "BEGIN; DELETE FROM t; COMMIT",
]


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with LocalCluster(1, memory="500MB", data=[data], scheduler_options={"read_only_token": TOKEN}) as cluster:
        with cluster.connect() as owner:
            owner.sql(SHARED)
        yield cluster


@pytest.fixture
def analyst(nodes):
    with cutline.connect(nodes.address, TOKEN) as db:
        yield db


def rows(db, sql):
    return [tuple(row.values()) for row in db.sql(sql).arrow().to_pylist()]


def shared_state(nodes):
    data = Path(nodes.scheduler.options["data"][0])
    files = {path: path.stat().st_mtime_ns for path in below(data) if path.is_file() and ".temp" not in str(path)}
    with nodes.connect() as db:
        return files, rows(db, "SELECT m(1), 'up'::mood, count(*) FROM v"), rows(db, "SHOW ALL TABLES")


def test_nothing_shared_is_changed(nodes):
    before = shared_state(nodes)
    for sql in CHANGES:
        with cutline.connect(nodes.address, TOKEN) as db, pytest.raises(cutline.CutlineError, match="is read-only"):
            db.sql(sql)
            pytest.fail(sql)
    with cutline.connect(nodes.address, TOKEN) as db:
        with pytest.warns(cutline.CutlineWarning, match="this connection alone"):
            db.sql("CREATE OR REPLACE MACRO m(x) AS x + 100")
        assert rows(db, "SELECT m(1)") == [(101,)]
    assert shared_state(nodes) == before


def test_it_queries_and_keeps_temporary_things(analyst):
    assert analyst.sql("FROM t ORDER BY v DESC").arrow()["k"].to_pylist() == list(range(99_999, -1, -1))
    analyst.register("frame", pa.table({"k": [1, 2, 3]}))
    analyst.sql("""
        SET VARIABLE least = 2; CREATE TEMP TABLE t AS FROM memory.t SEMI JOIN frame USING (k);
        UPDATE t SET v = 7 WHERE k = 3; ALTER TABLE t RENAME TO mine;
        CREATE TEMP VIEW few AS FROM mine WHERE k >= getvariable('least')
    """)
    assert rows(analyst, "FROM few ORDER BY k") == [(2, 4), (3, 7)]
    assert ("mine",) in rows(analyst, "SHOW TABLES")
    analyst.sql("DROP VIEW few; DROP TABLE mine")


def test_it_sees_others_jobs_but_cannot_read_or_stop_them(nodes, analyst):
    with nodes.connect() as owner, cutline.connect(nodes.address, TOKEN) as colleague:
        for other in (owner, colleague):
            result, job = other.sql("FROM t"), other.submit(ENDLESS)
            with pytest.raises(cutline.CutlineError, match="its own connection"):
                analyst.cancel(job.id)
            with pytest.raises(cutline.CutlineError, match="its own connection"):
                analyst.job(result.job_id).result()
            assert {each["id"]: each["state"] for each in analyst.jobs()}[job.id] == "running"
            assert analyst.report(result.job_id)["stages"]
            assert len(result.arrow()) == 100_000
            assert other.cancel(job.id)


def test_flight_sql_and_the_page_take_it(nodes, analyst):
    with adbc(nodes, username="any", password=TOKEN) as connection, connection.cursor() as cursor:
        assert cursor.execute("SELECT count(*) FROM t").fetchall() == [(100_000,)]
        with pytest.raises(dbapi.Error, match="is read-only"):
            cursor.execute("DROP TABLE t")
    request = urllib.request.Request(f"{analyst.web_url.rstrip('/')}/api/cluster")
    request.add_header("Authorization", f"Bearer {TOKEN}")
    with urllib.request.urlopen(request) as answer:
        assert len(json.load(answer)["executors"]) == 1


def test_it_sends_rows_only_to_temporary_tables(nodes, analyst):
    before, frame = shared_state(nodes), pa.table({"k": range(400_000), "v": range(400_000)})
    with pytest.raises(cutline.CutlineError, match="is read-only"):
        analyst.executemany("INSERT INTO t VALUES (?, ?)", [(1, 1), (2, 2)])
    analyst.executemany("CREATE TEMP TABLE mine (k INT); INSERT INTO mine VALUES (?)", [(1,), (2,)])
    assert rows(analyst, "FROM mine") == [(1,), (2,)]
    with adbc(nodes, username="any", password=TOKEN) as connection, connection.cursor() as cursor:
        for name, mode in ("t", "append"), ("t", "replace"), ("n", "create"), ("n", "create_append"):
            with pytest.raises(dbapi.Error, match="is read-only"):
                cursor.adbc_ingest(name, frame, mode)
        assert cursor.adbc_ingest("t", frame, temporary=True) == len(frame)
    assert shared_state(nodes) == before


def test_an_executor_cannot_join_with_it(nodes, analyst):
    with pytest.raises(cutline.CutlineError, match="read-only"):
        nodes.add_executor(token=TOKEN)
    assert len(analyst.executors()) == 1


def test_after_a_restart_it_is_still_read_only_and_owns_its_job(nodes, analyst):
    job = analyst.submit(ENDLESS)
    nodes.scheduler.kill()
    nodes.scheduler.start()
    with pytest.raises(cutline.CutlineError, match="is read-only"):
        analyst.sql("DELETE FROM t")
    assert job.cancel()


@pytest.mark.parametrize("token", [None, TOKEN])
def test_it_needs_another_token_beside_it(token):
    with pytest.raises(cutline.CutlineError, match="needs a --token that differs"):
        LocalCluster(0, scheduler_options={"token": token, "read_only_token": TOKEN})
