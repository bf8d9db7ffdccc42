"""Each form of INSERT, COPY FROM, UPDATE, DELETE and MERGE, beside DuckDB."""

from contextlib import nullcontext

import pytest

import cutline
from tests.sql.changing import change, rows

KEYED = "k INTEGER PRIMARY KEY, v INTEGER DEFAULT 7 CHECK (v < 100), w VARCHAR NOT NULL DEFAULT 'x'"
PLAIN = "k INTEGER, v INTEGER DEFAULT 7, w VARCHAR"
MERGE = "MERGE INTO t USING s ON t.k = s.k WHEN"
SEQUENCES = {
    "insert": (
        KEYED,
        "INSERT INTO t (w, k) VALUES ('q', 4), (DEFAULT, '5')",
        "INSERT INTO t BY NAME SELECT 'n' AS W, 6 AS k",
        "WITH n(a) AS (SELECT 7), m AS MATERIALIZED (FROM n) INSERT INTO t (k) SELECT a FROM m",
        "INSERT INTO t (k, v) (VALUES (8, DEFAULT))",
        "INSERT INTO t DEFAULT VALUES",
        "INSERT INTO t (k) VALUES (9), (9)",
        "INSERT INTO t (k) SELECT k FROM s WHERE v = 10",
        "INSERT INTO t VALUES (9, 100, 'a')",
        "INSERT INTO t VALUES (9, 1, NULL)",
        "INSERT INTO t VALUES (9, 'a', 'a')",
        "INSERT INTO t VALUES (9)",
        "INSERT INTO t (k, k) VALUES (9, 9)",
        "INSERT INTO t (z) VALUES (9)",
    ),
    "conflicts": (
        KEYED,
        "INSERT OR IGNORE INTO t (k, v) VALUES (1, 500), (4, 1), (4, 2)",
        "INSERT OR REPLACE INTO t (k, v) VALUES (1, 50), (1, 51), (5, 1), (5, 2)",
        "INSERT OR REPLACE INTO t (k) VALUES (1)",
        "INSERT INTO t AS z (k, w) VALUES (1, NULL) ON CONFLICT (k) DO UPDATE SET v = z.v - v + excluded.v",
        "INSERT INTO t (k) VALUES (1), (2), (6) ON CONFLICT DO UPDATE SET w = DEFAULT WHERE v < excluded.v",
        "INSERT INTO t (k) VALUES (1) ON CONFLICT DO UPDATE SET k = 2",
        "INSERT INTO t (k) VALUES (1) ON CONFLICT DO UPDATE SET k = 9",
        "INSERT INTO t (k) VALUES (2) ON CONFLICT DO UPDATE SET v = 100",
        "INSERT INTO t (k) VALUES (1) ON CONFLICT (v) DO NOTHING",
    ),
    "two keys": (
        "k INTEGER UNIQUE, v INTEGER UNIQUE, w VARCHAR",
        "INSERT OR IGNORE INTO t (k, v) VALUES (1, 5), (5, 2), (6, 6), (6, 7), (8, 6), (NULL, NULL), (NULL, NULL)",
        "INSERT OR IGNORE INTO t (k, v) VALUES (10, 10), (10, 11), (12, 11)",
        "INSERT OR REPLACE INTO t (k, v) VALUES (1, 5)",
        "INSERT INTO t (k, v) VALUES (7, 1) ON CONFLICT (k) DO NOTHING",
        "INSERT INTO t (k, v) VALUES (NULL, 20), (NULL, 21), (1, 2) ON CONFLICT (k) DO UPDATE SET w = 'z'",
    ),
    "collated key": (
        "k INTEGER, v INTEGER, w VARCHAR COLLATE nocase PRIMARY KEY",
        "INSERT OR IGNORE INTO t (w) VALUES ('A')",
        "INSERT INTO t (w) VALUES ('A')",
        "UPDATE t SET v = 9 WHERE w = 'B'",
        "UPDATE t SET w = 'A' WHERE k = 1",
    ),
    "update": (
        KEYED,
        "UPDATE t SET k = k + 1",
        "UPDATE t SET k = 2",
        "UPDATE t x SET (v, w) = (x.v + 1, DEFAULT) WHERE k IS DISTINCT FROM 2",
        "UPDATE t SET w = CASE WHEN v IS DISTINCT FROM 3 THEN 'p' END",
        "UPDATE main.t SET v = main.t.v + (SELECT max(v) FROM s WHERE s.k < t.k)",
        "UPDATE t SET v = 1 FROM s, range(2) WHERE s.k = t.k - 1",
        "UPDATE t SET v = v + 99 WHERE k = 2",
        "UPDATE t SET v = nope WHERE false",
        "UPDATE t SET v = 1, v = 2",
        "UPDATE t SET v = sum(v)",
        "UPDATE t SET v = row_number() OVER ()",
        "UPDATE t SET v = unnest([1, 2])",
    ),
    "delete": (
        PLAIN,
        "DELETE FROM t WHERE v > NULL",
        "DELETE FROM t USING s WHERE s.k = t.k",
        "WITH most AS (SELECT max(k) AS k FROM t) DELETE FROM t WHERE k IN (FROM most)",
        "TRUNCATE t",
        "UPDATE t SET v = 1",
        f"{MERGE} NOT MATCHED THEN INSERT BY NAME",
        "DELETE FROM t",
    ),
    "merge": (
        PLAIN,
        f"{MERGE} MATCHED AND s.v = 10 THEN UPDATE SET v = 0 WHEN MATCHED THEN UPDATE SET w = 'twice'",
        f"{MERGE} NOT MATCHED BY SOURCE AND v = 2 THEN UPDATE SET v = v + 1 WHEN NOT MATCHED THEN DO NOTHING",
        f"{MERGE} MATCHED AND s.v > 10 THEN ERROR 'at ' || s.v",
        f"{MERGE} NOT MATCHED BY SOURCE THEN ERROR",
        f"{MERGE} NOT MATCHED THEN INSERT VALUES (k, t.v, 'a')",
        f"{MERGE} MATCHED THEN UPDATE",
        f"{MERGE} MATCHED THEN DELETE WHEN MATCHED THEN DO NOTHING",
        "MERGE INTO t USING main.s ON main.s.k = t.k WHEN MATCHED THEN UPDATE SET v = main.s.k",
        "MERGE INTO t USING s USING (k) WHEN NOT MATCHED THEN INSERT (k, v) VALUES (k, v)",
        f"{MERGE} MATCHED AND s.v = 10 THEN UPDATE BY NAME WHEN MATCHED AND s.v = 11 THEN DELETE",
        "MERGE INTO t USING (VALUES (2, 5, 'p'), (9, 9, 'q')) n(k, a, b) USING (k) "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        "MERGE INTO t USING s JOIN range(12) r(n) ON s.v = r.n ON t.k = s.k + r.n "
        "WHEN NOT MATCHED THEN INSERT (k, v) VALUES (s.k, n) WHEN NOT MATCHED BY SOURCE THEN DELETE",
    ),
    "a clause sees only its rows": (
        PLAIN,
        "UPDATE t SET w = '5' WHERE k = 1",
        f"{MERGE} MATCHED AND t.v > 0 THEN UPDATE SET v = t.w::INTEGER",
        "UPDATE t SET v = w::INTEGER + 1 WHERE k = 1",
        "UPDATE t SET v = w::INTEGER + 2 FROM s WHERE s.k = t.k",
    ),
    "whole rows": (
        PLAIN,
        "MERGE INTO t USING (VALUES (1, 1, 'a'), (2, 2, 'z')) n(k, v, w) USING (k) "
        "WHEN MATCHED AND t IS DISTINCT FROM n THEN UPDATE",
        "UPDATE t SET w = t::VARCHAR WHERE k = 1",
        "DELETE FROM t WHERE t = {k: 3, v: 3, w: 'c'}",
        "DELETE FROM t WHERE COLUMNS(*) IS NOT NULL",
    ),
}


@pytest.fixture
def make(twins):
    def make(columns):
        twins.both(f"CREATE TEMP TABLE t ({columns})")
        twins.both("INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c')")
        twins.view("s", "FROM (VALUES (1, 10), (1, 11), (30, 30), (30, 31)) AS s(k, v)")

    return make


@pytest.mark.parametrize("name", SEQUENCES)
def test_counts_errors_and_rows_are_duckdbs(twins, make, name):
    columns, *statements = SEQUENCES[name]
    make(columns)
    assert sum(change(twins, sql) or 0 for sql in statements)


def test_parameters(twins, make):
    make(KEYED)
    assert change(twins, "UPDATE t SET v = ?, w = ? WHERE k = ?", [5, "it's", 1]) == 1
    assert change(twins, "INSERT INTO t (k) VALUES (?), (?) ON CONFLICT DO UPDATE SET v = v + ?", [1, 4, 2]) == 2
    assert change(twins, "DELETE FROM t WHERE k = $key", {"key": 2}) == 1
    merge = "MERGE INTO t USING (SELECT ? AS k) USING (k) WHEN NOT MATCHED THEN INSERT VALUES (k, ?, ?)"
    assert change(twins, merge, [8, None, "p"]) == 1


def test_staged_values_keep_their_types(twins):
    values = "1::HUGEINT << 100, INTERVAL '-1 microsecond', '1:00:00+02'::TIMETZ, 'b'::ENUM('b', 'a'), [1, 2]::INT[2], "
    values += "{'a': [uuid '00000000-0000-0000-0000-000000000001']}, MAP {1: 'nan'::DOUBLE}, '101'::BIT, '[1]'::JSON"
    twins.view("s", f"FROM (SELECT range, {values} FROM range(3)) AS s(k, a, b, c, d, e, f, g, h, i)")
    twins.both("CREATE TEMP TABLE t AS FROM s WHERE k < 2")
    assert change(twins, f"{MERGE} MATCHED AND t.k = 1 THEN UPDATE WHEN NOT MATCHED THEN INSERT") == 2


def test_a_volatile_source_or_condition_is_evaluated_once(db):
    db.sql("CREATE TEMP TABLE t (k BIGINT PRIMARY KEY, v BIGINT)")
    for start in 0, 500:
        db.sql("INSERT INTO t SELECT range + ?, 0 FROM range(500)", [start])

    def count(sql):
        return db.sql(sql).arrow()[0][0].as_py()

    assert count("UPDATE t SET v = 1 WHERE random() < 0.5") == count("SELECT sum(v) FROM t")
    merged = count(
        "MERGE INTO t USING (SELECT DISTINCT (random() * 2000)::BIGINT AS k FROM range(900)) USING (k) "
        "WHEN MATCHED THEN UPDATE SET v = 2 WHEN NOT MATCHED THEN INSERT VALUES (k, 2)"
    )
    assert merged == count("SELECT count(DISTINCT k) FROM t WHERE v = 2")
    before = count("SELECT count(*) FROM t")
    assert before - count("DELETE FROM t WHERE random() < 0.5") == count("SELECT count(DISTINCT k) FROM t")


def test_copy_from(twins, make, tmp_path):
    make(KEYED)
    files = {
        "head.csv": "a,b,c\n4,4,007\n",
        "bare.txt": "p|5\nnone|6\n",
        "lines.json": '{"w": "j", "k": 7, "other": 1}\n',
        "array.json": '[{"k": 8}]',
        "bad.csv": "9,100,a\n",
        "v=1/nulls.csv": "k,v,w\n12,NA,a\n13,-,b\n",
        "v=1/array.json": '[{"k": 14, "w": "a"}]',
    }
    (tmp_path / "v=1").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    twins.duck.execute(f"COPY (SELECT 10 AS x, '11' AS y) TO '{tmp_path}/two.parquet'")
    for columns, name, options, count in [
        ("", "head.csv", "(HEADER)", 1),
        ("", "head.csv", "(HEADER)", None),
        ("", "v=1/nulls.csv", "(NULL ('NA', '-'))", 2),
        ("", "v=1/array.json", "", 1),
        ("(w, k)", "bare.txt", "(DELIMITER '|', HEADER false, NULL 'none')", None),
        ("(w, k)", "bare.txt", "(DELIMITER '|', HEADER false, NULL 'none', FORCE_NOT_NULL (w))", 2),
        ("", "lines.json", "", 1),
        ("(k)", "array.json", "(FORMAT json, ARRAY true)", 1),
        ("", "bad.csv", "", None),
        ("", "two.parquet", "", None),
        ("(k, v)", "two.parquet", "", 1),
    ]:
        assert change(twins, f"COPY t {columns} FROM '{tmp_path}/{name}' {options}") == count


@pytest.mark.parametrize(
    ("name", "text", "row", "notice"),
    [
        ("title.csv", "Report,\n,\nday,n\n2031-01-03,1\n", ("2031-01-03", "1"), None),
        ("hint.csv", "sep=,\nDay,N\n2031-01-03,1\n", ("2031-01-03", "1"), None),
        ("bare.csv", "2031-01-03,1\n", ("2031-01-03", "1"), None),
        ("lost.csv", "2031-01-02,NA\n2031-01-03,1\n", ("2031-01-03", "1"), "read as its header"),
        ("swapped.csv", "n,day\n2031-01-03,1\n", ("2031-01-03", "1"), "read by position"),
        ("dates.csv", "day,n\n3/1/2031,1\n", ("2031-01-03", "1"), "3/1/2031 was read day first"),
        ("points.csv", "day;n\n2031-01-03;1.200\n", ("2031-01-03", "1"), "1.200 was read as a fraction"),
        ("case.json", '{"day": "2031-01-03", "N": 1}', ("2031-01-03", None), 'is spelled "n"'),
    ],
)
def test_copy_from_skips_a_title_and_tells_how_it_read_a_doubtful_file(db, tmp_path, name, text, row, notice):
    (tmp_path / name).write_text(text)
    with pytest.warns(cutline.CutlineWarning, match=notice) if notice else nullcontext():
        result = db.sql(f"CREATE TEMP TABLE t (day DATE, n INT); COPY t FROM '{tmp_path}/{name}'")
    assert len(result.notices) == bool(notice)
    assert rows(db, "t") == {row: 1}


def test_a_file_as_the_source(twins, make, tmp_path):
    make(KEYED)
    twins.duck.execute(f"COPY (SELECT range AS k, 0 AS v FROM range(3, 6)) TO '{tmp_path}/fresh.parquet'")
    clauses = "WHEN MATCHED THEN UPDATE SET v = fresh.v WHEN NOT MATCHED THEN INSERT BY NAME"
    assert change(twins, f"MERGE INTO t USING '{tmp_path}/fresh.parquet' ON t.k = fresh.k {clauses}") == 3
    assert change(twins, f"MERGE INTO t USING '{tmp_path}/*.parquet' USING (k) WHEN MATCHED THEN DELETE") == 3


def test_a_column_cannot_pass_for_a_rows_place(db):
    with pytest.raises(cutline.QueryError, match="cutline_row"):
        db.sql("CREATE TEMP TABLE t AS SELECT 0 AS cutline_row")
    db.sql("CREATE TEMP TABLE t AS SELECT 0 AS cutline_hash FROM range(2)")
    with pytest.raises(cutline.QueryError, match="cutline_hash"):
        db.sql("DELETE FROM t WHERE random() < 0.5")


def test_returning_is_refused_by_name(db, make):
    make(PLAIN)
    with pytest.raises(cutline.QueryError, match=r"DELETE \.\.\. RETURNING is not supported"):
        db.sql("DELETE FROM t WHERE k = 1 RETURNING k")
    assert rows(db, "t").total() == 3
