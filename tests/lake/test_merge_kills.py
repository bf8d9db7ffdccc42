"""kill -9 of real processes at each step of a MERGE, and in a transaction."""

import signal

import pytest

import cutline
from tests.lake.folders import assert_exact, data_files, rows
from tests.reading_back import below
from tests.tripwire import wired_cluster
from tests.waiting import eventually

OLD, NEW = [(1, 0), (2, 0)], [(1, 1), (2, 1), (3, 1)]
MERGE = """
    MERGE INTO t USING (FROM range(1, 4)) AS s ON k = s.range
    WHEN MATCHED THEN UPDATE SET v = v + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.range, 1)
"""


@pytest.fixture(scope="module")
def wire(tmp_path_factory):
    with wired_cluster(tmp_path_factory.mktemp("wire"), executors=2, memory="1GB") as wired:
        yield wired


@pytest.fixture
def db(wire):
    with wire.cluster.connect() as connection:
        connection.sql("CREATE OR REPLACE TABLE t (k INTEGER, v INTEGER) PARTITIONED BY (k)")
        connection.sql("INSERT INTO t VALUES (1, 0), (2, 0)")
        yield connection


def holds(wire, db, expected):
    assert rows(db, "FROM t ORDER BY k") == expected
    assert_exact(wire.cluster.folder / "tables/t", expected, "k, v")


@pytest.mark.parametrize(
    ("event", "text", "outcome"),
    [
        pytest.param("open", ".cutline-staged", "either", id="while files are staged"),
        pytest.param("os.rename", "k=2/part", OLD, id="while files get their names"),
        pytest.param("os.rmdir", ".cutline-staged", OLD, id="before the commit"),
        pytest.param("os.remove", "k=1/part", NEW, id="after the commit"),
        pytest.param("os.remove", "k=2/part", NEW, id="while the old files go"),
    ],
)
def test_the_scheduler_dies(wire, db, event, text, outcome):
    scheduler = wire.cluster.scheduler
    with wire.armed(event, text, int(signal.SIGKILL), scheduler.pid) as reached:
        job = db.submit(MERGE)
        reached()
    assert scheduler.wait(60) == -signal.SIGKILL
    scheduler.start()
    try:
        assert job.result().arrow().to_pylist() == [{"Count": 3}]
        reported = NEW
    except cutline.QueryError as error:
        assert "scheduler" in str(error)
        reported = OLD
    assert outcome in ("either", reported)
    holds(wire, db, reported)


def test_the_scheduler_dies_while_the_matches_are_found(wire, db):
    scheduler = wire.cluster.scheduler
    with wire.armed("open", ".staged", int(signal.SIGKILL), scheduler.pid), pytest.raises(cutline.Unreachable):
        db.sql(MERGE)
    scheduler.start()
    holds(wire, db, OLD)
    eventually(lambda: not below(wire.cluster.folder / "tables", "*.staged"), "the staged matches to go", 20)


@pytest.mark.parametrize("text", [".staged", ".cutline-staged"], ids=["as it finds matches", "as it writes"])
def test_an_executor_dies(wire, db, text):
    eventually(lambda: len(db.executors()) == 2)
    with wire.armed("open", text, int(signal.SIGKILL), 0) as reached:
        job, node = db.submit(MERGE), reached()
    assert node in wire.cluster.executors and node.wait(60) == -signal.SIGKILL
    assert job.result().arrow().to_pylist() == [{"Count": 3}]
    holds(wire, db, NEW)
    node.start()


def test_a_restart_ends_a_transaction_loudly_and_deletes_what_it_kept(wire, db):
    folder = wire.cluster.folder / "tables/t"
    db.sql("BEGIN; INSERT INTO t VALUES (9, 9)")
    with wire.cluster.connect() as other:
        other.sql(MERGE)
    assert len(data_files(folder)) == 6  # Its own, and the two that it still reads.
    wire.cluster.scheduler.start()
    for sql in "INSERT INTO t VALUES (8, 8)", "SELECT 1", "COMMIT":
        with pytest.raises(cutline.QueryError, match="session ended during the transaction"):
            db.sql(sql)
    holds(wire, db, NEW)
