"""Schemas, ALTER, types, macros and comments, and what the catalog then says: all against DuckDB."""

import re
import shutil

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cutline
from cutline.local_cluster.cluster import LocalCluster
from tests.oracle import Twins, assert_same
from tests.reading_back import column, everything, rows
from tests.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

CATALOG = [
    "FROM information_schema.tables",
    "FROM information_schema.columns",
    "FROM information_schema.table_constraints",
    "FROM information_schema.key_column_usage",
    "FROM information_schema.schemata",
    "SELECT COLUMNS(lambda c: c NOT LIKE '%oid' AND c != 'sql') FROM duckdb_tables()",
    "SELECT schema_name, view_name, comment, temporary FROM duckdb_views() WHERE NOT internal",
    "SELECT table_name, constraint_text, constraint_column_names FROM duckdb_constraints()",
    "SELECT type_name, labels, comment FROM duckdb_types() WHERE NOT internal",
    "SELECT function_name, comment FROM duckdb_functions() WHERE NOT internal AND comment IS NOT NULL",
    "SELECT relname, relkind FROM pg_class JOIN pg_namespace n ON relnamespace = n.oid WHERE nspname = 's'",
    "SHOW ALL TABLES",
    "SHOW TABLES",
    "SHOW TABLES FROM s",
    "FROM (SHOW ALL TABLES)",
    "DESCRIBE s.t",
    "FROM (DESCRIBE s.t) UNION ALL FROM (DESC TABLE scratch) UNION ALL FROM (DESCRIBE SELECT 1 AS a)",
    "DESCRIBE SELECT id, id + 1 FROM s.t",
    "PRAGMA table_info('s.t')",
    "PRAGMA table_info(scratch)",
    "SELECT name, pk, (SELECT count(*) FROM s.t) FROM pragma_table_info('s.t')",
    "SELECT column_name FROM information_schema.columns JOIN s.t ON id = ordinal_position WHERE table_name = 'T'",
]
EVERYTHING = """
    CREATE SCHEMA s; CREATE SCHEMA "Nothing In It"; CREATE TYPE s.mood AS ENUM ('sad', 'glad');
    CREATE MACRO s.twice(x) AS 2 * x; CREATE MACRO four() AS s.twice(2);
    CREATE TABLE s.T (id INT PRIMARY KEY, name TEXT COLLATE nocase NOT NULL DEFAULT 'x', mood s.mood,
                      n DECIMAL(5, 1) CHECK (n > 0), UNIQUE (name, mood));
    INSERT INTO s.t VALUES (1, 'Ann', 'glad', 1.5), (2, 'bob', 'sad', NULL);
    CREATE VIEW s.v (key) AS SELECT id FROM t; CREATE MACRO s.some(k) AS TABLE FROM s.t WHERE id <= k;
    CREATE TEMP TABLE scratch (a INT NOT NULL);
    COMMENT ON TABLE s.t IS 'it''s'; COMMENT ON COLUMN s.t.NAME IS 'who'; COMMENT ON VIEW s.v IS 'keys';
    COMMENT ON COLUMN s.v.key IS 'the id'; COMMENT ON TYPE s.mood IS 'how'; COMMENT ON MACRO four IS '4';
"""
# DuckDB does not export a plan with such a LIMIT.
WHOLE = """
    SELECT *, four(), 'sad'::s.mood < mood FROM s.some(9) JOIN s.v ON key = id
    ORDER BY id LIMIT (SELECT count(*) FROM s.v)
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def own(data):
    with LocalCluster(executors=1, slots=2, memory="1GB", data=[data]) as cluster:
        yield cluster


@pytest.fixture
def pair(own, data):
    with own.connect() as db, Twins(db, data) as twins:
        yield twins
    with own.connect() as db:
        db.sql('DROP SCHEMA IF EXISTS s CASCADE; DROP SCHEMA IF EXISTS "nothing in it"; DROP MACRO IF EXISTS four')
        db.sql("DROP TABLE IF EXISTS t; DROP TABLE IF EXISTS u")


def agree(pair, *statements):
    """Each has the same rows, or an error of the same kind."""
    for sql in statements:
        try:
            expected = pair.duck.sql(sql).to_arrow_table()
        except duckdb.Error as error:
            with pytest.raises(cutline.QueryError, match=re.escape(str(error).partition(":")[0])):
                pair.db.sql(sql).arrow()
        else:
            result = pair.db.sql(sql)
            if expected.column_names not in (["Count"], ["Success"]):
                assert_same(result.arrow(), expected, label=sql)


def test_the_catalog_tells_the_truth_and_survives_a_restart(pair, own):
    pair.both(EVERYTHING)
    agree(pair, *CATALOG, "SELECT 1")  # The last job may run again after the restart, and keep what it reads.
    own.scheduler.start()
    pair.both("DROP TABLE scratch; CREATE TEMP TABLE scratch (b TEXT)")
    report = pair.check(WHOLE, ordered=True, distributed=False)
    assert "whole query" in report["stages"][0]["serial_reason"]
    agree(pair, *CATALOG[:10])


def test_a_whole_query_leaves_nothing_on_its_executor(pair):
    whole = "SELECT upper('a'), * FROM t LIMIT (SELECT count(*) FROM t)"
    pair.both("CREATE SCHEMA s; CREATE TABLE t AS SELECT 'main'; CREATE VIEW s.t AS SELECT 's'; USE s")
    agree(pair, whole, whole, "DROP VIEW t", whole, whole)


def test_schemas(pair, data):
    agree(
        pair,
        *["CREATE TABLE s.t (a INT)", "CREATE SCHEMA s", "CREATE SCHEMA S", "CREATE SCHEMA IF NOT EXISTS s"],
        *["CREATE TABLE t AS SELECT 1 AS a", "USE s", "CREATE TABLE t AS SELECT a + 1 AS a FROM t", "FROM t"],
        *["INSERT INTO t FROM main.t", "FROM memory.s.t", "SELECT current_schema()", "SET schema = 'main'", "FROM t"],
        *["CREATE TEMP TABLE s.u (a INT)", "DROP SCHEMA s", "DROP SCHEMA absent", "DROP SCHEMA IF EXISTS absent"],
    )
    assert column(data / "cutline_tables/s.t", "a") == [2, 1]
    agree(pair, "USE s", "DROP SCHEMA s CASCADE", "FROM s.t", "FROM t", "CREATE SCHEMA s", "FROM s.t")
    eventually(lambda: not (data / "cutline_tables/s.t").exists(), seconds=10)


@pytest.mark.parametrize("temp", ["", "TEMP"])
def test_alter_table(pair, temp):
    pair.both(f"""
        CREATE {temp} TABLE t (id INT, a TEXT COLLATE nocase, b INT DEFAULT 7 CHECK (b < 100), c TEXT);
        INSERT INTO t VALUES (1, 'x', 1, '10'), (2, 'X', NULL, 'twenty'); COMMENT ON COLUMN t.b IS 'kept'
    """)
    for action in [
        *["ADD COLUMN d INT", "ADD d INT", "ADD COLUMN IF NOT EXISTS d TEXT", "ADD COLUMN e INT[] DEFAULT [1]"],
        *["ADD COLUMN f INT NOT NULL", "RENAME b TO renamed", "RENAME COLUMN id TO a", "DROP COLUMN e", "ADD e INT[]"],
        *["DROP COLUMN IF EXISTS absent", "DROP absent", "ALTER c TYPE INT", "ALTER c TYPE INT USING length(c) + t.id"],
        *[
            "ALTER id SET DATA TYPE UHUGEINT",
            "ALTER id TYPE BIGINT",
            "ALTER renamed SET NOT NULL",
            "ALTER c SET NOT NULL",
        ],
        *["ALTER c TYPE INT USING NULL", "ALTER c DROP NOT NULL", "ALTER d SET DEFAULT 1 + 1"],
        *["ALTER renamed DROP DEFAULT", "ADD PRIMARY KEY (d)", "ADD PRIMARY KEY (id)", "DROP id", "RENAME id TO key"],
    ][:: 3 if temp else 1]:
        agree(pair, f"ALTER TABLE t {action}", "FROM t WHERE a = 'x'", "DESCRIBE t")
    if not temp:
        agree(pair, "INSERT INTO t (key) VALUES (1)", "INSERT INTO t (key, renamed) VALUES (3, 100)")
        agree(pair, "INSERT INTO t (key) VALUES (3)", "FROM t", "FROM information_schema.columns")
    agree(pair, "ALTER TABLE t RENAME TO U", "FROM t", "FROM u", "SHOW TABLES", "ALTER TABLE IF EXISTS t ADD z INT")


def test_renames(pair, data):
    agree(
        pair,
        *["CREATE SCHEMA s", "USE s", "CREATE TABLE a AS SELECT 1 AS n", "CREATE TABLE b AS SELECT 2 AS n"],
        *[
            "CREATE VIEW v AS FROM a",
            "ALTER TABLE b RENAME TO a",
            "ALTER TABLE b RENAME TO v",
            "ALTER VIEW v RENAME TO a",
        ],
        *[
            "ALTER VIEW a RENAME TO c",
            "ALTER VIEW v RENAME TO w",
            "DROP TABLE a",
            "ALTER TABLE b RENAME TO a",
            "FROM w",
        ],
        *["CREATE TABLE b (n INT)", "ALTER TABLE b RENAME TO c", "ALTER TABLE c RENAME TO C", "FROM c", "SHOW TABLES"],
    )
    assert column(data / "cutline_tables/s.a", "n") == [2]
    assert column(data / "cutline_tables/s.c", "n") == []
    assert sorted(path.name for path in (data / "cutline_tables").iterdir()) == ["s.a", "s.c"]


def test_a_table_that_appears_in_the_folder_is_found_and_left_there(pair, data):
    folder = data / "cutline_tables/theirs"
    deltalake.write_deltalake(folder, pa.table({"a": [1]}))
    assert rows(pair.db.sql("FROM theirs")) == [(1,)]
    with pytest.raises(cutline.QueryError, match="does not move it"):
        pair.db.sql("ALTER TABLE theirs RENAME TO u")
    with pytest.raises(cutline.QueryError, match="does not delete it"):
        pair.db.sql("DROP TABLE theirs")
    with pytest.raises(cutline.QueryError, match=r"^Cannot read cutline_tables/the\*"):
        pair.db.sql("FROM 'cutline_tables/the*/*.parquet'")
    shutil.rmtree(folder)


def test_no_table_takes_a_folder_of_other_files(pair, data):
    (folder := data / "cutline_tables/mine").mkdir(parents=True)
    pq.write_table(pa.table({"a": [1]}), folder / "a.parquet")
    for sql in "CREATE TABLE mine (a INT)", "CREATE TABLE t (a INT); ALTER TABLE t RENAME TO mine":
        with pytest.raises(cutline.QueryError, match="Move it away"):
            pair.db.sql(sql)
    assert everything(folder) == ["a.parquet"]
    shutil.rmtree(folder)


def test_partitions_order_and_history(pair, data):
    db = pair.db
    db.sql("""
        CREATE TABLE t PARTITIONED BY (K) SORTED BY (n DESC) WITH (keep_history = true)
        AS SELECT range % 2 AS k, range AS n FROM range(4);
        DELETE FROM t WHERE n = 0; ALTER TABLE t RENAME TO u;
        ALTER TABLE u RENAME n TO m; ALTER TABLE u RENAME k TO side
    """)
    assert rows(db.sql("SELECT m FROM u WHERE side = 1")) == [(3,), (1,)]
    assert rows(db.sql("SELECT count(n) FROM u AT (VERSION => 0)")) == [(4,)]
    assert {"k=1", "side=1"} <= set(everything(data / "cutline_tables/u"))
    with pytest.raises(cutline.QueryError, match='PARTITIONED BY needs the column "side"'):
        db.sql("ALTER TABLE u DROP side")
    db.sql("ALTER TABLE u SET SORTED BY (m)")
    assert rows(db.sql("SELECT m FROM u WHERE side = 1")) == [(1,), (3,)]
    db.sql("ALTER TABLE u RESET PARTITIONED BY; ALTER TABLE u DROP side")
    assert rows(db.sql("FROM u")) == [(1,), (2,), (3,)]
    db.sql("DROP TABLE u")
    eventually(lambda: not (data / "cutline_tables/u").exists(), seconds=10)


def test_types(pair):
    agree(
        pair,
        *["CREATE SCHEMA s", "USE s", "CREATE TABLE words AS FROM (VALUES ('b'), (NULL), ('a'), ('b')) v(w)"],
        *["CREATE TYPE word AS ENUM (SELECT w FROM words)", "CREATE TYPE word AS INT", "SELECT enum_range(NULL::word)"],
        *["CREATE TYPE IF NOT EXISTS word AS INT", "CREATE TYPE pair AS STRUCT(w word, n INT[])"],
        *["CREATE TABLE t AS SELECT {w: w, n: [1]}::pair AS p FROM words", "DROP TYPE pair", "DESCRIBE t"],
        *["SELECT p.w::TEXT FROM t", "SELECT NULL::pair", "DROP TYPE pair", "DROP TYPE IF EXISTS pair"],
        *["CREATE TEMP TYPE word AS INT", "SELECT '1'::word", "DROP TYPE word", "SELECT '1'::word"],
        *["CREATE TYPE bad AS absent", "CREATE TYPE none AS ENUM (SELECT 'a' WHERE false)"],
    )
    with pytest.raises(cutline.QueryError, match="already exists"):
        pair.db.sql("CREATE TYPE json AS INT")


def test_readers_take_types_by_name(pair, data):
    (folder := data / "moods/m=up").mkdir(parents=True)
    (folder / "a.csv").write_text("mood,n\ndown,1\n")
    (folder / "a.json").write_text('{"mood": ["down"], "n": 1}')
    pair.duck.sql(f"COPY (SELECT 1 AS n) TO '{folder}/a.parquet'")
    pair.both("CREATE SCHEMA s; CREATE TYPE s.money AS DECIMAL(9, 2); CREATE TYPE mood AS ENUM ('up', 'down', 'it''s')")
    pair.view("stored", f"FROM read_csv('{folder}/a.csv', types = ['mood', 's.money'])")
    for source in [
        "stored",
        f"read_csv('{folder}/a.csv', types = {{'mood': 'mood'}})",
        f"read_json('{folder}/a.json', columns = {{mood: 'mood[]', n: 's.money'}})",
        f"read_parquet('{folder}/a.parquet', hive_types = {{m: 'mood'}})",
    ]:
        pair.check(f"SELECT *, typeof(COLUMNS(*)) AS 'type of \\0' FROM {source}", distributed=False)
    with pytest.raises(cutline.QueryError, match="Type with name absent does not exist") as error:
        pair.db.sql(f"FROM read_csv('{folder}/a.csv', types = {{n: 'absent'}})")
    assert "EXPLAIN" not in str(error.value)


def test_a_program_may_make_its_macros_on_each_connection(pair, own):
    pair.db.sql("CREATE MACRO four() AS 4")
    with pytest.raises(cutline.QueryError, match="already exists"):
        pair.db.sql("CREATE MACRO four() AS 4")
    with own.connect() as same, own.connect() as other:
        assert not same.sql("CREATE MACRO four() AS 4").notices
        for sql in (
            "CREATE MACRO four() AS 'IV'",
            "CREATE MACRO lower(x) AS 'mine'",
            "CREATE TEMP VIEW v AS SELECT 1; CREATE MACRO of_v() AS TABLE FROM v",
        ):
            assert "belongs to this connection alone" in other.sql(sql).notices[0]
        assert rows(other.sql("SELECT four(), lower('A') FROM of_v()")) == [("IV", "mine")]
        assert rows(same.sql("SELECT four(), lower('A')")) == [(4, "a")]
        same.sql("CREATE OR REPLACE MACRO four() AS 2 + 3")
        assert rows(pair.db.sql("SELECT four()")) == [(5,)]


def test_a_macro_whose_file_has_gone_fails_only_its_callers(pair, data):
    (data / "gone.csv").write_text("a\n1\n")
    pair.db.sql("CREATE SCHEMA s; CREATE MACRO s.gone() AS TABLE FROM 'gone.csv'")
    (data / "gone.csv").unlink()
    assert rows(pair.db.sql("SELECT 1 AS gone")) == [(1,)]
    with pytest.raises(cutline.QueryError, match=r"gone\.csv"):
        pair.db.sql("FROM s.gone()")
    assert rows(pair.db.sql("CREATE OR REPLACE MACRO s.gone() AS TABLE SELECT 2; FROM s.gone()")) == [(2,)]


def test_attach(pair, own, data):
    db = pair.db
    db.sql("COPY (SELECT 1 AS a) TO 'outside' (FORMAT delta); ATTACH 'outside' AS Lake (TYPE delta)")
    db.sql("ATTACH 'outside' AS lake (TYPE delta); ATTACH 'outside' AS seen (TYPE delta, READ_ONLY)")
    db.sql("INSERT INTO lake VALUES (2); ALTER TABLE lake ADD b INT")
    for sql, message in {
        "DELETE FROM seen": "read-only mode",
        "ALTER TABLE seen ADD c INT": "read-only mode",
        "DROP TABLE lake": "Use DETACH",
        "CREATE TABLE lake (a INT)": "already exists",
        "ATTACH 'other' AS lake (TYPE delta)": "already exists",
        "ATTACH 'absent' (TYPE delta)": "no Delta table",
        "ATTACH '/elsewhere' (TYPE delta)": "outside the cluster's --data",
        "DETACH absent": "database not found",
    }.items():
        with pytest.raises(cutline.QueryError, match=message):
            db.sql(sql)
    assert rows(db.sql("FROM seen")) == [(1, None), (2, None)]
    assert rows(db.sql("SHOW TABLES")) == [("Lake",), ("seen",)]
    db.sql("DETACH lake; DETACH seen; DETACH IF EXISTS seen")
    assert rows(db.sql("SHOW TABLES")) == []
    assert rows(db.sql("SELECT count(*) FROM 'outside'")) == [(2,)]


def test_harmless_statements_give_a_notice(pair):
    pair.db.sql("CREATE TABLE t (a INT)")
    script = """
        LOAD delta; INSTALL iceberg; FORCE INSTALL 'json'; ANALYZE; VACUUM ANALYZE t (a); CHECKPOINT;
        CREATE INDEX i ON t (a); DROP INDEX i; PRAGMA enable_progress_bar; PRAGMA threads = 1
    """
    assert len(pair.db.sql(script).notices) == 10
    for sql in "ANALYZE absent", "CREATE INDEX i ON t (absent)":
        with pytest.raises(cutline.QueryError, match="absent"):
            pair.db.sql(sql)


def test_a_rollback_undoes_temporary_definitions(pair):
    change = ["BEGIN", "ALTER VIEW v RENAME TO w", "CREATE OR REPLACE TEMP MACRO m() AS 2", "CREATE TEMP TYPE k AS INT"]
    look = ["SELECT m() FROM v", "SELECT m() FROM w", "SELECT 1::k"]
    pair.both("CREATE TEMP VIEW v AS SELECT 1; CREATE TEMP MACRO m() AS 1")
    agree(pair, *change, "ROLLBACK", *look, *change, "COMMIT", *look)


def test_ddl_in_a_transaction(pair, own):
    db = pair.db
    db.sql("CREATE SCHEMA s; BEGIN; CREATE SCHEMA IF NOT EXISTS s; CREATE TABLE t AS SELECT 1 AS a")
    db.sql("ALTER TABLE t ADD b INT DEFAULT 2; CREATE TEMP TABLE u AS FROM t")
    assert rows(db.sql("FROM u")) == [(1, 2)]
    with own.connect() as other:
        assert rows(other.sql("SHOW TABLES")) == []
    db.sql("ROLLBACK")
    assert rows(db.sql("SHOW TABLES")) == []
    db.sql("CREATE TABLE t (a INT)")
    for sql in [
        *["CREATE VIEW v AS SELECT 1", "DROP SCHEMA s", "CREATE SCHEMA z", "CREATE TYPE z AS INT", "DROP TABLE t"],
        *["CREATE MACRO z() AS 1", "ALTER TABLE t RENAME TO u"],
    ]:
        with pytest.raises(cutline.QueryError, match="transaction"):
            db.sql(f"BEGIN; {sql}")
        db.sql("ROLLBACK")
