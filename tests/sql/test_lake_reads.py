"""Naming, scanning and pruning a Delta table that its own library wrote."""

import random
import shutil

import duckdb
import pytest
from deltalake import DeltaTable, write_deltalake

import cutline

ROWS = """SELECT id, DATE '2026-01-01' + id // 100 AS day, 'n' || id AS note
    FROM (SELECT range::INTEGER AS id FROM range(1000))"""
WHOLE = "WITH RECURSIVE r(n) USING KEY (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM recurring.r WHERE false) "


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Ten days of 100 ids. Version 1 deletes the multiples of 50, and leaves the old files."""
    folder = tmp_path_factory.mktemp("lake") / "events"
    write_deltalake(folder, duckdb.sql(ROWS).to_arrow_table(), partition_by=["day"])
    DeltaTable(folder).delete("id % 50 = 0")
    return folder


@pytest.fixture
def events(twins, written):
    twins.duck.execute(f"CREATE TABLE t AS FROM ({ROWS}) WHERE id % 50 != 0")
    twins.db.sql(f"CREATE TEMP VIEW t AS FROM '{written}'")
    return written


def one(db, sql, parameters=None):
    (row,) = db.sql(sql, parameters).arrow().to_pylist()
    return tuple(row.values())


@pytest.mark.parametrize("lead", ["", WHOLE], ids=["distributed", "whole"])
@pytest.mark.parametrize(
    ("source", "rows"),
    [
        ("'{}' WHERE events.id >= 0", 980),
        ("'{}/' AS e(a) WHERE e.a >= 0", 980),
        ("delta_scan('{}')", 980),
        ("delta_scan('{}', version = 0) AS e", 1000),
        ("'{}' AT (VERSION => 1 - 1) WHERE events.id >= 0", 1000),
        ("'{}' e AT (VERSION => 0) ANTI JOIN t ON e.id = t.id", 20),
        ("'{}' AT (TIMESTAMP => now())", 980),
        ("read_parquet('{}')", 980),
        ("'{}/**/*.parquet'", 980),
        ("'{}/day=2026-01-0[12]/*.parquet'", 196),
        ("'{}/day=2026-01-03'", 98),
        ("query('FROM delta_scan(''{}'')')", 980),
    ],
)
def test_every_way_to_name_a_table_gives_its_live_rows(db, events, lead, source, rows):
    sql = f"{lead}SELECT count(day) FROM {'r, ' if lead else ''}{source.format(events)}"
    assert ("the whole query" in str(db.sql(f"EXPLAIN {sql}").arrow())) == bool(lead)
    assert one(db, sql) == (rows,)


def test_a_path_and_a_version_may_be_parameters(db, events):
    assert one(db, "SELECT count(*) FROM delta_scan(?, version := ?)", [str(events), 0]) == (1000,)
    assert db.sql(f"DESCRIBE '{events}'").arrow()["column_name"].to_pylist() == ["id", "day", "note"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("delta_scan('{}', filename = true)", "option filename is not supported"),
        ("delta_scan('{}', version = NULL)", "cannot be NULL"),
        ("delta_scan('{}/day=2026-01-01')", "There is no Delta table"),
        ("'{}' AT (VERSION => 7)", "version 7"),
        ("t AT (VERSION => 0)", "no Delta or Iceberg table"),
        ("'{}/day=1999*/*.parquet'", "No files of the Delta table"),
        ("read_csv('{}')", "is a Delta Lake table"),
    ],
)
def test_a_wrong_name_is_refused_with_its_cause(db, events, source, message):
    with pytest.raises(cutline.QueryError, match=message):
        db.sql(f"FROM {source.format(events)}")


def test_a_view_sees_the_latest_version_each_time(db, written, tmp_path):
    folder = shutil.copytree(written, tmp_path / "copy")
    db.sql(f"CREATE TEMP VIEW v AS FROM '{folder}'")
    assert one(db, "SELECT count(*) FROM v") == (980,)
    DeltaTable(folder).delete()
    assert one(db, "SELECT count(*), max(day) FROM v") == (0, None)


def test_the_greatest_few_values_of_a_partition_column_keep_their_repeats(db, written):
    assert one(db, f"SELECT max(day, 3)::VARCHAR[] FROM '{written}'") == (["2026-01-10"] * 3,)


@pytest.mark.parametrize(
    ("sql", "days"),
    [
        ("FROM t WHERE day = (SELECT max(day) FROM d)", [8]),
        ("FROM t WHERE day = (SELECT max(day) FROM t WHERE day < '2026-01-04')", [3]),
        ("SELECT month(day), min(day), max(day) FROM t GROUP BY ALL", []),
        ("FROM t WHERE day > (SELECT max(day) - 1 FROM d)", [8, 9, 10]),
        ("FROM t WHERE id <= (SELECT min(id) FROM d)", [1, 2]),
        ("FROM t WHERE id IN (SELECT id FROM d)", [2, 8]),
        ("FROM t JOIN d USING (day) WHERE d.id < 500", [2]),
        ("FROM d LEFT JOIN t ON t.id = d.id::BIGINT", [2, 8]),
        ("FROM (SELECT day, count(*) FROM t GROUP BY day) JOIN d USING (day)", [2, 8]),
        ("FROM t JOIN d USING (day) WHERE d.id < 0", []),
    ],
)
def test_files_that_a_subquery_or_a_join_rules_out_are_never_opened(twins, events, tmp_path, sql, days):
    folder = shutil.copytree(events, tmp_path / "copy")
    for day in set(range(1, 11)).difference(days):
        shutil.rmtree(folder / f"day=2026-01-{day:02}")
    twins.db.sql(f"CREATE OR REPLACE TEMP VIEW t AS FROM '{folder}'")
    twins.table("d", f"FROM ({ROWS}) WHERE id IN (101, 799)")
    twins.check(sql, distributed=False)


def test_generated_joins_lose_no_row_to_pruning(twins, events, request):
    pruned = 0
    for seed in range(request.config.getoption("--fuzz-cases") // 5):
        draw = random.Random(seed)
        ids = [draw.choice(["NULL", draw.randrange(-1, 11) * 100 + draw.choice([0, 1, 99])]) for _ in range(3)]
        keys = f"SELECT id, DATE '2026-01-01' + id // 100 AS day, 'n' || id AS note FROM unnest({ids}::INT[]) AS u(id)"
        twins.view("d", keys.replace("'NULL'", "NULL"))
        kind = draw.choice(["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
        left, right = draw.sample(["t", "d"], 2)
        operators = ["=", "=", "IS NOT DISTINCT FROM", "<", ">=", "!="]
        on = " AND ".join(f"t.{c} {draw.choice(operators)} d.{c}" for c in draw.sample(["id", "day", "note"], 2))
        report = twins.check(f"FROM {left} {kind} JOIN {right} ON {on}", distributed=False)
        pruned += "files that may match" in str(report["stages"])
    assert pruned


def test_a_glob_is_refused_where_plain_files_would_mislead(db, tmp_path):
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path / "m", duckdb.sql(ROWS).to_arrow_table(), configuration=mapped)
    assert one(db, f"SELECT sum(id) FROM '{tmp_path}/m'") == (499500,)
    with pytest.raises(cutline.QueryError, match="has column mapping"):
        db.sql(f"FROM '{tmp_path}/m/**/*.parquet'")


@pytest.mark.parametrize("lead", ["", WHOLE], ids=["distributed", "whole"])
def test_deletion_vectors_are_applied_and_a_glob_over_them_is_refused(db, request, lead):
    folder = request.config.getoption("--lake-tables")
    if not folder or not (folder := folder.resolve()).is_dir():
        pytest.skip("needs --lake-tables")
    also = ", r" if lead else ""
    deleted = folder / "delta/table-with-dv-small"
    assert one(db, f"{lead}SELECT list(value ORDER BY value) FROM '{deleted}'{also}") == ([*range(1, 9)],)
    with pytest.raises(cutline.QueryError, match="has deletion vectors"):
        db.sql(f"{lead}FROM '{deleted}/*.parquet'{also}")


def test_columns_may_have_the_names_of_a_readers_own(twins):
    columns = 'filename VARCHAR, file_row_number INTEGER, c1 INTEGER, c0 STRUCT(a INTEGER, "b ""c" DOUBLE[]), v VARIANT'
    twins.both(f"CREATE TEMP TABLE odd ({columns})")
    twins.both(
        "INSERT INTO odd VALUES ('x', 7, NULL, (1, ['nan']), 1), ('y', 8, 2, NULL, 'a'), (NULL, 0, 3, NULL, NULL)"
    )
    twins.both("DELETE FROM odd WHERE filename = 'y'")
    for where in "true", "c1 IS NULL", "c1 IS NOT NULL", "c0.a = 1", "filename > 'a'", "file_row_number = 7":
        twins.check(f"SELECT * REPLACE (v::VARCHAR AS v) FROM odd WHERE {where}", distributed=False)
        twins.check(f"{WHOLE}SELECT c0, filename FROM odd, r WHERE {where}", distributed=False)
