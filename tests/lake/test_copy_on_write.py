"""Which files a change reads and rewrites."""

import os
import string

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake.transaction import AddAction

from tests.reading_back import below

ROWS = 20_000  # In each of four files.


@pytest.fixture(scope="module")
def cluster(nodes):
    return nodes


@pytest.fixture
def run(db, data):
    """Gives a statement's count, the numbers of the files that it removed, and the stages of its jobs."""
    folder = data / "cutline_tables"
    db.sql("CREATE OR REPLACE TABLE t (k BIGINT PRIMARY KEY, v BIGINT)")
    for start in range(0, 4 * ROWS, ROWS):
        db.sql(f"INSERT INTO t SELECT range, 0 FROM range({start}, {start + ROWS})")

    def files():
        paths = deltalake.DeltaTable(folder / "t").file_uris()
        return {path: pq.read_metadata(path).row_group(0).column(0).statistics.min // ROWS for path in paths}

    def run(sql):
        before = files()
        earlier = {job["id"] for job in db.jobs()}
        count = db.sql(sql).arrow()[0][0].as_py()
        stages = [stage for job in db.jobs() if job["id"] not in earlier for stage in db.report(job["id"])["stages"]]
        after = files()
        assert below(folder, ".temporary-*/staged-*") == []
        return count, sorted(before[path] for path in before.keys() - after.keys()), stages

    return run


def rows_read(stages):
    return sum(task["rows_in"] for stage in stages for task in stage["tasks"])


def shuffled(stages):
    return sum(stage["rows"] for stage in stages if stage["output"] != "result")


@pytest.mark.parametrize(
    "sql",
    [
        "MERGE INTO t USING {} AS s ON t.k = s.k WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT",
        "INSERT OR REPLACE INTO t FROM {}",
    ],
)
def test_an_upsert_reads_one_file_twice_and_shuffles_none(run, sql):
    count, removed, stages = run(sql.format(f"(SELECT range AS k, 1 FROM range({4 * ROWS - 10}, {4 * ROWS + 10}))"))
    assert (count, removed) == (20, [3])
    assert rows_read(stages) < 2.1 * ROWS
    assert shuffled(stages) < 200


def test_scattered_changes_are_not_shuffled_with_the_table(run):
    count, removed, stages = run(f"UPDATE t SET v = 1 FROM range(0, {3 * ROWS}, 1000) AS s(k) WHERE s.k = t.k")
    assert (count, removed) == (60, [0, 1, 2])
    assert shuffled(stages) < 400


@pytest.mark.parametrize("chosen", [f"WHERE k < {ROWS}", f"USING (SELECT {ROWS} AS n) WHERE k < n"])
def test_a_file_that_loses_every_row_is_only_removed(run, data, chosen):
    before = set(data.glob("cutline_tables/t/*.parquet"))
    assert run(f"DELETE FROM t {chosen}")[:2] == (ROWS, [0])
    assert set(data.glob("cutline_tables/t/*.parquet")) <= before


def test_truncate_reads_nothing(run):
    assert run("TRUNCATE t") == (4 * ROWS, [0, 1, 2, 3], [])


def test_files_whose_paths_have_one_duckdb_hash_are_told_apart(db, data):
    deltalake.write_deltalake(folder := data / "alike", pa.table({"k": pa.array([], pa.int64())}))
    pad = "x" * ((6 - len(str(folder))) % 8)
    paths = [f"{folder}/{pad}{a}-------{b}.parquet" for a in string.ascii_letters for b in string.ascii_letters]
    alike = "SELECT list(path)[:2] FROM unnest($1) AS t(path) GROUP BY hash(path) HAVING count(*) > 1 LIMIT 1"
    [(pair,)] = duckdb.connect().execute(alike, [paths]).fetchall()
    for k, path in enumerate(pair):
        pq.write_table(pa.table({"k": [k]}), path)
    added = [AddAction(os.path.basename(path), os.path.getsize(path), {}, 0, True, "{}") for path in pair]
    (table := deltalake.DeltaTable(folder)).create_write_transaction(added, "append", table.schema())
    db.sql("ATTACH 'alike' (TYPE delta); DELETE FROM alike USING (VALUES (1)) AS gone(k) WHERE alike.k = gone.k")
    assert db.sql("FROM alike").arrow().to_pydict() == {"k": [0]}
