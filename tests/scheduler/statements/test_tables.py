"""Tables, against DuckDB's."""

import shutil

import duckdb
import pytest

import cutline
from cutline.local_cluster.cluster import LocalCluster
from tests.oracle import Twins
from tests.reading_back import below, column, count, everything, q, rows, writers
from tests.waiting import eventually


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def own(data):
    """A cluster that may touch only `data`."""
    with LocalCluster(executors=1, slots=2, data=[data]) as cluster:
        yield cluster


@pytest.fixture
def pair(own, data, request):
    folder = data / request.node.originalname
    folder.mkdir(exist_ok=True)
    with own.connect() as db, Twins(db, folder) as twins:
        yield twins
        db.sql("DROP TABLE IF EXISTS memory.t")


def same(pair, sql="FROM t"):
    pair.check(sql, ordered=True, distributed=False)


def test_a_table_is_a_folder_of_parquet_files(pair, data):
    pair.table("source", "SELECT i * 7 % 3001 AS k FROM range(3001) r(i)")
    pair.set(partitions=3, split_bytes=1)
    created = pair.db.sql("CREATE TABLE T AS FROM source ORDER BY k")
    inserted = pair.db.sql("INSERT INTO t SELECT k + 3001 FROM t ORDER BY 1")
    assert [(count(each), writers(each)) for each in (created, inserted)] == [(3001, 3)] * 2
    assert column(data / "cutline_tables/t", "k") == list(range(6002))
    assert ("T",) in rows(pair.db.sql("SHOW TABLES"))
    pair.db.sql("DROP TABLE t")
    assert everything(data / "cutline_tables") == []
    with pytest.raises(cutline.QueryError, match="does not exist"):
        pair.db.sql("FROM t")


@pytest.mark.parametrize("temp", ["", "TEMP"])
def test_statements_do_what_duckdbs_do(pair, temp):
    for sql in [
        f"CREATE {temp} TABLE t (a INTEGER, b VARCHAR COLLATE nocase, c DECIMAL(9, 2))",
        "INSERT INTO t VALUES (1, 'x', 1.005), ('2', 3, DEFAULT),",
        "INSERT INTO main.t (c, A) SELECT 2.5, 3.6",
        "INSERT INTO t BY NAME SELECT 'X' AS B, 5 AS a",
        "INSERT INTO t (SELECT l.* FROM t l JOIN t r ON l.a = r.a + 1 ORDER BY l.a)",
        "INSERT INTO t WITH none AS (FROM t WHERE a > 99) FROM none",
        f"CREATE {temp} TABLE IF NOT EXISTS t AS SELECT 1",
        f"CREATE OR REPLACE {temp} TABLE t AS FROM t WHERE b = 'x'",
        f"CREATE OR REPLACE {temp} TABLE t (renamed) AS SELECT sum(a), 1 AS d FROM t WHERE b = 'X'",
        f"CREATE OR REPLACE {temp} TABLE t AS SELECT *, 2 AS D FROM t",
        f"CREATE OR REPLACE {temp} TABLE t AS PIVOT t ON d USING max(d_1)",
        f"CREATE OR REPLACE {temp} TABLE t AS FROM t LIMIT 0",
    ]:
        pair.both(sql)
        same(pair)
    pair.both("DROP TABLE t; DROP TABLE IF EXISTS t")


def test_every_type_comes_back_as_it_went_in(pair):
    pair.both("""
        CREATE TABLE t AS
        SELECT * EXCLUDE (hugeint, uhugeint, empty_struct, large_enum), bigint::HUGEINT * 1000 AS huge,
               [{'i': -INTERVAL 1 MICROSECOND}] AS nested, '[1]'::JSON AS json, NULL AS nothing
        FROM test_all_types()
    """)
    same(pair, "SELECT typeof(COLUMNS(*)) FROM t")
    same(pair, "SELECT CAST(COLUMNS(*) AS VARCHAR) FROM t")


def test_parameters(pair):
    pair.db.sql("CREATE TABLE t AS SELECT ? AS a, ? AS b", [1, "x"])
    pair.db.sql("INSERT INTO t VALUES (?, ?), (?, '?')", [2, "it's", 3])
    pair.db.sql("INSERT INTO t BY NAME SELECT $b AS b", {"b": "named"})
    assert rows(pair.db.sql("FROM t")) == [(1, "x"), (2, "it's"), (3, "?"), (None, "named")]


@pytest.mark.parametrize("name", ["../up", "_x", ".", "a=b [*] é'"])
def test_any_name_stays_inside_the_tables_folder(pair, data, name):
    pair.db.sql(f'CREATE TABLE "{name}" AS SELECT 1 AS a')
    assert rows(pair.db.sql(f'FROM "{name}"')) == [(1,)]
    [file] = below(data / "cutline_tables", "*.parquet")
    assert file.parent.parent == data / "cutline_tables"
    pair.db.sql(f'DROP TABLE "{name}"')


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("CREATE TABLE t AS SELECT 2", "already exists"),
        ("CREATE OR REPLACE TABLE t AS SELECT error('no')::INT", "no"),
        ("CREATE OR REPLACE TABLE t (a, b) AS SELECT 2", "more column names"),
        ("CREATE TABLE u (a INT REFERENCES t (a))", "FOREIGN KEY is not supported"),
        ("CREATE TABLE u (a INT, b AS (a + 1))", "Generated columns are not supported"),
        ("CREATE TABLE u (a INT DEFAULT nextval('s'))", "Sequences are not supported"),
        ("CREATE TABLE u (a INT) PARTITIONED BY (b)", 'needs the column "b"'),
        ("CREATE TABLE u (a INT, b INT) PARTITIONED BY (a + 1)", "syntax error"),
        ("CREATE TABLE u (a INT, b INT) SORTED BY (abs(a))", "cannot partition or sort"),
        ("CREATE TABLE u (a INT) WITH (format = 'csv')", "option format is not supported"),
        ("ALTER TABLE t ADD cutline_file INT", "cannot be named"),
        ("CREATE UNIQUE INDEX i ON t (a)", "ADD UNIQUE"),
        ("DROP TABLE t; CREATE SEQUENCE s", "CREATE SEQUENCE is not supported"),
        ("DROP TABLE t; SELEC 1", "syntax error"),
        ("DROP TABLE t; LOAD spatial", "LOAD spatial is not supported"),
        ("DROP TABLE t; SET enable_external_access = true", "cannot change the engine"),
        ("DROP TABLE t; CREATE TABLE u (a INT REFERENCES u (a))", "FOREIGN KEY is not supported"),
        ("CREATE OR REPLACE VIEW t AS SELECT 2", "is of type Table"),
        ("DROP VIEW t", "is of type Table"),
        ("CREATE TEMP VIEW v AS SELECT 2; INSERT INTO v SELECT 3", "is a view"),
        ("CREATE TEMP VIEW v AS SELECT 2; DROP TABLE v", "is of type View"),
        ("DROP TABLE missing", "does not exist"),
        ("INSERT INTO missing SELECT 1", "does not exist"),
        ("INSERT INTO t SELECT 1, 2", "1 column"),
        ("INSERT INTO t VALUES (1), (1, 2)", "same length"),
        ("INSERT INTO t VALUES (2), ('two')", "Conversion Error"),
        ("INSERT INTO t BY NAME SELECT 1 AS b", 'column with name "b"'),
        ("INSERT INTO t (a, a) SELECT 1, 2", "Duplicate column"),
        ("INSERT INTO t SELECT 2 RETURNING a", "RETURNING is not supported"),
        ("INSERT INTO t VALUES (2) ON CONFLICT DO NOTHING", "no UNIQUE/PRIMARY KEY"),
        ("INSERT OR REPLACE INTO t VALUES (2)", "no UNIQUE/PRIMARY KEY"),
        ("COPY t TO 'cutline_tables/t' (OVERWRITE)", "holds the tables"),
        ("COPY t TO '.' (OVERWRITE)", "tables are inside it"),
    ],
)
def test_refusals_leave_the_table_alone(pair, data, sql, message):
    pair.db.sql("CREATE TABLE t AS SELECT 1 AS a")
    with pytest.raises(cutline.QueryError, match=message):
        pair.db.sql(sql)
    assert column(data / "cutline_tables/t", "a") == [1]
    assert not below(data, "*.cutline-write")


def test_other_files_in_a_tables_place_are_not_overwritten(pair, data):
    (folder := data / "cutline_tables/theirs").mkdir(parents=True)
    (folder / "a.csv").write_text("a\n1\n")
    with pytest.raises(cutline.QueryError, match="Cannot read the table"):
        pair.db.sql("CREATE TABLE theirs AS SELECT 2 AS a")
    assert everything(folder) == ["a.csv"]
    shutil.rmtree(folder)


def test_writes_stay_under_data(pair, data, tmp_path):
    (pair.folder / "link").symlink_to(tmp_path)
    for outside in tmp_path / "out", f"../{tmp_path.name}/out.csv", pair.folder / "link/out", "s3://bucket/out":
        with pytest.raises(cutline.QueryError, match="outside the cluster's --data"):
            pair.db.sql(f"COPY (SELECT 1) TO {q(outside)}")
    assert everything(tmp_path) == []
    pair.db.sql("COPY (SELECT 1 AS a) TO 'relative'")
    assert column(data / "relative", "a") == [1]


def test_a_temporary_table_hides_a_shared_one_and_goes_with_its_connection(pair, own, data):
    pair.db.sql("CREATE TABLE t AS SELECT 'shared' AS a")
    with own.connect() as other:
        other.sql("CREATE TEMP TABLE t AS SELECT 'mine' AS a; INSERT INTO t FROM memory.t")
        assert rows(other.sql("FROM t")) == [("mine",), ("shared",)]
        assert rows(pair.db.sql("FROM t")) == [("shared",)]
        assert len(below(data / "cutline_tables", "*.parquet")) == 3
    eventually(lambda: len(below(data / "cutline_tables", "*.parquet")) <= 1, seconds=30)


def test_tables_survive_a_restart_and_temporary_ones_do_not(pair, own, data):
    pair.db.sql("""CREATE TABLE t AS SELECT 'b'::ENUM('b', 'a') AS e; CREATE TABLE "_É.x" AS SELECT 1""")
    pair.db.sql("CREATE TEMP TABLE scratch AS SELECT 1")
    newer = data / "cutline_tables/newer"
    newer.mkdir()
    duckdb.connect().sql(
        f"""COPY (SELECT 1) TO {q(newer / "a.parquet")} (KV_METADATA {{'cutline.table': '{{"version": 2}}'}})"""
    )
    own.scheduler.start()

    pair.db.sql("INSERT INTO t VALUES ('a')")
    assert rows(pair.db.sql("FROM t ORDER BY e DESC")) == [("a",), ("b",)]
    assert rows(pair.db.sql('FROM "_É.x"')) == [(1,)]
    with pytest.raises(cutline.QueryError, match="temporary"):
        pair.db.sql("FROM scratch")
    with pytest.raises(cutline.QueryError, match=r"has format 2\. This version reads 1"):
        pair.db.sql("INSERT INTO newer SELECT 1")
    pair.db.sql('DROP TABLE scratch; DROP TABLE "_É.x"')
    assert sorted(path.name for path in (data / "cutline_tables").iterdir()) == ["newer", "t"]
    shutil.rmtree(newer)
