import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cutline
from cutline.transport import read_ahead
from cutline.transport.delivery import Delivery
from cutline_common.errors import LostInput
from cutline_common.rpc import loans
from cutline_common.rpc.shuffle_client import ShuffleClient
from tests.waiting import eventually

ROWS = 1_500_000


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A query whose result is 0, 1, 2... in two parts of several batches."""
    path = tmp_path_factory.mktemp("large") / "a.parquet"
    pq.write_table(pa.table({"a": np.arange(ROWS)}), path, row_group_size=ROWS // 2, use_dictionary=False)
    return f"SET split_bytes = 1; SELECT a, a FROM '{path}'"


@pytest.fixture
def relayed(monkeypatch):
    """The (part, skip) of each read through the scheduler."""
    places, relay = [], Delivery._relay

    def spy(self, place, schema):
        places.append((place.part, place.skip))
        return relay(self, place, schema)

    monkeypatch.setattr(Delivery, "_relay", spy)
    return places


def assert_whole(table):
    assert table.column_names == ["a", "a"]
    assert np.array_equal(table.column(1).to_numpy(), np.arange(ROWS))


@pytest.mark.parametrize("direct", [True, False])
def test_every_way_of_reading_keeps_the_order(cluster, large, relayed, direct):
    with cutline.connect(cluster.address, token=cluster.token, direct=direct) as db:
        result = db.sql(large)
        batches = list(result.batches())
        assert len(batches) > 2
        assert max(batch.nbytes for batch in batches) < 8 << 20
        assert_whole(pa.Table.from_batches(batches))
        assert_whole(pa.table(result))
        assert_whole(result.arrow())
        assert_whole(result.batches().read_all())
        assert_whole(db.submit(large).batches().read_all())
    assert len(relayed) == (0 if direct else 4)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_rows_are_copied_from_the_executors_memory_unless_that_is_off(db, large, monkeypatch, shared_memory):
    copies, copy = [], loans.copy
    monkeypatch.setattr(loans, "copy", lambda *given: copies.append(stream := copy(*given)) or stream)
    assert_whole(db.sql(f"SET shared_memory = {shared_memory}; {large}").arrow())
    assert sum(map(len, copies)) > 15 * ROWS if shared_memory else not copies


def test_a_broken_read_goes_on_through_the_scheduler(db, large, relayed, monkeypatch):
    read_result = ShuffleClient.read_result

    def breaks_in_the_second_part(self, address, task):
        for number, batch in enumerate(read_result(self, address, task)):
            if task.task == 1 and number == 1:
                raise LostInput("broken", task.stage, ())
            yield batch

    monkeypatch.setattr(ShuffleClient, "read_result", breaks_in_the_second_part)
    result = db.sql(large)
    assert_whole(result.batches().read_all())
    [(part, skip)] = relayed
    assert part == 1
    assert skip > 0
    assert_whole(result.arrow())


def test_a_result_is_freed_with_its_last_reader(db, large):
    result = db.sql(large)
    job, reader = result.job_id, result.batches()
    del result
    assert_whole(reader.read_all())
    del reader
    deadline = time.monotonic() + 60
    with pytest.raises(cutline.QueryError, match="result"):
        while time.monotonic() < deadline:
            next(db.job(job).batches())


def test_rows_stream_while_the_last_stage_runs(twins):
    twins.table("t", "SELECT range AS a FROM range(2)", files=2)
    job = twins.db.submit("SET split_bytes = 1; SELECT a, sleep_ms(a * 100_000) FROM t")
    reader = job.batches()
    assert next(reader)["a"].to_pylist() == [0]
    assert job.cancel()
    with pytest.raises(cutline.QueryError, match="cancelled"):
        next(reader)


@pytest.mark.parametrize(("room", "early"), [(1 << 30, [0, 1]), (2_000_000, [0])])
def test_first_parts_are_fetched_while_the_last_is_made(twins, monkeypatch, room, early):
    twins.table("t", "SELECT range AS a FROM range(600000)", group_rows=200_000)
    reads, read = [], Delivery.read

    def spy(self, part, *rest):
        yield from read(self, part, *rest)
        reads.append(part.index)

    def await_reads(progress):
        if progress.state == "succeeded":
            eventually(lambda: reads == early)

    monkeypatch.setattr(Delivery, "read", spy)
    monkeypatch.setattr(read_ahead, "MOST_BYTES", room)
    for rows_of in (cutline.Result.arrow, pa.table):
        reads.clear()
        result = twins.db.sql("SET split_bytes = 1; FROM t", on_progress=await_reads)
        assert np.array_equal(rows_of(result)["a"].to_numpy(), np.arange(600_000))
        assert sorted(set(reads)) == [0, 1, 2]
        assert len(reads) == 3 or rows_of is pa.table  # A stream does not wait for a part that is all but there.


def test_an_empty_result_has_its_schema(db):
    schema = pa.schema({"a": pa.int64()})
    sql = "SELECT range AS a FROM range(9) WHERE range > 9"
    assert db.sql(sql).arrow() == db.submit(sql).batches().read_all() == schema.empty_table()


def test_a_failure_reaches_a_streaming_reader(db):
    with pytest.raises(cutline.QueryError, match="on purpose"):
        db.submit("SELECT error('on purpose' || repeat('é', 100_000)) FROM range(3)").batches().read_all()


def test_data_frames_go_in_and_come_out(db):
    import pandas as pd
    import polars as pl

    db.register("p d", pd.DataFrame({"k": [1, 2], "a": ["x", None]}, index=["i", "j"]))
    db.register("pl", pl.DataFrame({"k": [2, 1], "b": [[1.5], []], "c": ["u", "v"]}))
    result = db.sql('FROM "p d" JOIN pl USING (k) ORDER BY k')
    assert result.polars().rows() == [(1, "x", [], "v"), (2, None, [1.5], "u")]
    assert result.pandas()["c"].tolist() == ["v", "u"]


def test_registered_tables_are_replaced_and_dropped(db):
    db.register("t", pa.table({"a": [1]}))
    db.register("T", pa.table({"a": np.arange(300_000)}).to_reader())
    assert db.sql("SELECT max(a) AS a FROM t").arrow().to_pylist() == [{"a": 299_999}]
    db.unregister("t")
    with pytest.raises(cutline.QueryError, match="does not exist"):
        db.sql("FROM t")
    with pytest.raises(cutline.CutlineError, match="Cannot make a table of this int"):
        db.register("t", 5)


def test_a_missing_extra_is_named(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(cutline.CutlineError, match=r"cutline\[polars\]"):
        db.sql("SELECT 1").polars()


def test_previews_show_text_as_text(db):
    sql = """SELECT '<script>[red]' || chr(27) AS "<b>", NULL::INT AS n, 'infinity'::DATE AS d FROM range(1234)"""
    result = db.sql(sql)
    page, text = result._repr_html_(), repr(result)
    assert "<script>" not in page
    assert "<b>" not in page
    assert page.count("&lt;script&gt;") == text.count("<script>[red]\\x1b") == text.count("NULL") == 20
    assert "1,234 rows, the first 20 shown" in text
    assert repr(db.sql("SET partitions = 0")) == "Done"
