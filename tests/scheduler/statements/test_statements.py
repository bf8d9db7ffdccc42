"""Connections, their definitions and settings, and what they are refused."""

import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cutline
from cutline_common.config import limits
from tests.oracle import assert_same


def rows(db, sql, parameters=None):
    return [tuple(row.values()) for row in db.sql(sql, parameters).arrow().to_pylist()]


def setting(db, name):
    return {name: value for name, value, _ in rows(db, "SHOW SETTINGS")}[name]


@pytest.fixture
def other(cluster):
    with cutline.connect(cluster.address, token=cluster.token) as connection:
        yield connection


@pytest.fixture
def shared(db):
    name = f"v{uuid.uuid4().hex}"
    yield name
    db.sql(f"DROP VIEW IF EXISTS memory.{name}")


def test_connections_are_isolated(db, other):
    db.register("mine", pa.table({"a": [1]}))
    db.sql("""
        SET partitions = 7; SET TimeZone = 'Asia/Tokyo'; SET default_order = desc; SET default_null_order = nulls_first;
        SET VARIABLE x = 5; CREATE TEMP MACRO twice(a) AS 2 * a; CREATE TEMP VIEW own AS SELECT twice(a) FROM mine
    """)
    probe = "SELECT getvariable('x'), hour(to_timestamp(a)), a FROM (VALUES (0), (NULL), (3600)) t(a) ORDER BY a"
    assert rows(db, probe) == [(5, None, None), (5, 10, 3600), (5, 9, 0)]
    assert rows(db, "FROM own") == [(2,)]
    assert rows(other, probe) == [(None, 0, 0), (None, 1, 3600), (None, None, None)]
    assert (setting(db, "partitions"), setting(other, "partitions")) == ("7", "0")
    for sql in ("FROM own", "FROM mine", "SELECT twice(1)"):
        with pytest.raises(cutline.QueryError, match="does not exist"):
            other.sql(sql)

    db.sql("RESET TimeZone; RESET default_order; SET default_null_order TO DEFAULT; RESET VARIABLE x")
    assert rows(db, probe) == rows(other, probe)


def test_a_shared_view_lists_its_files_for_each_query(db, other, shared, tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "1.parquet")
    db.sql(f"CREATE VIEW {shared}(b) AS FROM '{tmp_path}/*.parquet' -- a comment")
    assert rows(other, f"SELECT sum(b) FROM {shared}") == [(1,)]
    pq.write_table(pa.table({"a": [10]}), tmp_path / "2.parquet")
    assert rows(other, f"SELECT sum(b) FROM {shared}") == [(11,)]
    assert (shared,) in rows(other, "SHOW TABLES")
    assert rows(other, f"DESCRIBE {shared}")[0][:2] == ("b", "BIGINT")


def test_views_are_replaced_kept_shadowed_and_dropped_as_in_duckdb(db, other, shared):
    db.sql(f"CREATE VIEW {shared} AS SELECT 1")
    with pytest.raises(cutline.QueryError, match="already exists"):
        db.sql(f"CREATE VIEW {shared.upper()} AS SELECT 2")
    db.sql(f"CREATE VIEW IF NOT EXISTS {shared} AS SELECT 2")
    assert rows(db, f"FROM {shared}") == [(1,)]
    db.sql(f"CREATE OR REPLACE VIEW main.{shared} AS SELECT 3; CREATE TEMPORARY VIEW {shared} AS SELECT 4")
    assert (rows(db, f"FROM {shared}"), rows(other, f"FROM {shared}")) == ([(4,)], [(3,)])
    assert rows(db, f"DROP VIEW {shared}; FROM {shared}") == [(3,)]
    db.sql(f"DROP VIEW {shared}")
    with pytest.raises(cutline.QueryError, match="does not exist"):
        other.sql(f"FROM {shared}")


def test_a_shared_view_that_others_cannot_read_says_so(db, shared):
    with pytest.warns(cutline.CutlineWarning, match="other connections cannot read it"):
        db.sql(f"CREATE TEMP MACRO one() AS 1; CREATE VIEW {shared} AS SELECT one()")


def test_odd_names_stay_names(twins):
    name = '"a ""b""; DROP\u00a0-- é"'
    twins.both(
        f"CREATE TEMP VIEW {name}({name}) AS SELECT 1; CREATE TEMP MACRO {name}(x) AS x + 1; SET VARIABLE {name} = 2"
    )
    twins.check(f"""SELECT {name}({name}), getvariable('a "b"; DROP\u00a0-- é') FROM {name}""", distributed=False)


def test_macros(twins):
    twins.both("""
        CREATE TEMP MACRO m(a, b := 5) AS a + b; CREATE TEMP MACRO m(n) AS TABLE FROM range(n);
        CREATE TEMP FUNCTION f() AS 0, (x) AS m(x); CREATE TEMP MACRO IF NOT EXISTS f() AS 9;
        CREATE TEMP RECURSIVE VIEW r(n) AS SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3
    """)
    twins.check("SELECT f(), f(range), n FROM m(4), r", distributed=False)
    twins.both("DROP MACRO TABLE m; CREATE OR REPLACE TEMP MACRO m(a) AS -a; DROP MACRO IF EXISTS absent")
    twins.check("SELECT f(3)", distributed=False)
    with pytest.raises(cutline.QueryError, match="absent does not exist"):
        twins.db.sql("DROP MACRO absent")


@pytest.mark.parametrize(
    "value",
    [
        "hello",
        "NULL",
        "-0.1::FLOAT",
        "1e300 / 3",
        "'it''s' || chr(0) || chr(10)",
        "{a: [1.5, NULL], b: TIMESTAMPTZ '2024-01-01 00:00:00+05', c: MAP {'k': '\\x00\\xFF'::BLOB}}",
        "(SELECT sum(a) FROM t)",
        "(SELECT list(a ORDER BY a DESC) FROM t WHERE a < 3)",
        "(FROM t WHERE a < 0)",
        "(SELECT 'b'::ENUM('b', 'a') FROM t LIMIT 1)",
    ],
)
def test_a_variable_has_duckdbs_value_and_type(twins, value):
    twins.table("t", "SELECT range AS a FROM range(100)", files=2)
    twins.both(f"SET VARIABLE v = {value}")
    twins.check("SELECT typeof(getvariable('v')), getvariable('v')::VARCHAR", distributed=False)


def test_a_query_that_runs_whole_has_the_connections_state(twins):
    odd = pa.table({"a b": ["NULL", None, " it's, [\\ \0", ""], "n": [[0.1], None, [], [None]], "x": [b"\xff'"] * 4})
    for connection in (twins.db, twins.duck):
        connection.register("odd", odd)
        connection.register("empty", odd.slice(0, 0))
    twins.both("""
        SET default_order = 'DESC'; SET VARIABLE v = 2; CREATE TEMP MACRO inside() AS getvariable('v');
        CREATE TEMP MACRO outside() AS 2 * inside();
        CREATE TEMP VIEW w AS SELECT *, outside() FROM (FROM odd UNION ALL FROM empty)
    """)
    report = twins.check("FROM w ORDER BY 1 LIMIT (SELECT count(*) FROM w)", ordered=True, distributed=False)
    assert "whole query" in report["stages"][0]["serial_reason"]


def test_a_variables_subquery_runs_on_the_cluster(db):
    db.sql("SET VARIABLE v = (SELECT max(range) + $n FROM range(31337))", {"n": 1})
    assert any("range(31337)" in job["sql"] and job["state"] == "succeeded" for job in db.jobs())
    assert rows(db, "SELECT getvariable('v')") == [(31337,)]


@pytest.mark.parametrize(
    ("sql", "name", "value"),
    [
        ("SET partitions TO 2 * 4", "partitions", "8"),
        ("set SESSION \"Split_Bytes\" = '64MB'", "split_bytes", "64000000"),
        ("SET broadcast_bytes = '1 KiB'", "broadcast_bytes", "1024"),
        ("SET broadcast_bytes = 1e6", "broadcast_bytes", "1000000"),
        ("SET refuse_large_serial = on", "refuse_large_serial", "True"),
        ("SET timeout_seconds = 0.5", "timeout_seconds", "0.5"),
        ("SET TIME ZONE 'america/new_york'", "timezone", "America/New_York"),
        ("SET partitions = 3; RESET partitions", "partitions", "0"),
    ],
)
def test_set(db, sql, name, value):
    assert not db.sql(sql).has_rows
    assert setting(db, name) == value


def test_a_tuning_setting_is_ignored_with_a_notice(db):
    before = rows(db, "SHOW threads")
    with pytest.warns(cutline.CutlineWarning, match="threads is ignored"):
        assert len(db.sql("SET threads = 7").notices) == 1
    assert rows(db, "SHOW threads") == before


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELEC 1", "syntax error"),
        ("SELECT 1 +\nFROM", "LINE 2"),
        ("SELECT 'unclosed", "unterminated"),
        ("FROM 'absent.parquet'", "absent.parquet"),
        ("SELECT 1\0", "NUL"),
        ("SELECT '\ud800'", "Unicode"),
        ("SET partitions = -1", "at least 0"),
        ("SET partitions = 1.5", "whole number"),
        ("SET partitions = 'many'", "must be a number"),
        ("SET partitions = NULL", "cannot be NULL"),
        ("SET partitions = 1000000", "limited to 4096"),
        ("SET partitions", "expected = or TO"),
        ("SET timeout_seconds = 'nan'", "at least 0"),
        ("SET split_bytes = '64 MX'", "such as '64MB'"),
        ("SET refuse_large_serial = 2", "true or false"),
        ("SET TimeZone = 'Mars/Olympus'", "Mars/Olympus"),
        ("SET default_order = sideways", "(?i)sideways"),
        ("SET partition = 1", "Did you mean partitions"),
        ("SET GLOBAL partitions = 1", "belongs to a connection"),
        ("SET enable_external_access = true", "cannot change the engine"),
        ("RESET lock_configuration", "cannot change the engine"),
        ("SET search_path = 'a,b'", "several schemas"),
        ("USE nowhere", "No catalog . schema"),
        ("FROM enable_logging()", "cannot change the engine"),
        ('CREATE MACRO m() AS TABLE FROM system.main."ENABLE_PROFILING" /**/ ()', "cannot change the engine"),
        ("ATTACH ':memory:' AS other", "ATTACH is not supported .* CREATE VIEW"),
        ("/* a */ install spatial", "INSTALL spatial is not supported"),
        ("LOAD spatial", "LOAD spatial is not supported"),
        ("PRAGMA enable_profiling", "PRAGMA enable_profiling is not supported"),
        ("PRAGMA enable_external_access = true", "cannot change the engine"),
        ("CALL range(1)", "CALL is not supported"),
        ("ALTER SEQUENCE s RENAME TO t", "ALTER SEQUENCE is not supported"),
        ("CREATE OR REPLACE PERSISTENT SECRET (TYPE s3)", "CREATE SECRET is not supported"),
        ("DROP SCHEMA main CASCADE", "internal system entry"),
        ("EXPLAIN ANALYZE ATTACH ':memory:'", "ATTACH is not supported"),
        ("EXPLAIN (FORMAT JSON) SELECT 1", "no option but ANALYZE"),
        ("CREATE VIEW elsewhere.v AS SELECT 1", "Schema with name elsewhere does not exist"),
        ("CREATE VIEW v AS SELECT ?", "cannot have parameters"),
        ("CREATE VIEW v AS PIVOT t ON a", "must list its values"),
        ("SET VARIABLE v = 1); ATTACH ':memory:'; SELECT (1", "ATTACH is not supported"),
        ("SELECT " + "(" * 201 + "1" + ")" * 201, "more than 200 deep"),
        ("SELECT " + "1 + " * 5000 + "1", "depth limit of 1000"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_refusals(db, sql, message):
    with pytest.raises(cutline.QueryError, match=message):
        db.sql(sql)


@pytest.mark.parametrize("padding", ["", "/*" + " " * 20_000 + "*/"], ids=["short", "long"])
@pytest.mark.parametrize("opening", ["", "EXPLAIN ANALYZE ", "CREATE TEMP VIEW v AS "])
def test_a_query_cannot_hide_a_write(db, tmp_path, opening, padding):
    with pytest.raises(cutline.QueryError, match="COPY inside WITH"):
        db.sql(f"{opening}WITH c AS (COPY (SELECT 1) TO '{tmp_path}/x.csv') SELECT {padding} 1")
    assert list(tmp_path.iterdir()) == []


def test_the_limit_on_size(db):
    assert rows(db, "SELECT 1 --".ljust(limits.SQL_BYTES)) == [(1,)]
    with pytest.raises(cutline.QueryError, match="the limit is 8,388,608") as refusal:
        db.sql("SELECT 1 --".ljust(limits.SQL_BYTES + 1))
    assert refusal.value.kind is cutline.ErrorKind.RESOURCE


def test_a_script_stops_at_its_first_error_and_keeps_what_came_before(db):
    with pytest.raises(cutline.QueryError, match="on purpose"):
        db.sql("SET partitions = 2; SELECT error('on purpose') FROM range(3); SET partitions = 3")
    assert setting(db, "partitions") == "2"
    assert not db.sql("-- nothing;").has_rows


@pytest.mark.parametrize(
    "sql",
    [
        "PIVOT t ON a USING sum(x)",
        "PIVOT t ON a, b USING sum(x) AS total, count(*) AS n GROUP BY g ORDER BY g LIMIT 2",
        "PIVOT_WIDER t ON b || '!', a IN (9, 10) USING max(x) GROUP BY g",
        "PIVOT t ON a IN (SELECT DISTINCT a FROM t WHERE a > 8 ORDER BY a DESC) USING sum(x) GROUP BY g",
        "PIVOT t ON CASE WHEN a IN (8, 9) THEN 'low' ELSE 'high' END USING sum(x) GROUP BY g",
        "PIVOT t ON a + 1 IN (10) USING sum(x) GROUP BY g",
        "PIVOT t ON x / 400 > 1, DATE '2024-01-01' + a::INT USING count(*) GROUP BY g",
        "PIVOT t JOIN (SELECT 9 AS k, 'nine' AS name) n ON a = k ON name USING sum(x) GROUP BY g",
        "PIVOT (FROM t WHERE a > 99) ON a USING sum(x) GROUP BY g",
        "PIVOT (SELECT g, NULL::INT AS a, x FROM t) ON a USING sum(x), min(x)",
        "WITH u AS (FROM t WHERE a > 8), w AS MATERIALIZED (FROM u) PIVOT w ON a USING sum(x) GROUP BY g",
        "WITH u AS (FROM t WHERE a > 8), p AS (PIVOT u ON a USING sum(x) GROUP BY g) SELECT * FROM p",
        'PIVOT (PIVOT t ON a USING sum(x) GROUP BY g, b) ON b USING sum("9") GROUP BY g',
        "FROM t PIVOT (sum(x) FOR a IN (8, 9) GROUP BY g)",
    ],
)
def test_pivot(twins, sql):
    columns = "range % 3 AS g, nullif(7 + range % 4, 7) AS a, ['it''s', 'é'][1 + range % 7 % 2] AS b, range AS x"
    twins.table("t", f"SELECT {columns} FROM range(1000)", files=2)
    twins.set(partitions=2, split_bytes=1)
    twins.check(sql, distributed="a > 99" not in sql)


def test_describe_and_summarize(twins):
    twins.table("t", "SELECT range % 5 AS a, range::VARCHAR AS b FROM range(40)", files=2)
    for sql in ("DESCRIBE t", "DESC SELECT a + 0.5 FROM t", "SELECT column_name, min, max, count FROM (SUMMARIZE t)"):
        assert_same(twins.db.sql(sql).arrow(), twins.duck.sql(sql).to_arrow_table(), ordered=True)
    assert twins.db.sql("SUMMARIZE t").arrow()["avg"].to_pylist() == ["2.0", None]


def test_a_very_deep_expression_runs_whole(twins):
    twins.table("t", "SELECT range AS a FROM range(4)", files=2)
    report = twins.check(f"SELECT {' + '.join(['a'] * 300)} AS total FROM t", distributed=False)
    assert "nested more than 200 deep" in report["stages"][0]["serial_reason"]


def test_explain_analyze(twins):
    twins.table("t", "SELECT range AS a FROM range(100)", files=2)
    twins.set(partitions=4, split_bytes=1)
    text = twins.explain("ANALYZE FROM t ORDER BY a")
    for expected in ("-> range exchange on a: 2 tasks", "-> result: 4 tasks", "100 in, 100 out", "1.00 times"):
        assert expected in text
    assert "cuts    24 | 49 | 74" in text


def test_rejected_rows_reach_only_their_connection(db, other, tmp_path):
    (tmp_path / "a.csv").write_text("1\nx\n3\n")
    sql = f"FROM read_csv('{tmp_path}/a.csv', columns = {{n: 'INT'}}, header = false, store_rejects = true)"
    assert rows(db, sql) == [(1,), (3,)]
    assert rows(db, "SELECT line, csv_line FROM reject_errors") == [(2, "x")]
    with pytest.raises(cutline.QueryError, match="does not exist"):
        other.sql("FROM reject_errors")
