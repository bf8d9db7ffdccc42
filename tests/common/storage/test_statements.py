"""Whole statements over a store that fails, or that holds odd keys."""

import pytest

from cutline import QueryError
from cutline.local_cluster.cluster import LocalCluster
from cutline_common.errors import ErrorKind
from cutline_common.readers.database import open_database
from cutline_common.storage.s3.client import ATTEMPTS
from cutline_common.storage.scope import Storage
from cutline_scheduler.planner.bind.export import export
from tests.common.storage.mock import error
from tests.reading_back import rows
from tests.waiting import eventually

ODD = [
    "a b",
    "a+b",
    "a%20b",
    "100%",
    "a#b",
    "a?b",
    "a?versionId=1",
    "a*",
    "[a]",
    "é日本",
    "a&<b>",
    "x//y",
    "/z",
    "a\\b",
]


@pytest.fixture(scope="module")
def cluster(mock_server):
    with LocalCluster(executors=1, slots=2, data=["s3://b"]) as cluster:
        yield cluster


def test_odd_keys_are_read_and_replaced(store, db):
    store.objects = {f"odd/{name}.csv": b"n\n%d\n" % n for n, name in enumerate(ODD)} | {"odd/": b"", "odd/x/": b""}
    expected = sorted((f"s3://b/odd/{name}.csv", n) for n, name in enumerate(ODD))
    for source in "'odd'", "'s3://b/odd/**/*.csv'", "read_csv('s3://b/odd/**')":
        assert rows(db.sql(f"SELECT filename, n FROM {source}")) == expected
    db.sql("COPY (SELECT sum(n)::INT AS n FROM 'odd') TO 'odd' (FORMAT csv, OVERWRITE)")
    assert [data for data in store.objects.values() if data] == [b"n\n91\n"]


def test_a_target_with_an_odd_name(store, db):
    db.sql("COPY (SELECT 1 AS n, 'a/b c' AS p) TO 'é +%41#&' (PARTITION_BY p)")
    assert [key.rpartition("/")[0] for key in store.objects] == ["é +%41#&/p=a%2Fb%20c"]
    assert rows(db.sql("FROM 'é +%41#&'")) == [(1, "a/b c")]


def test_a_compaction_whose_listing_fails_loses_nothing(store, db):
    store.objects = {f"t/day={day}/a.csv": b"n\n%d\n" % day for day in range(3)}
    before, store.page_size = dict(store.objects), 1
    compact = "COPY (FROM 's3://b/t/*/*.csv') TO 't' (PARTITION_BY day, OVERWRITE)"
    for skip in range(3):
        store.fail("list", error(403, "AccessDenied"), skip=skip)
        with pytest.raises(QueryError, match="AccessDenied"):
            db.sql(compact)
        assert store.objects == before
    faults = [store.fail(operation, error(500, "InternalError"), skip=1) for operation in ("list", "copy", "delete")]
    db.sql(compact)
    assert rows(db.sql("FROM 't'")) == [(0, 0), (1, 1), (2, 2)]
    assert not any(fault.times for fault in faults)


@pytest.mark.parametrize(
    ("operation", "source"),
    [("list", "'s3://b/t/*.csv'"), ("head", "'s3://b/t/a.csv'"), ("get", "'s3://b/t/a.csv'")],
)
def test_a_store_that_fails_in_planning_does_not_make_a_query_run_whole(store, operation, source):
    store.objects = {"t/a.csv": b"n\n1\n"}
    store.fail(operation, error(500, "InternalError"), times=ATTEMPTS)
    with open_database(Storage(unrestricted=True), threads=1) as connection, pytest.raises(QueryError) as failure:
        export(connection, f"FROM {source}", None)
    assert failure.value.kind is ErrorKind.TRANSIENT


@pytest.mark.filterwarnings("ignore:Some tables have yet to be found")
@pytest.mark.parametrize(("request_", "said"), [("list", "yet to be found"), ("get", "did not answer")])
def test_a_table_that_could_not_be_read_at_the_start_is_found_later(store, cluster, request_, said):
    with cluster.connect() as db:
        db.sql("CREATE OR REPLACE TABLE kept AS SELECT 7 AS n")
    outage = store.fail(request_, error(500, "InternalError"), times=10**6, key="cutline_tables/")
    cluster.scheduler.start()
    with cluster.connect() as db:
        with pytest.raises(QueryError, match=said) as failure:
            db.sql("FROM kept")
        assert failure.value.kind == ErrorKind.TRANSIENT
        outage.times = 0
        eventually(lambda: rows(db.sql("SHOW TABLES")) == [("kept",)])
        assert rows(db.sql("FROM kept")) == [(7,)]
        db.sql("DROP TABLE kept")
