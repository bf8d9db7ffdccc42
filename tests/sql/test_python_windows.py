"""Python window functions, against DuckDB's built-in windows and pandas."""

import os
from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import cutline
from cutline import QueryError
from tests.oracle import Twins, assert_same, most_rows_in, outputs, serial_reasons

ROWS = 3000
EVENTS = f"""
SELECT i AS id, nullif(hash(i, 1) % 60, 7)::INT AS n, 'user-' || n AS u, nullif(hash(i, 2) % 900, 3)::INT AS t,
    CASE WHEN i % 2 = 0 THEN upper(u) ELSE u END AS cased, CASE WHEN i % 5 > 0 THEN 0 ELSE n END AS hot,
    nullif(hash(i, 3) % 40, 5)::BIGINT AS x
FROM range({ROWS}) r(i)"""
# DuckDB's own `lag` stands for the Python one.
LAG = "{lag}(x) OVER (PARTITION BY u ORDER BY t, id)"


def add_lag(db, type_):
    db.create_window_function("py_lag", lambda x: pa.concat_arrays([pa.nulls(1, x.type), x[:-1]]), [type_], type_)


@pytest.fixture(scope="module")
def shared(cluster, tmp_path_factory):
    """One connection, since each has workers of its own to start."""
    folder = tmp_path_factory.mktemp("events")
    with cutline.connect(cluster.address, token=cluster.token) as db, Twins(db, folder) as twins:
        twins.table("events", EVENTS, group_rows=1000)
        yield twins


@pytest.fixture
def events(shared):
    shared.set(partitions=8, split_bytes=1)
    add_lag(shared.db, "BIGINT")
    return shared


def check(twins, sql):
    result = twins.db.sql(sql.format(lag="py_lag"))
    assert_same(result.arrow(), twins.duck.sql(sql.format(lag="lag")).to_arrow_table(), label=sql)
    return result.report()


def test_an_ewma_is_that_of_pandas_and_is_spread(events):
    def ewma(values, alphas):
        return pd.Series(values.to_numpy(zero_copy_only=False)).ewm(alpha=alphas[0].as_py()).mean()

    events.db.create_window_function("ewma", ewma, ["DOUBLE", "DOUBLE"], "DOUBLE")
    result = events.db.sql("SELECT id, ewma(id % 17, 0.25) OVER (PARTITION BY u ORDER BY t DESC, id) AS e FROM events")
    frame = events.duck.sql("SELECT *, id % 17 AS v FROM events ORDER BY t DESC, id").df()
    frame["e"] = frame.groupby("u", dropna=False)["v"].transform(lambda each: each.ewm(alpha=0.25).mean())
    assert_same(result.arrow(), pa.Table.from_pandas(frame[["id", "e"]], preserve_index=False))
    assert most_rows_in(result.report()) <= ROWS / 3


@pytest.mark.parametrize(
    "over",
    [
        "PARTITION BY n ORDER BY t DESC NULLS FIRST, id",
        "PARTITION BY u, n % 2 ORDER BY x NULLS FIRST, id DESC",
        "PARTITION BY cased COLLATE nocase ORDER BY cased COLLATE nocase, id",
        "PARTITION BY n % 20 ORDER BY cased COLLATE nocase DESC, id",
        "PARTITION BY to_hours(n) ORDER BY [t, id]",
        "PARTITION BY id // 2 ORDER BY id",
    ],
)
def test_keys(events, over):
    assert most_rows_in(check(events, f"SELECT id, {{lag}}(x) OVER ({over}) AS y FROM events")) <= ROWS / 3


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, {lag}(x) OVER w AS a, {lag}(id) OVER w AS b FROM events WINDOW w AS (PARTITION BY u ORDER BY id)",
        f"SELECT id FROM events QUALIFY {LAG} > x AND row_number() OVER (PARTITION BY u ORDER BY t, id) < 9",
        f"WITH l AS MATERIALIZED (SELECT id, {LAG} AS y FROM events) SELECT a.id, b.y FROM l a JOIN l b ON a.y = b.id",
        "SELECT u, {lag}(count(*)) OVER (PARTITION BY u ORDER BY t % 7) AS y FROM events GROUP BY u, t % 7",
        f"SELECT id, {LAG} a, {{lag}}(x) OVER (PARTITION BY t ORDER BY id) b, rank() OVER (ORDER BY t) FROM events",
        f"SELECT id, {LAG} AS a, mode(n) OVER (PARTITION BY u ORDER BY id) AS b FROM events",
        f"SELECT id, {LAG} AS a, count(DISTINCT x) OVER (PARTITION BY u ORDER BY id) AS b FROM events",
        "SELECT id, TRY(y + 1) AS z FROM (SELECT id, {lag}(7::BIGINT) OVER (PARTITION BY u ORDER BY id) y FROM events)",
        "SELECT u, {lag}(first(x ORDER BY id)) OVER (PARTITION BY u ORDER BY t) AS y FROM events GROUP BY u, t",
        """SELECT id, (SELECT sum(y) FROM (
            SELECT {lag}(x) OVER (ORDER BY id) AS y FROM events i WHERE i.n = o.n)) AS s FROM events o WHERE id < 90""",
        f"SELECT {LAG} AS y FROM events WHERE x > 1000",
        f"SELECT {LAG} AS y FROM events WHERE id % 2 = 3",
    ],
)
def test_shapes(events, sql):
    assert serial_reasons(check(events, sql)) == []


def test_windows_with_one_partition_share_an_exchange(events):
    inner = f"SELECT *, {LAG} AS y, sum(x) OVER (PARTITION BY u ORDER BY t, id) AS s FROM events"
    outer = f"SELECT u, s, {{lag}}(y + 1) OVER (PARTITION BY u ORDER BY id) AS z FROM ({inner})"
    assert len(outputs(check(events, f"SELECT u, sum(s * z) AS total FROM ({outer}) GROUP BY u"))) == 2


def test_a_hot_partition_stays_whole(events):
    over = "OVER (PARTITION BY hot ORDER BY id)"
    report = check(events, f"SELECT id, {{lag}}(x) {over} AS y, sum(x) {over} AS s FROM events")
    assert most_rows_in(report) >= ROWS * 0.8


@pytest.mark.parametrize("partitions", [0, 8])
def test_a_missing_key_is_one_partition_or_the_inputs_order(events, partitions):
    events.set(partitions=partitions)
    report = check(events, "SELECT id, {lag}(x) OVER (ORDER BY t, id) AS y FROM events")
    assert serial_reasons(report) == ["python py_lag has no PARTITION BY"]
    check(events, "SELECT id, {lag}(x) OVER () AS y FROM events")
    check(events, "SELECT id, {lag}(x) OVER () AS y FROM (FROM events ORDER BY t, id)")
    ours = events.db.sql("SELECT id, py_lag(x) OVER (PARTITION BY u) AS y FROM events").arrow()
    theirs = events.duck.sql("SELECT id, lag(x) OVER (PARTITION BY u ORDER BY id) AS y FROM events")
    assert_same(ours, theirs.to_arrow_table())


def test_a_limit_does_not_shorten_the_partition(events):
    events.db.create_window_function("size_of", lambda x: [len(x)] * len(x), ["BIGINT"], "BIGINT")
    assert events.db.sql("SELECT size_of(x) OVER () FROM events LIMIT 1").fetchall() == [(ROWS,)]


def test_views_and_writes(events, tmp_path):
    sql = f"SELECT id, {LAG} AS y FROM events"
    events.db.sql(f"CREATE TEMP VIEW lagged AS {sql.format(lag='py_lag')}")
    events.db.sql("CREATE TEMP TABLE kept AS FROM lagged WHERE id < 1000")
    events.db.sql("INSERT INTO kept FROM lagged WHERE id >= 1000")
    events.db.sql(f"COPY lagged TO '{tmp_path}/out.parquet'")
    for source in ("lagged", "kept", f"'{tmp_path}/out.parquet'"):
        assert_same(events.db.sql(f"FROM {source}").arrow(), events.duck.sql(sql.format(lag="lag")).to_arrow_table())


@pytest.mark.parametrize(
    ("type_", "value", "seen"),
    [
        ("INTERVAL", "to_months(t) + to_seconds(x)", "month_day_nano_interval"),
        ("UUID", "md5(u)::UUID", "string"),
        ("ENUM('a', 'b')", "chr(97 + t % 2)::ENUM('a', 'b')", "string"),
        ("TIMETZ", "('01:02:03+0' || t % 9)::TIMETZ", "string"),
        ("HUGEINT", "x::HUGEINT << 80", "decimal128(38, 0)"),
        ("STRUCT(b BIT, d DECIMAL(9, 2))", "struct_pack(b := x::BIT, d := t::DECIMAL(9, 2))", "struct<b: string"),
    ],
)
def test_types_that_arrow_would_change(events, type_, value, seen):
    add_lag(events.db, type_)
    check(events, f"SELECT id, ({{lag}}({value}) OVER (PARTITION BY u ORDER BY id))::VARCHAR AS y FROM events")
    events.db.create_window_function("seen", lambda x: [str(x.type)] * len(x), [type_], "VARCHAR")
    [(name,)] = events.db.sql(f"SELECT DISTINCT seen({value}) OVER (PARTITION BY n % 2) FROM events").fetchall()
    assert name.startswith(seen)


def test_scalar_python_functions_around_it(events):
    for each in (events.db, events.duck):
        each.create_function("twice", lambda x: pc.add(x, x), ["BIGINT"], "BIGINT", type="arrow")
    check(events, "SELECT id, twice({lag}(twice(x)) OVER (PARTITION BY twice(n) ORDER BY id)) AS y FROM events")


def test_a_function_with_side_effects_runs_once_for_each_row(events):
    def noise(x):
        return [int.from_bytes(os.urandom(6)) for _ in x]

    events.db.create_window_function("noise", noise, ["BIGINT"], "BIGINT", side_effects=True)
    noisy = "SELECT id, noise(x) OVER (PARTITION BY u) AS y FROM events"
    assert events.db.sql(f"WITH c AS ({noisy}) SELECT count(*) FROM c JOIN c d USING (id, y)").fetchall() == [(ROWS,)]


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("SELECT py_lag(x) OVER (ORDER BY id ROWS 2 PRECEDING) FROM events", "py_lag takes no frame"),
        ("SELECT py_lag(x) OVER (ROWS UNBOUNDED PRECEDING) FROM events", "takes no frame"),
        ("SELECT py_lag(x) OVER (ORDER BY id RANGE UNBOUNDED PRECEDING EXCLUDE TIES) FROM events", "takes no frame"),
        ("SELECT py_lag(DISTINCT x) OVER (ORDER BY id) FROM events", "takes no DISTINCT"),
        ("SELECT py_lag(x) FILTER (x > 1) OVER (ORDER BY id) FROM events", "takes no FILTER"),
        ("SELECT py_lag(x ORDER BY t) OVER (ORDER BY id) FROM events", "takes no ORDER BY among its arguments"),
        ("CREATE TEMP VIEW v AS SELECT py_lag((x) ORDER BY t) OVER () FROM events; FROM v", "takes no ORDER BY"),
        ("SELECT py_lag(x) FROM events", "py_lag needs OVER"),
        ("SELECT py_lag(1)", "py_lag needs OVER"),
        ("SELECT u, py_lag(x) FROM events GROUP BY u", "py_lag needs OVER"),
        ("SELECT id, py_lag(x) FROM events", "py_lag needs OVER"),
        ("FROM events WHERE py_lag(x) > 1", "py_lag needs OVER"),
        ("SELECT py_lag(u) OVER () FROM events", r"py_lag\(VARCHAR\)"),
        ("SELECT u::VARIANT, py_lag(x) OVER (ORDER BY id) FROM events ORDER BY id", "py_lag cannot run.*VARIANT"),
        (
            "WITH RECURSIVE r(i) AS (SELECT 1::BIGINT UNION SELECT py_lag(i) OVER () FROM r) FROM r",
            "py_lag cannot run in the repeated part of a recursion",
        ),
    ],
)
def test_what_cannot_run_is_refused(events, sql, problem):
    with pytest.raises(QueryError, match=problem):
        events.db.sql(sql).arrow()


def test_it_needs_a_parameter(db):
    with pytest.raises(QueryError, match="needs a parameter"):
        db.create_window_function("nothing", lambda: [], [], "BIGINT")


@pytest.mark.parametrize(
    ("function", "type_", "problem"),
    [
        (lambda x: x[1:], "BIGINT", "rows"),
        (lambda x: ["many"] * len(x), "BIGINT", "many"),
        (lambda x: [0.5] * len(x), "BIGINT", "0.5"),
        (lambda x: ["many"] * len(x), "UUID", "many"),
        (lambda x: 1 / 0, "BIGINT", "ZeroDivisionError"),
    ],
)
def test_a_wrong_answer_names_the_function(events, function, type_, problem):
    events.db.create_window_function("faulty", function, ["BIGINT"], type_)
    with pytest.raises(QueryError, match="faulty") as raised:
        events.db.sql("SELECT faulty(x) OVER () FROM events").arrow()
    assert problem in str(raised.value)


@pytest.mark.parametrize(
    ("answer", "type_", "message"),
    [
        ({0: 7, 1: 8}, "BIGINT", "returned a dict"),
        ("ab", "VARCHAR", "returned a str"),
        ([date(2024, 1, 2), datetime(2024, 1, 2, 3)], "TIMESTAMP", "mixed dates with datetimes"),
    ],
)
def test_an_answer_that_arrow_would_misread_is_refused(shared, answer, type_, message):
    shared.db.create_window_function("misread", lambda _: answer, ["BIGINT"], type_)
    with pytest.raises(QueryError, match=message):
        shared.db.sql("SELECT misread(range) OVER (ORDER BY range) FROM range(2)")
