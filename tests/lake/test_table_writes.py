"""The files that a write to a table makes, and when they go."""

import threading
from concurrent.futures import ThreadPoolExecutor

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cutline
from cutline.local_cluster.cluster import LocalCluster
from tests.lake.folders import assert_exact, data_files, rows
from tests.waiting import eventually

ENDLESS = "SELECT count(*) FROM range(100000000000000)"


@pytest.fixture
def db(nodes):
    with nodes.connect() as connection:
        yield connection
        connection.sql("DROP TABLE IF EXISTS t; DROP TABLE IF EXISTS u")


@pytest.fixture
def other(nodes):
    with nodes.connect() as connection:
        yield connection


@pytest.fixture
def folder(data):
    return data / "cutline_tables/t"


def test_files_follow_the_partitions_and_the_order_and_have_statistics(db, folder):
    db.sql("CREATE TABLE t (p VARCHAR, i INTEGER, d DOUBLE) PARTITIONED BY (p) SORTED BY (i DESC)")
    assert_exact(folder, [])
    db.sql("INSERT INTO t SELECT ['a/b', NULL][range % 2 + 1], range, if(range = 1, 'nan'::DOUBLE, 1) FROM range(6)")
    actions = pa.table(deltalake.DeltaTable(folder).get_add_actions(flatten=True)).to_pylist()
    found = {
        each["partition.p"]: (each["min.i"], each["max.i"], each["max.d"], each["num_records"]) for each in actions
    }
    assert found == {"a/b": (0, 4, 1.0, 3), None: (1, 5, None, 3)}
    assert sorted(pq.ParquetFile(path).read()["i"].to_pylist() for path in data_files(folder)) == [[4, 2, 0], [5, 3, 1]]
    assert rows(db, "SELECT i FROM t WHERE d > 5") == [(1,)]


def test_a_drop_takes_a_table_s_history_and_leaves_other_files(db, data):
    db.sql("CREATE TABLE kept WITH (keep_history = true) AS SELECT 1 AS i; UPDATE kept SET i = 2")
    folder = data / "cutline_tables/kept"
    assert len(data_files(folder)) == 2
    pq.write_table(pa.table({"i": [3]}), folder / "mine.parquet")
    db.sql("DROP TABLE kept")
    eventually(lambda: [path.name for path in folder.iterdir()] == ["mine.parquet"])
    (folder / "mine.parquet").unlink()


def test_a_partition_value_may_be_longer_than_a_name(db):
    db.sql("CREATE TABLE u (p VARCHAR, i INTEGER) PARTITIONED BY (p); INSERT INTO u VALUES (repeat('é', 300), 1)")
    assert rows(db, "FROM u") == [("é" * 300, 1)]


def test_a_failed_write_leaves_nothing(db, folder):
    failing = "SELECT if(range = 300000, error('no'), range) AS i FROM range(400000)"
    with pytest.raises(cutline.QueryError, match="no"):
        db.sql(f"CREATE TABLE t AS {failing}")
    assert not data_files(folder)
    db.sql("CREATE TABLE t AS SELECT 1::BIGINT AS i")
    with pytest.raises(cutline.QueryError, match="no"):
        db.sql(f"INSERT INTO t {failing}")
    assert_exact(folder, [(1,)])


@pytest.mark.parametrize("change", ["CREATE OR REPLACE TABLE t AS SELECT 2 AS j", "TRUNCATE t", "DROP TABLE t"])
def test_a_replaced_file_stays_while_it_is_read(db, other, folder, change):
    db.sql("CREATE TABLE t AS SELECT 1 AS i")
    old = data_files(folder)
    reader = other.submit(f"SELECT i, ({ENDLESS}) FROM t")
    db.sql(change)
    assert old <= data_files(folder)
    reader.cancel()
    eventually(lambda: not old & data_files(folder), "the old file to go", 20)


def test_a_table_that_gets_its_old_name_back_keeps_its_files(db, folder):
    db.sql("CREATE TABLE t AS SELECT 1 AS i; ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t")
    assert_exact(folder, [(1,)])


def test_a_table_does_not_get_its_old_name_back_while_that_is_read(db, other, folder):
    db.sql("CREATE TABLE t AS SELECT 1 AS i")
    other.sql("BEGIN; FROM t").arrow()
    with pytest.raises(cutline.QueryError, match="still being read"):
        db.sql("ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t")
    other.sql("COMMIT")
    db.sql("ALTER TABLE u RENAME TO t")
    assert_exact(folder, [(1,)])


def test_a_file_outside_the_table_is_never_deleted(db, data, folder):
    db.sql("CREATE TABLE t AS SELECT 1 AS i; CREATE TABLE u (i INTEGER)")
    [lent] = data_files(folder)
    action = deltalake.transaction.AddAction(lent.as_uri(), lent.stat().st_size, {}, 0, True, '{"numRecords": 1}')
    clone = deltalake.DeltaTable(data / "cutline_tables/u")
    clone.create_write_transaction([action], "append", clone.schema())
    assert rows(db, "FROM u") == [(1,)]
    db.sql("DROP TABLE u")
    assert_exact(folder, [(1,)])


def test_an_insert_does_not_wait_for_another_and_an_update_does(db, other, folder):
    db.sql("CREATE TABLE t AS SELECT 1::BIGINT AS i")
    slow = other.submit(f"INSERT INTO t {ENDLESS}")
    db.sql("INSERT INTO t VALUES (2); SET timeout_seconds = 0.5")
    with pytest.raises(cutline.QueryError, match="timed out"):
        db.sql("UPDATE t SET i = -i")
    slow.cancel()
    db.sql("RESET timeout_seconds; UPDATE t SET i = 10 * i")
    assert_exact(folder, [(10,), (20,)])


def test_another_process_is_no_obstacle_to_an_insert_and_a_conflict_for_a_replacement(db, nodes, folder):
    db.sql("CREATE TABLE t AS SELECT 1::BIGINT AS i")

    def overtaken(sql):
        for executor in nodes.executors:
            executor.freeze()
        try:
            job = db.submit(sql)
            deltalake.write_deltalake(folder, pa.table({"i": [2]}), mode="append")
        finally:
            for executor in nodes.executors:
                executor.thaw()
        return job.result()

    overtaken("INSERT INTO t VALUES (3)")
    with pytest.raises(cutline.QueryError, match="another writer changed its rows"):
        overtaken("CREATE OR REPLACE TABLE t AS SELECT -i AS i FROM t")
    assert_exact(folder, [(1,), (2,), (2,), (3,)])


def test_optimize_merges_and_sorts_each_partition(db, folder):
    db.sql("CREATE TABLE t (p INTEGER, i INTEGER) PARTITIONED BY (p) SORTED BY (i)")
    db.sql("INSERT INTO t VALUES (0, 3), (1, 9); INSERT INTO t VALUES (0, 1); INSERT INTO t VALUES (0, 2)")
    assert rows(db, "OPTIMIZE t") == [(3,)]
    assert sorted(pq.ParquetFile(path).read()["i"].to_pylist() for path in data_files(folder)) == [[1, 2, 3], [9]]
    assert rows(db, "OPTIMIZE t") == [(0,)]


def test_eight_writers_and_a_compactor_beside_readers(nodes, db, folder):
    db.sql("CREATE TABLE t (writer INTEGER, i INTEGER, amount INTEGER)")
    done, rounds = threading.Event(), 6

    def write(writer):
        with nodes.connect() as own:
            for i in range(rounds):
                own.sql(f"INSERT INTO t VALUES ({writer}, {i}, 1), ({writer}, {i}, -1)")
            own.sql(f"UPDATE t SET amount = 2 * amount WHERE writer = {writer}")

    def repeat(sql):
        with nodes.connect() as own:
            return [rows(own, sql)[0] for _ in iter(done.is_set, True)]

    with ThreadPoolExecutor(11) as threads:
        reading = "SELECT count(*), coalesce(sum(amount), 0) FROM t"
        compactor, *readers = (threads.submit(repeat, sql) for sql in ("OPTIMIZE t", reading, reading))
        try:
            list(threads.map(write, range(8)))
        finally:
            done.set()
    assert any(count for (count,) in compactor.result())
    for seen in (reader.result() for reader in readers):
        assert seen == sorted(seen) and {total for _, total in seen} == {0}
    assert_exact(folder, [(writer, i, amount) for writer in range(8) for i in range(rounds) for amount in (-2, 2)])


class TestTransactions:
    @pytest.fixture(autouse=True)
    def table(self, db):
        db.sql("CREATE TABLE t AS SELECT 1 AS i; INSERT INTO t VALUES (2)")

    def test_it_sees_its_changes_and_commits_them_once(self, db, other, folder):
        before = deltalake.DeltaTable(folder).version()
        db.sql("BEGIN; INSERT INTO t VALUES (3), (4); DELETE FROM t WHERE i IN (1, 3); UPDATE t SET i = 10 * i")
        assert rows(db, "FROM t ORDER BY i") == [(20,), (40,)]
        assert rows(other, "FROM t ORDER BY i") == [(1,), (2,)]
        db.sql("COMMIT")
        assert deltalake.DeltaTable(folder).version() == before + 1
        assert_exact(folder, [(20,), (40,)])

    def test_it_may_alter_the_table_and_change_some_of_its_files(self, db, folder):
        db.sql("BEGIN; ALTER TABLE t ADD COLUMN j INTEGER; UPDATE t SET j = 7 WHERE i = 2; COMMIT")
        assert_exact(folder, [(1, None), (2, 7)])

    def test_it_sees_what_it_copied_to_a_folder(self, db, other):
        db.sql("COPY t TO 'copied' (FORMAT delta); BEGIN; COPY t TO 'copied' (FORMAT delta, APPEND)")
        assert [rows(each, "SELECT count(*) FROM 'copied'") for each in (db, other)] == [[(4,)], [(2,)]]
        assert rows(db, "ROLLBACK; SELECT count(*) FROM 'copied'") == [(2,)]

    def test_it_reads_one_version(self, db, other):
        assert rows(db, "START TRANSACTION READ ONLY; SELECT sum(i) FROM t") == [(3,)]
        other.sql("UPDATE t SET i = 0")
        assert rows(db, "SELECT sum(i) FROM t") == [(3,)]
        assert rows(db, "END; SELECT sum(i) FROM t") == [(0,)]

    def test_a_rollback_covers_temporary_and_replaced_tables(self, db, folder):
        db.sql("CREATE TEMP TABLE kept AS SELECT 1 AS i; BEGIN; INSERT INTO kept VALUES (2)")
        db.sql("CREATE TEMP TABLE made AS FROM kept; CREATE OR REPLACE TABLE t AS SELECT sum(i) AS total FROM made")
        assert rows(db, "SELECT total FROM t") == [(3,)]
        assert rows(db, "ROLLBACK; FROM kept") == [(1,)]
        with pytest.raises(cutline.QueryError, match="made does not exist"):
            db.sql("FROM made")
        assert_exact(folder, [(1,), (2,)])

    @pytest.mark.parametrize(
        ("sql", "error"),
        [
            ("CREATE TABLE u AS SELECT 1", "one shared table"),
            ("CREATE VIEW v AS SELECT 1", "transaction"),
            ("DROP TABLE t", "transaction"),
            ("ALTER TABLE t RENAME TO u", "transaction"),
            ("COPY t TO 'out.csv'", "transaction"),
            ("SELECT error('bad' || i) FROM t", "bad"),
            ("SELECT nothing", "Binder Error"),
            ("BEGIN", "within a transaction"),
        ],
    )
    def test_an_error_aborts_it(self, db, folder, sql, error):
        db.sql("BEGIN; INSERT INTO t VALUES (3)")
        with pytest.raises(cutline.QueryError, match=error):
            db.sql(sql).arrow()
        with pytest.raises(cutline.QueryError, match="aborted"):
            db.sql("SELECT 1")
        with pytest.warns(cutline.CutlineWarning, match="rolled back"):
            db.sql("COMMIT")
        assert_exact(folder, [(1,), (2,)])

    def test_only_a_change_to_the_same_file_conflicts(self, db, other, folder):
        db.sql("BEGIN; UPDATE t SET i = 10 WHERE i = 1")
        other.sql("UPDATE t SET i = 20 WHERE i = 2; INSERT INTO t VALUES (3)")
        db.sql("COMMIT; BEGIN; UPDATE t SET i = 4 WHERE i = 3")
        other.sql("UPDATE t SET i = 5 WHERE i = 3")
        with pytest.raises(cutline.QueryError, match="Conflict on commit"):
            db.sql("COMMIT")
        assert_exact(folder, [(5,), (10,), (20,)])

    def test_it_does_not_commit_to_a_table_that_was_made_again(self, db, other):
        create = "CREATE TABLE u WITH (keep_history = true) AS SELECT 5 AS i"
        db.sql(f"{create}; BEGIN; INSERT INTO u VALUES (2)")
        other.sql(f"DROP TABLE u; {create}")
        with pytest.raises(cutline.QueryError, match="Conflict on commit"):
            db.sql("COMMIT")
        assert rows(db, "FROM u") == [(5,)]

    def test_its_files_outlast_the_drop_of_a_namesake(self, db, other):
        db.sql("BEGIN; CREATE TABLE u AS SELECT 2 AS i")
        other.sql("CREATE TABLE u WITH (keep_history = true) AS SELECT 5 AS i; DROP TABLE u")
        assert rows(db, "COMMIT; FROM u") == [(2,)]

    def test_two_cannot_add_one_key(self, db, other):
        db.sql("CREATE TABLE u (k INTEGER PRIMARY KEY); BEGIN; INSERT INTO u VALUES (1)")
        other.sql("INSERT INTO u VALUES (1)")
        with pytest.raises(cutline.QueryError, match="Conflict on commit"):
            db.sql("COMMIT")

    def test_a_closed_connection_commits_nothing(self, other, folder):
        other.sql("BEGIN; INSERT INTO t VALUES (3)")
        other.close()
        assert_exact(folder, [(1,), (2,)])


def by_deltalake(path, version=None):
    return deltalake.DeltaTable(path, version).to_pyarrow_table(engine="datafusion")


class TestCopy:
    def test_each_mode(self, db, data):
        def copy(values, options):
            db.sql(f"COPY (FROM (VALUES {values}) v(p, i)) TO 'modes' (FORMAT delta, PARTITION_BY p{options})")
            return sorted(by_deltalake(data / "modes")["i"].to_pylist())

        assert copy("(DATE '2026-01-01', 1), (NULL, 2), ('2026-01-03', 3)", "") == [1, 2, 3]
        with pytest.raises(cutline.QueryError, match="not empty"):
            copy("(DATE '2026-01-01', 9)", "")
        assert copy("(DATE '2026-01-01', 4.0)", ", APPEND") == [1, 2, 3, 4]
        with pytest.raises(cutline.QueryError, match="would change"):
            copy("(DATE '2026-01-01', 4.5)", ", APPEND")
        assert copy("(DATE '2026-01-01', 5), (NULL, 6)", ", OVERWRITE_PARTITIONS") == [3, 5, 6]
        assert copy("('x', 'y')", ", OVERWRITE") == ["y"]
        assert rows(db, "SELECT sum(i) FROM delta_scan('modes', version = 0)") == [(6,)]

    def test_a_foreign_table_keeps_its_constraints_and_history(self, db, data):
        deltalake.write_deltalake(data / "foreign", pa.table([[1]], schema=pa.schema([("i", pa.int64(), False)])))
        with pytest.raises(cutline.QueryError, match="NOT NULL"):
            db.sql("COPY (SELECT NULL::BIGINT AS i) TO 'foreign' (FORMAT delta, OVERWRITE)")
        db.sql("COPY (SELECT 2 AS i) TO 'foreign' (FORMAT delta, OVERWRITE)")
        read = [by_deltalake(data / "foreign", version).to_pydict() for version in (0, 1)]
        assert read == [{"i": [1]}, {"i": [2]}]

    @pytest.mark.parametrize(
        ("target", "options", "error"),
        [
            ("plain", "OVERWRITE", "not a Delta table"),
            ("outer/inner", "OVERWRITE", "Delta Lake table"),
            ("new", "HEADER", "HEADER is not supported"),
        ],
    )
    def test_refusals(self, db, target, options, error):
        db.sql("COPY (SELECT 1 AS i) TO 'plain' (OVERWRITE); COPY (SELECT 1 AS i) TO 'outer' (FORMAT delta, OVERWRITE)")
        with pytest.raises(cutline.QueryError, match=error):
            db.sql(f"COPY (SELECT 1 AS i) TO '{target}' (FORMAT delta, {options})")


def test_a_scheduler_with_no_state_leaves_no_replaced_or_uncommitted_file(tmp_path):
    with LocalCluster(1, memory="1GB", data=[tmp_path], scheduler_options={"state_dir": None}) as cluster:
        db, other = cluster.connect(), cluster.connect()
        db.sql("CREATE TABLE t AS SELECT 1 AS i; BEGIN; INSERT INTO t VALUES (2)")
        other.sql("UPDATE t SET i = 3")
    assert_exact(tmp_path / "cutline_tables/t", [(3,)])


def test_on_s3(s3):
    with cutline.local(1, memory="1GB", data=[s3.url("table_writes")]) as db:
        db.sql("CREATE TABLE t (p INTEGER, i INTEGER) PARTITIONED BY (p); INSERT INTO t VALUES (0, 1), (1, 2)")
        db.sql("BEGIN; INSERT INTO t VALUES (0, 3); ROLLBACK; INSERT INTO t VALUES (0, 4); OPTIMIZE t")
        db.sql("UPDATE t SET i = -i WHERE p = 1; COPY t TO 'copied' (FORMAT delta)")
        assert rows(db, "FROM 'copied' ORDER BY ALL") == [(0, 1), (0, 4), (1, -2)]
        kept = [key.split("/")[3] for key in s3.keys("table_writes/cutline_tables/t/") if "_delta_log" not in key]
        assert kept == ["p=0", "p=1"]
        db.sql("DROP TABLE t")
        assert s3.keys("table_writes/cutline_tables/t/") == []
