"""PEP 249, and the libraries that take a connection."""

import gc
import socket
import weakref

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import cutline
from cutline import dbapi
from cutline.pep249.verbs import verbs
from cutline.rows import RowReader

LARGE = "SELECT range AS n FROM range(300000) ORDER BY n"


@pytest.fixture
def connection(cluster):
    with dbapi.connect(cluster.address, cluster.token) as connection:
        yield connection


def test_fetches_go_on_from_each_other(db):
    result = db.sql(LARGE)
    assert result.fetchone() == (0,)
    assert result.fetchmany(2) == [(1,), (2,)]
    assert result.arrow().num_rows == 300_000
    assert result.fetchall() == [(n,) for n in range(3, 300_000)]
    assert (result.fetchone(), result.fetchall()) == (None, [])
    assert db.sql("SET partitions = 2").fetchall() == []


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_a_fetch_holds_little_and_lets_its_result_go(db):
    before = pa.total_allocated_bytes()
    result = db.sql("SELECT range, md5(range::VARCHAR) FROM range(2000000)")
    result.fetchone()
    assert pa.total_allocated_bytes() - before < 40e6  # Of 88 MB.
    alive = weakref.ref(result)
    gc.disable()
    try:
        del result
        assert alive() is None
    finally:
        gc.enable()


def test_a_broken_fetch_does_not_pass_for_the_end():
    def batches():
        yield pa.record_batch({"n": [1]})
        raise cutline.QueryError("lost")

    rows = RowReader(batches())
    for _ in range(2):
        with pytest.raises(cutline.CutlineError, match="lost"):
            rows.take(None)


def test_duckdbs_other_names(db, capsys):
    result = db.sql("SELECT 42 AS answer")
    assert result.df()["answer"].tolist() == result.pl()["answer"].to_list() == [42]
    result.show()
    assert "42" in capsys.readouterr().out


def test_a_cursor(db):
    with db.cursor() as cursor:
        assert (cursor.rowcount, cursor.description) == (-1, None)
        cursor.execute("CREATE TEMP TABLE t (n INTEGER, price DECIMAL(9, 2), day DATE, note VARCHAR, raw BLOB)")
        assert cursor.executemany("INSERT INTO t (n) VALUES (?)", iter([[1], [2], [3]])).rowcount == 3
        assert cursor.executemany("INSERT INTO t (n) VALUES (?)", []).rowcount == 0
        assert cursor.execute("WITH one AS (SELECT 1) DELETE FROM t WHERE n IN (FROM one)").rowcount == 1
        with pytest.raises(dbapi.ProgrammingError, match="nothing to fetch"):
            cursor.fetchone()
        assert cursor.execute('SELECT 7::BIGINT AS "Count"').fetchall() == [(7,)]
        cursor.execute("FROM t WHERE n > $least ORDER BY n", {"least": 0})
        kinds = [dbapi.NUMBER, dbapi.NUMBER, dbapi.DATETIME, dbapi.STRING, dbapi.BINARY]
        assert [column[1] for column in cursor.description] == kinds
        assert cursor.description[0][1] != dbapi.STRING
        assert (cursor.rowcount, cursor.description[1][4:6]) == (2, (9, 2))
        assert [row[0] for row in cursor.fetchmany()] == [2]
        assert [row[0] for row in cursor] == [3]
    with pytest.raises(dbapi.InterfaceError, match="closed"):
        cursor.execute("SELECT 1")


def test_what_each_statement_does():
    script = """
        -- INSERT
        with "insert"(a) AS (SELECT 1), b AS (FROM c) update t SET a = 'x;';; (SELECT 1);
        WITH update AS (SELECT 1) FROM update; COPY (FROM t) TO 'f'; COPY t (a) FROM 'f'
    """
    assert list(verbs(script)) == ["UPDATE", "(", "FROM", "COPY TO", "COPY FROM"]
    script = "EXPLAIN (ANALYZE) DELETE FROM t; EXPLAIN FROM t; explain analyse WITH a AS (FROM t) INSERT INTO t FROM a"
    assert list(verbs(script)) == ["DELETE", "EXPLAIN", "EXPLAIN", "INSERT", "EXPLAIN"]


def test_changes_wait_for_commit(cluster, db, connection):
    def seen():
        return db.sql("FROM dbapi_rows ORDER BY n").fetchall()

    cursor = connection.cursor().execute("CREATE TABLE dbapi_rows (n INTEGER PRIMARY KEY)")
    cursor.execute("INSERT INTO dbapi_rows VALUES (1)")
    assert (cursor.execute("FROM dbapi_rows").fetchall(), seen()) == ([(1,)], [])
    connection.rollback()
    cursor.execute("EXPLAIN ANALYZE INSERT INTO dbapi_rows VALUES (1)")
    connection.rollback()
    cursor.executemany("INSERT INTO dbapi_rows VALUES (?)", [[2], [3]])
    connection.commit()
    assert seen() == [(2,), (3,)]

    cursor.execute("INSERT INTO dbapi_rows VALUES (4)")
    with pytest.raises(dbapi.IntegrityError):
        cursor.execute("INSERT INTO dbapi_rows VALUES (2)")
    with pytest.raises(dbapi.OperationalError, match="rolled back"), pytest.warns(cutline.CutlineWarning):
        connection.commit()

    cursor.execute("INSERT INTO dbapi_rows VALUES (5)")
    db.sql("INSERT INTO dbapi_rows VALUES (6)")
    with pytest.raises(dbapi.OperationalError, match=r"(?i)conflict"):
        connection.commit()
    connection.rollback()

    with pytest.raises(KeyError), dbapi.connect(cluster.address, cluster.token) as other:
        other.cursor().execute("DELETE FROM dbapi_rows")
        raise KeyError
    connection.autocommit = True
    cursor.execute("DELETE FROM dbapi_rows WHERE n = 2")
    assert seen() == [(3,), (6,)]
    cursor.execute("DROP TABLE dbapi_rows")


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELEC 1", dbapi.ProgrammingError),
        ("FROM no_such_table", dbapi.ProgrammingError),
        ("SELECT ?", dbapi.ProgrammingError),
        ("SELECT 'x'::INTEGER", dbapi.DataError),
        ("CREATE SEQUENCE s", dbapi.NotSupportedError),
        ("COMMIT", dbapi.OperationalError),
    ],
)
def test_errors_are_both_pep_249s_and_cutlines(db, sql, expected):
    with pytest.raises(expected) as caught:
        db.cursor().execute(sql)
    assert isinstance(caught.value, cutline.QueryError) and caught.value.kind == "user"


def test_failing_to_connect(cluster):
    with pytest.raises(dbapi.OperationalError, match="token"):
        dbapi.connect(cluster.address, "wrong")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(dbapi.OperationalError) as caught:
            dbapi.connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.1)
    assert caught.value.kind == "transient"


@pytest.mark.filterwarnings("ignore:pandas only supports")
def test_pandas_and_polars_take_either_connection(db, connection):
    query = "SELECT range::TINYINT AS n, [n] AS list, 1.5 AS price, NULL::DATE AS day FROM range(?) ORDER BY n"
    options = {"execute_options": {"parameters": [5]}}
    with duckdb.connect() as duck:
        in_pandas, in_polars = pd.read_sql(query, duck, params=[5]), duck.sql(query, params=[5]).pl()
    for each in db, connection:
        pd.testing.assert_frame_equal(pd.read_sql(query, each, params=[5]), in_pandas)
        assert_frame_equal(pl.read_database(query, each, **options), in_polars)  # Rows would lose the list's type.
        assert_frame_equal(pl.concat(pl.read_database(query, each, iter_batches=True, **options)), in_polars)
