"""Python functions give DuckDB's answers, run only in workers, and belong to their connection."""

import os
import sys
import uuid

import duckdb
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import cutline
from tests.oracle import Twins

QUERIES = [
    "SELECT k, twice(k), shout(s), halved(x), blank(s) FROM t",
    "SELECT twice(g), sum(halved(x)) FROM t WHERE twice(k) % 3 = 0 GROUP BY twice(g) HAVING twice(count(*)) > 2",
    "SELECT CASE WHEN g <> 0 THEN inverse(g) END, TRY(inverse(g)), lenient(g) FROM t",
    "SELECT list_transform([k, g], lambda v: twice(v)) FROM t WHERE k < twice(50)",
    "SELECT a.k, b.k FROM t a JOIN t b ON twice(a.k) = b.k + 2",
    "SELECT a.k, b.k FROM t a LEFT JOIN t b ON b.k BETWEEN a.k AND a.k + 2 AND twice(a.g) > b.g WHERE a.k < 300",
    "SELECT a.k, b.k FROM t a ASOF LEFT JOIN t b ON a.k > b.k AND twice(a.g) > 4",
    "SELECT k, twice(sum(twice(g)) OVER (ORDER BY twice(k) ROWS 2 PRECEDING)::BIGINT) FROM t",
    "SELECT k, sum(r) OVER (PARTITION BY g ORDER BY k) FROM "
    "(SELECT k, g, twice(row_number() OVER (PARTITION BY g ORDER BY k)) AS r FROM t)",
    "SELECT k, lag(k, twice(1), twice(3)) OVER (PARTITION BY g ORDER BY k) FROM t",
    "SELECT k, list(twice(k)) FILTER (twice(g) > 2) OVER (PARTITION BY g ORDER BY k ROWS twice(1) PRECEDING) FROM t",
    "SELECT k, twice(g) FROM t ORDER BY k",
    "SELECT twice(k) AS v FROM t UNION ALL SELECT count(*) FROM t GROUP BY g",
    "SELECT k FROM t WHERE k IN (SELECT twice(k) FROM t WHERE g = 1)",
    "SELECT g, median(halved(x)), count(DISTINCT twice(k)) FROM t GROUP BY g",
]
ONE_TASK = [
    "SELECT twice(21), twice(NULL), blank(NULL)",
    "VALUES (twice(1)), (3)",
    "SELECT TRY(twice(4)), TRY(inverse(0))",
    "SELECT k FROM t ORDER BY k LIMIT twice(2)",
    "WITH RECURSIVE r(n) AS (SELECT 1::BIGINT UNION ALL SELECT twice(n) FROM r WHERE n < 99) FROM r",
    "SELECT described(1.5::DECIMAL(4, 2)), described(DATE '2020-02-03'), described({'a': [1]}), described(uuid '"
    f"{uuid.UUID(int=5)}'), described(INTERVAL 3 DAY), pair(3)",
]


def define_all(db):
    def twice(value: int) -> int:
        return 2 * value

    db.create_function("twice", twice)
    db.create_function("shout", lambda text: text.upper() + "!", ["VARCHAR"], duckdb.sqltypes.VARCHAR)
    db.create_function("halved", lambda values: pc.divide(values, 2), [float], float, type="arrow")
    db.create_function("blank", lambda text: text is None, ["VARCHAR"], "BOOLEAN", null_handling="special")
    db.create_function("inverse", lambda value: 1 / value, ["BIGINT"], "DOUBLE")
    db.create_function("lenient", lambda value: 1 / value, ["BIGINT"], "DOUBLE", exception_handling="return_null")
    db.create_function("described", lambda value: repr(value), None, "VARCHAR")
    db.create_function("pair", lambda n: {"n": n, "all": [n] * n}, ["INTEGER"], 'STRUCT(n INT, "all" INT[])')


@pytest.fixture(scope="module")
def pair(cluster, tmp_path_factory):
    with cutline.connect(cluster.address, cluster.token) as db, Twins(db, tmp_path_factory.mktemp("t")) as twins:
        rows = "SELECT range AS k, k % 7 AS g, nullif(k % 50, 3) / 4 AS x, 's' || nullif(g, 2) AS s FROM range(6000)"
        twins.table("t", rows, files=3)
        twins.set(split_bytes=4096, partitions=3)
        define_all(db)
        define_all(twins.duck)
        yield twins


def value(db, sql):
    return db.sql(sql).arrow()[0][0].as_py()


@pytest.mark.parametrize("sql", QUERIES)
def test_distributed_queries_agree_with_duckdb(pair, sql):
    pair.check(sql)


@pytest.mark.parametrize("sql", ONE_TASK)
def test_constants_and_whole_queries_agree_with_duckdb(pair, sql):
    pair.check(sql, distributed=False)


def test_variables_macros_views_and_writes(pair):
    for sql in [
        "SET VARIABLE v = twice(4)",
        "CREATE TEMP MACRO quadrupled(v) AS twice(twice(v))",
        "CREATE TEMP VIEW big AS SELECT quadrupled(k) AS k, g FROM t WHERE k > getvariable('v')",
        "CREATE TEMP TABLE kept (k BIGINT CHECK (twice(k) > 0), g BIGINT DEFAULT twice(8))",
        "INSERT INTO kept FROM big",
        "INSERT INTO kept (k) VALUES (twice(1))",
        "UPDATE kept SET g = twice(g) WHERE twice(k) % 3 = 0",
        "DELETE FROM kept WHERE k = twice(20)",
        "MERGE INTO kept USING t ON kept.k = twice(t.k) WHEN MATCHED THEN UPDATE SET g = twice(kept.g + t.g)",
    ]:
        pair.both(sql)
    pair.check("FROM kept", distributed=False)


def test_a_function_with_side_effects_is_called_once_for_each_row(pair, tmp_path):
    calls = tmp_path / "calls"

    def noted(number):
        with calls.open("a") as file:
            file.write("x")
        return number

    pair.db.create_function("noted", noted, ["BIGINT"], "BIGINT", side_effects=True)
    rows = "SELECT noted(1) AS one, noted(k) AS n FROM t WHERE k < 50"
    assert len(pair.db.sql(f"SELECT one, rank() OVER (ORDER BY n) FROM ({rows}) WHERE n % 2 = 0").arrow()) == 25
    assert len(calls.read_text()) == 100


def test_a_value_that_binding_needs_is_refused(pair):
    with pytest.raises(cutline.QueryError, match=r"twice runs only in tasks.*SET VARIABLE"):
        pair.db.sql("FROM range(twice(2))")


def test_errors_and_plans_use_the_functions_own_name(pair):
    with pytest.raises(cutline.QueryError, match=r"'twice\(DATE\)'"):
        pair.db.sql("SELECT twice(current_date)")
    assert "twice(k)" in pair.explain("SELECT twice(k) FROM t")


def test_an_exception_fails_the_job_once_with_its_traceback(db, tmp_path):
    calls = tmp_path / "calls"

    def fragile(number):
        with calls.open("a") as file:
            file.write("x")
        raise OSError(f"no luck with {number}")

    db.create_function("fragile", fragile, ["BIGINT"], "BIGINT")
    traceback = r'(?s)fragile failed.*test_functions.py", line \d+, in fragile.*OSError: no luck with 7'
    with pytest.raises(cutline.QueryError, match=traceback):
        db.sql("SELECT fragile(range) FROM range(7, 8)")
    assert calls.read_text() == "x"


def test_connections_share_neither_functions_nor_processes(cluster, pair, db):
    db.create_function("twice", lambda text: f"{text}{text} {os.getpid()}", ["VARCHAR"], "VARCHAR")
    pair.db.create_function("process", os.getpid, [], "BIGINT")
    pair.db.create_function("same", lambda: 1, [], "BIGINT")
    db.create_function("same", lambda: 2, [], "BIGINT")
    for _ in range(2):
        text, process = value(db, "SELECT twice('4')").split()
        assert (text, value(pair.db, "SELECT twice('4')")) == ("44", 8)
        assert (value(pair.db, "SELECT same()"), value(db, "SELECT same()")) == (1, 2)
        assert int(process) != value(pair.db, "SELECT process()")
    assert "cutline_executor.task.python.worker" in psutil.Process(int(process)).cmdline()
    with pytest.raises(cutline.QueryError, match="twice does not exist"):
        cluster.sql("SELECT twice(1)")


def test_a_shared_view_or_macro_does_not_share_the_function(cluster, db):
    db.create_function("mine", lambda: 1, [], "BIGINT")
    with pytest.warns(cutline.CutlineWarning, match="this connection alone"):
        db.sql("CREATE MACRO calls_mine() AS mine()")
    with pytest.warns(cutline.CutlineWarning, match="other connections cannot read it"):
        db.sql("CREATE VIEW reads_mine AS SELECT mine()")
    try:
        with pytest.raises(cutline.QueryError, match="mine does not exist"):
            cluster.sql("FROM reads_mine")
    finally:
        db.sql("DROP VIEW reads_mine")


def test_replacing_and_removing(pair):
    db = pair.db
    for number in (1, 2):
        db.create_function("Version", lambda number=number: number, [], "INTEGER")
        assert value(db, "SELECT version()") == number
    with pytest.raises(cutline.QueryError, match="is a Python function"):
        db.sql("CREATE OR REPLACE TEMP MACRO version() AS 3")
    db.remove_function("VERSION")
    assert value(db, "SELECT version()").startswith("v")
    with pytest.raises(cutline.CutlineError, match="no Python function named version"):
        db.remove_function("version")


def test_a_missing_module_and_another_python_are_named(db, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def one():\n    return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    db.create_function("one", __import__("only_here").one, [], "BIGINT")
    del sys.modules["only_here"]
    with pytest.raises(cutline.QueryError, match="Install only_here on every executor"):
        db.sql("SELECT one()")
    monkeypatch.setattr("cutline.functions.PYTHON_VERSION", "3.2")
    db.create_function("one", lambda: 1, [], "BIGINT")
    with pytest.raises(cutline.QueryError, match=r"made in Python 3\.2, and the executor has Python 3\.\d\d"):
        db.sql("SELECT one()")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("f", 3, [], "INT"), {}, "must be callable"),
        (("f", lambda x: x), {}, "needs a return_type"),
        (("f", lambda x: x, [], "INT"), {}, "cannot be called with 0 arguments"),
        (("f", lambda x: x, "INT", "INT"), {}, "must be a list"),
        (("f", lambda x: x, ["NUMBR"], "INT"), {}, "NUMBR"),
        (("f", lambda x: x, [pa], "INT"), {}, "no SQL type"),
        (("f(); --", lambda: 1, [], "INT"), {}, "letters, digits and underscores"),
        (("f", lambda: 1, [], "INT"), {"type": "pandas"}, "'native' or 'arrow'"),
        (("f", (n for n in [1]).__next__, [], "INT"), {}, "cannot be sent"),
    ],
)
def test_bad_definitions_are_refused(db, arguments, options, message):
    with pytest.raises(cutline.CutlineError, match=message):
        db.create_function(*arguments, **options)


def test_a_small_file_is_spread_for_a_function(db, tmp_path):
    path = tmp_path / "small.parquet"
    duckdb.execute(f"COPY (FROM range(20_000) t(k)) TO '{path}' (ROW_GROUP_SIZE 4096)")
    db.create_function("same", lambda k: k, ["BIGINT"], "BIGINT")
    for call, tasks in ("same", 4), ("abs", 1):
        result = db.sql(f"SELECT sum({call}(k)) FROM '{path}'")
        assert result.fetchall() == [(sum(range(20_000)),)]
        assert len(result.report()["stages"][0]["tasks"]) == tasks
