"""DDL in an Iceberg catalog, and on tables that are kept on S3."""

import time
from pathlib import Path

import pytest

import cutline
from cutline.local_cluster.cluster import LocalCluster
from tests.iceberg import configured
from tests.reading_back import rows
from tests.waiting import eventually


@pytest.fixture
def lake(tmp_path):
    (data := tmp_path / "data").mkdir()
    with (
        configured("lake", tmp_path, f"file://{data}") as theirs,
        LocalCluster(1, memory="1GB", data=[data], scheduler_options={"catalog": ["lake"]}) as cluster,
        cluster.connect() as db,
    ):
        yield theirs, cluster, db


def test_an_iceberg_catalog(lake):
    theirs, cluster, db = lake
    db.sql("""
        CREATE SCHEMA lake.ns; CREATE SCHEMA ns; CREATE TABLE ns.t AS SELECT 'own' AS b;
        CREATE TABLE lake.ns.t (a INT NOT NULL, b TEXT, c DATE) PARTITIONED BY (bucket(4, a), year(c));
        INSERT INTO lake.ns.t VALUES (1, 'x', '2031-01-01'); CREATE VIEW v AS SELECT a FROM Lake.NS.t
    """)
    files = theirs.load_table("ns.t").inspect.files()["file_path"]
    db.sql("ALTER TABLE lake.ns.t RENAME b TO text; ALTER TABLE lake.ns.t ALTER a TYPE BIGINT")
    assert theirs.load_table("ns.t").inspect.files()["file_path"] == files
    cluster.scheduler.start()

    assert rows(db.sql("FROM v, ns.t LIMIT (SELECT count(*) FROM lake.ns.t)")) == [(1, "own")]
    places = "SELECT table_catalog, table_schema, column_name, is_nullable FROM information_schema.columns"
    assert rows(db.sql(f"{places} WHERE table_name = 't' AND ordinal_position = 1 ORDER BY ALL")) == [
        ("lake", "ns", "a", "NO"),
        ("memory", "ns", "b", "YES"),
    ]
    assert ("lake", "ns", "t") in [row[:3] for row in rows(db.sql("SHOW ALL TABLES"))]
    db.sql("USE lake.ns; ALTER TABLE t RENAME TO u; CREATE TABLE t AS SELECT text FROM u")
    assert rows(db.sql("FROM t LIMIT (SELECT count(*) FROM u)")) == [("x",)]
    assert theirs.load_table("ns.t").scan().to_arrow().to_pylist() == [{"text": "x"}]
    for sql, message in {
        "DROP SCHEMA lake.ns": "depends on schema",
        "CREATE VIEW w AS SELECT 1": "holds only tables",
        "CREATE TABLE lake.t (a INT)": "Name a namespace",
        "CREATE TABLE lake.absent.t (a INT)": "does not exist",
        "INSERT INTO lake.absent.t VALUES (1)": "does not exist",
        "FROM lake.ns.absent": "does not exist",
        "CREATE SCHEMA lake": "name of the catalog",
    }.items():
        with pytest.raises(cutline.QueryError, match=message):
            db.sql(sql)
    db.sql("DROP TABLE u; DROP TABLE IF EXISTS lake.absent.t; DROP SCHEMA lake.ns CASCADE")
    assert theirs.list_namespaces() == []


def test_tables_on_s3_migrate_and_are_renamed(s3):
    released = Path(__file__).with_name("released") / "data/cutline_tables/keyed"
    s3.put({f"ddl/cutline_tables/keyed/{file.name}": file.read_bytes() for file in released.iterdir()})
    with LocalCluster(1, memory="1GB", data=[s3.url("ddl")]) as cluster, cluster.connect() as db:
        before = rows(db.sql("SELECT id::TEXT, name FROM keyed"))
        db.sql("ALTER TABLE keyed RENAME TO moved; CREATE SCHEMA s; CREATE TABLE s.t AS FROM moved")
        eventually(lambda: not s3.keys("ddl/cutline_tables/keyed/"), seconds=15)
        cluster.scheduler.start()
        assert (
            rows(db.sql("SELECT id::TEXT, name FROM moved")) == rows(db.sql("SELECT id::TEXT, name FROM s.t")) == before
        )
        assert rows(db.sql("SHOW TABLES")) == [("moved",)]
        time.sleep(1)  # The copies then have another time than the files that were just read.
        db.sql("ALTER TABLE moved RENAME TO away; ALTER TABLE away RENAME TO moved")
        assert rows(db.sql("SELECT id::TEXT, name FROM moved")) == before
        db.sql("DROP TABLE moved; DROP SCHEMA s CASCADE")
        eventually(lambda: not s3.keys("ddl/"), seconds=15)


def test_iceberg_tables_that_share_a_folder_are_kept_apart(lake):
    theirs, _, db = lake
    db.sql("""
        CREATE SCHEMA lake.ns; USE lake.ns;
        CREATE TABLE t AS SELECT 1 AS a; ALTER TABLE t RENAME TO u; CREATE TABLE t AS SELECT 2 AS a
    """)
    assert theirs.load_table("ns.t").location() == theirs.load_table("ns.u").location()
    assert rows(db.sql("UPDATE t SET a = t.a + u.a FROM u; FROM t, u AS u(b)")) == [(3, 1)]
    sums = "SELECT (SELECT sum(a) FROM T), (SELECT sum(a) FROM u)"
    assert rows(db.sql(f"BEGIN; INSERT INTO t VALUES (4); {sums}")) == [(7, 1)]
    with pytest.raises(cutline.QueryError, match="one shared table"):
        db.sql("INSERT INTO u VALUES (5)")
    db.sql("ROLLBACK; DROP TABLE t; ALTER TABLE u RENAME TO t; ALTER TABLE t RENAME a TO A")
    assert rows(db.sql("FROM t")) == [(1,)]
