from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import duckdb
import pandas as pd
import pytest

import cutline

EAST = timezone(timedelta(hours=5, minutes=30))
MIXED = [
    *(1, -(2**31), 2**31, 2**63, 2**64, -(2**70), True, None, 0.1, -0.0, 1e300, float("nan"), float("-inf")),
    *("it's", "", "a\0b", b"\x00\xff", Decimal("1.50"), Decimal("1.5"), Decimal("-0.001"), Decimal("1E+3")),
    *(date(1, 2, 3), datetime(2024, 1, 2, 3, 4, 5, 6), datetime(2024, 1, 2, tzinfo=EAST), datetime.now(UTC)),
    *(time(1, 2), time(1, 2, tzinfo=EAST), timedelta(-1, 5), UUID(int=7), [1, None], [], ["a,b", "NULL"], {"x": [1.5]}),
]
KEYED = "k INTEGER UNIQUE, v VARCHAR, n INTEGER DEFAULT 7"
REPEATS = [(1, "a", 1), (2, "b", 2), (1, "c", 3), (None, "d", 4), (0, "e", 5), (None, "f", 6), ("1", None, 7)]
INSERT = "INSERT INTO t VALUES (?, ?, ?)"


def both(db, columns, sql, rows, keys=1):
    """Returns the statements of the jobs that had tasks."""
    with duckdb.connect() as duck:
        duck.execute("SET TimeZone = 'UTC'")
        for run in duck.execute, db.sql:
            run(f"SET TimeZone = 'UTC'; CREATE TEMP TABLE t ({columns})")
            run(f"INSERT INTO t (k) FROM range({keys})")
        duck.executemany(sql, rows)
        before = {job["id"] for job in db.jobs()}
        db.executemany(sql, iter(rows))
        jobs = [job for job in db.jobs() if job["id"] not in before and db.report(job["id"])["stages"]]
        query = "SELECT CAST(t AS VARCHAR) AS row FROM t" + " ORDER BY ALL" * (
            "UPDATE" in sql or "INSERT INTO" not in sql
        )
        assert db.sql(query).arrow()["row"].to_pylist() == [row for (row,) in duck.sql(query).fetchall()]
    return jobs


@pytest.mark.parametrize(
    ("columns", "sql", "rows"),
    [
        ("k INT, v TEXT, type TEXT", "INSERT INTO t VALUES ($1, $2, typeof($2))", list(enumerate(MIXED))),
        ("k INT, d DECIMAL(9, 1)", "INSERT INTO t VALUES (?, ?)", [(v, v) for v in (2.5, "3", Decimal("2.55"), True)]),
        (
            "k INT, v TEXT DEFAULT 'x', w TEXT",
            "INSERT INTO t (w, v, k) VALUES (upper($w) || $k, DEFAULT, $k + 1), ('b', $w, $k)",
            [{"k": 1, "w": "a"}, {"w": None, "k": 2.5}, {"k": None, "w": "c"}],
        ),
        ("k INT", "INSERT INTO t VALUES (4)", [(), ()]),
        ("k INT, d DATE, l INT[]", INSERT, [(pd.NA, pd.NaT, [pd.NA, 1]), (1, date(2024, 1, 2), pd.NA)]),
    ],
)
def test_an_insert_is_one_job_with_duckdbs_values(db, columns, sql, rows):
    assert len(both(db, columns, sql, rows)) == 1


@pytest.mark.parametrize(
    "sql",
    [
        f"{INSERT} ON CONFLICT DO NOTHING",
        "INSERT OR REPLACE INTO t VALUES (?, ?, ?)",
        f"{INSERT} ON CONFLICT (k) DO UPDATE SET v = excluded.v",
    ],
)
def test_repeated_keys_need_no_more_jobs(db, sql):
    assert len(both(db, KEYED, sql, REPEATS * 20)) <= 4


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        (f"{INSERT} ON CONFLICT DO UPDATE SET n = n * 10 + excluded.n WHERE excluded.n < 7", REPEATS),
        ("INSERT INTO t VALUES (?, (SELECT count(*) FROM t), 1)", [(1,), (2,)]),
        ("INSERT INTO t (k, v) VALUES (?, {'a': 1, 'b': 2}[?])", [(1, "a"), (2, "b")]),
        ("UPDATE t SET k = ? WHERE k = ?", [(1, 0), (2, 1)]),
    ],
)
def test_a_set_sees_what_the_earlier_ones_did(db, sql, rows):
    both(db, KEYED, sql, rows)


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("UPDATE t SET v = ?, n = n * 10 + ? WHERE t.k = ?", [(k or "a", k % 3, k) for k in (*range(60), 0, 2**40)]),
        ("DELETE FROM t WHERE k = $k AND n = $n", [{"k": k, "n": 7} for k in (*range(0, 99, 2), "5", None, 2)]),
    ],
)
def test_changes_by_key_are_made_together(db, sql, rows):
    assert len(both(db, KEYED, sql, rows, keys=100)) < 12


@pytest.mark.parametrize(
    ("sql", "rows", "error"),
    [
        ("INSERT INTO t VALUES (?, ?)", [(1, 1), (1, 2)], "Duplicate key"),
        ("INSERT INTO t VALUES (?, ?)", [(1, 1), (2, "x")], "Could not convert string 'x'"),
        ("INSERT INTO t VALUES (?, ?)", [(1, 1), (2,)], r"No value was given for parameter \$2"),
        ("INSERT INTO t VALUES (?, ?)", [(1, 1), (2, 2, 2)], "takes 2 parameter"),
        ("INSERT INTO t VALUES (?, ?)", [], "non-empty"),
        ("INSERT INTO t VALUES (?, ?)", [1, 2], "each set of parameters"),
        ("INSERT OR REPLACE INTO t VALUES (?, ?)", [(1, 1), (1, None), (1, 2)], "NOT NULL"),
        ("INSERT INTO t SELECT ?, ? FROM range(1)", [(1, 1), (2, None)], "NOT NULL"),
    ],
)
def test_an_error_changes_nothing(db, sql, rows, error):
    db.sql("CREATE TEMP TABLE t (k INTEGER PRIMARY KEY, n INTEGER NOT NULL)")
    with pytest.raises(cutline.QueryError, match=error):
        db.executemany(sql, rows)
    assert db.sql("FROM t").num_rows == 0


def test_a_random_key_is_drawn_once_for_each_set(db):
    db.sql("CREATE TEMP TABLE t (k INTEGER PRIMARY KEY, n INTEGER)")
    sql = "INSERT INTO t VALUES (floor(random() * 2), ?) ON CONFLICT DO UPDATE SET n = n + excluded.n"
    db.executemany(sql, [(10**at,) for at in range(5)])
    assert sum(db.sql("FROM t").arrow()["n"].to_pylist()) == 11_111


def test_many_sets_commit_once_and_in_order(db):
    db.sql("CREATE TABLE many_sets (k BIGINT, v VARCHAR)")
    result = db.executemany("INSERT INTO many_sets VALUES (?, ?)", ((k, "x" * 200) for k in range(50_000)))
    assert result.arrow().to_pylist() == [{"Count": 50_000}]
    assert db.sql("SELECT k FROM many_sets AT (VERSION => 1)").arrow()["k"].to_pylist() == list(range(50_000))
    db.sql("DROP TABLE many_sets")


def test_a_replaced_row_keeps_the_spelling_of_its_key(db):
    both(db, "k TEXT COLLATE NOCASE PRIMARY KEY, v INT", "INSERT OR REPLACE INTO t VALUES (?, ?)", [("a", 1), ("A", 2)])


def test_a_macro_cannot_change_the_types_of_the_values(db):
    db.sql("CREATE TEMP MACRO typeof(x) AS 'INTEGER'")
    both(db, "k DOUBLE", "INSERT INTO t VALUES (?)", [(1.25,)])
