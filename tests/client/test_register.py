"""Frames that are too large for the scheduler's memory. A ballast takes up its room, so that small ones are too."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cutline
from cutline import frames
from cutline_common.config import limits
from cutline_scheduler.catalog.uploads import _is_plain
from tests import waiting
from tests.reading_back import below
from tests.values.samples import BEYOND_ARROW, arrow_types, without

BATCH = pa.record_batch({"n": np.arange(500_000)})

eventually = partial(waiting.eventually, seconds=20)


def fill(db):
    db.register("ballast", pa.table({"a": np.zeros(limits.REGISTERED_BYTES // 8)}))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def full(data):
    with cutline.local(executors=1, slots=2, data=data) as db:
        fill(db)
        yield db


def uploads(data):
    return below(data, "upload-*")


def rows(db, sql):
    return [tuple(row.values()) for row in db.sql(sql).arrow().to_pylist()]


def reader(batches):
    return pa.RecordBatchReader.from_batches(BATCH.schema, batches)


def test_a_stream_keeps_its_order_and_is_scanned_by_many_tasks(full, data):
    full.register("t", reader(pa.record_batch({"n": np.arange(500_000) + 500_000 * at}) for at in range(24)))
    assert len(below(data, "upload-*/*.parquet")) == 3
    result = full.sql("FROM t")
    assert len(result.report()["stages"][0]["tasks"]) > 1
    assert np.array_equal(result.arrow()["n"], np.arange(12_000_000))
    full.unregister("T")
    eventually(lambda: not uploads(data))


def test_it_is_a_registered_table_like_any_other(full, data):
    full.sql("BEGIN")
    full.register("a.b", pa.table({"n": [1, 2]}))
    full.sql('ROLLBACK; CREATE TEMP TABLE IF NOT EXISTS "a.b" (x INT)')
    assert uploads(data) and ("a.b",) in rows(full, "SHOW TABLES")
    assert rows(full, 'DESCRIBE "a.b"')[0][:2] == ("n", "BIGINT")
    assert rows(full, 'FROM "a.b" LIMIT (SELECT max(5))') == [(1,), (2,)]
    with pytest.raises(cutline.QueryError, match="only read it or drop it"):
        full.sql('DELETE FROM "a.b"')
    full.register("a.b", pa.table({"n": pa.array([], pa.int8())}))
    assert rows(full, 'FROM "a.b"') == []
    full.register("a.b", pa.table({"n": [3]}))
    full.sql('DROP TABLE "a.b"; CREATE TEMP VIEW taken AS SELECT 1')
    with pytest.raises(cutline.QueryError, match="already exists"):
        full.register("taken", BATCH)
    eventually(lambda: not uploads(data))


def test_a_job_outlasts_its_table_and_its_connection(full, data):
    with cutline.connect(full.address, full.token) as db:
        db.register("t", reader([BATCH] * 20))
        job = db.submit("CREATE TABLE kept AS SELECT count(DISTINCT md5(n::VARCHAR)) AS n FROM t WHERE n < 50_000").id
        db.register("t", reader([BATCH] * 20))
    full.job(job).result()
    assert rows(full, "FROM kept") == [(50_000,)]
    eventually(lambda: not uploads(data))


def test_a_source_that_fails_leaves_the_earlier_table(full, data):
    def batches():
        yield from [BATCH] * 12
        eventually(lambda: len(uploads(data)) == 2)
        raise ValueError("the source broke")

    full.register("t", pa.table({"n": [7]}))
    with pytest.raises(cutline.CutlineError, match="the source broke"):
        full.register("t", reader(batches()))
    assert rows(full, "FROM t") == [(7,)]
    full.unregister("t")
    eventually(lambda: not uploads(data))


def test_a_client_that_leaves_midway_leaves_no_files(full, data):
    db = cutline.connect(full.address, full.token)

    def batches():
        yield from [BATCH] * 30
        eventually(lambda: uploads(data))
        assert rows(db, "SELECT 1") == [(1,)]
        db.close()
        yield BATCH

    with pytest.raises(cutline.CutlineError, match="closed"):
        db.register("t", reader(batches()))
    eventually(lambda: not uploads(data))


def test_on_s3(s3):
    with cutline.local(1, memory="1GB", data=[s3.url("uploads")]) as db:
        db.register("t", reader([BATCH] * 20))
        assert rows(db, "SELECT count(*), max(n) FROM t") == [(10_000_000, 499_999)]
        assert len([key for key in s3.keys("uploads/") if key.endswith(".parquet")]) == 3
        db.unregister("t")
        eventually(lambda: not s3.keys("uploads/"))


def test_the_types_of_pandas_and_polars(full, monkeypatch):
    monkeypatch.setattr(frames, "_PANDAS_CELLS", 8)
    monkeypatch.setattr(frames, "_BATCH_BYTES", 64)
    now = datetime(2024, 1, 2, tzinfo=UTC)
    columns = {"late": [None, None, "x" * 40], "wider": [Decimal(10), Decimal("0.25"), None], "at": [now, None, now]}
    columns |= {"lists": [[], ["y" * 40], None], "structs": [None, {"a": "z" * 40}, {"a": None}]}
    pandas = pd.DataFrame(columns).astype({"late": object})
    pandas["nanos"] = pd.to_datetime([1, 2, None], unit="ns")
    for frame in pandas, pl.DataFrame(columns).with_columns(kind=pl.Series(["a", "b", "a"], dtype=pl.Categorical)):
        full.register("t", frame)
        with duckdb.connect() as duck:
            duck.register("t", pa.table(frame))
            for sql in "SET TimeZone = 'UTC'", "SELECT typeof(t) AS type, t::VARCHAR AS text FROM t":
                assert rows(full, sql) == duck.execute(sql).fetchall()
    full.unregister("t")


@pytest.mark.parametrize("connection", ["db", "full"])
def test_categories_keep_their_order(connection, request):
    db, sizes = request.getfixturevalue(connection), ["small", "it's medium", "large", "unused"]
    frame = pd.DataFrame({"size": pd.Categorical(["large", None, "small", "it's medium"], sizes), "n": range(4)})
    db.register("t", frame)
    with duckdb.connect() as duck:
        duck.register("t", frame)
        for sql in "SELECT *, typeof(size) FROM t ORDER BY size", "SELECT min(size), max(size) FROM t":
            assert rows(db, sql) == duck.execute(sql).fetchall()
    db.unregister("t")


def test_types_that_need_no_conversion(full):
    samples = [arrow_types(), duckdb.sql(without([*BEYOND_ARROW, "hugeint", "time", "time_ns"])).to_arrow_table()]
    nanos = pa.array([1, None, -(2**62)], pa.timestamp("ns"))
    samples.append(pa.table([nanos, pa.array(["a", None, "b"]).dictionary_encode()], names=["a", "A"]))
    for table in samples:
        table = table.select([at for at, field in enumerate(table.schema) if _is_plain(field)])
        full.register("t", table)
        with duckdb.connect() as duck:
            duck.register("t", table)
            for sql in "SET TimeZone = 'UTC'", "SELECT typeof(t) AS type, t::VARCHAR AS text FROM t":
                assert rows(full, sql) == duck.execute(sql).fetchall()
    full.register("t", pa.table({"x": [1.0, float("nan")]}))
    assert rows(full, "SELECT count(*) FROM t WHERE x > 2") == [(1,)]
    full.unregister("t")


def test_a_slice_of_views_is_sent_without_the_rest():
    frame = pl.select(text=pl.int_range(600_000).cast(pl.String).str.zfill(40)).with_columns(
        pl.concat_list("text").alias("l")
    )
    sizes = [pa.ipc.get_record_batch_size(batch) for batch in frames.batches_of(frame)[1]]
    assert len(sizes) > 5 and sum(sizes) < 600_000 * 110
