"""Outputs written and read back, through both a local store and a peer's server."""

from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from msgspec.structs import replace

from cutline_common import ipc
from cutline_common.config.settings import MIB, Settings
from cutline_common.keys.rows import decode_rows, encode_rows
from cutline_common.plan.ordering import Bound, SortField
from cutline_common.plan.stages import Hashed, Plain, Ranged, ReadMode
from cutline_common.plan.tasks import Buckets, HashPartition, ProducerPartition, RangePartition, TaskId
from cutline_common.rpc.shuffle import MAX_PER_REQUEST, Fetch, Locate, RunSlice
from cutline_common.sketch import wire
from cutline_executor.kernels import batches
from cutline_executor.shuffle.store import budget
from cutline_executor.task import inputs
from tests.executor.shuffle.exchange import JOB, PLENTY, Exchange

ASCENDING = (SortField(),)
EVERYTHING = RangePartition(0, None, None)
VALUES = {
    "flag": "i % 3 = 0",
    "tiny": "(i % 100)::TINYINT",
    "small": "(i % 1000)::SMALLINT",
    "real": "(i / 7)::FLOAT",
    "money": "(i / 7)::DECIMAL(30, 4)",
    "day": "DATE '2020-01-01' + i::INTEGER",
    "span": "to_days(i::INTEGER)",
    "text": "repeat('é', i % 40) || i",
    "blank": "''",
    "bytes": "encode('b' || i)",
    "items": "[i::VARCHAR, NULL][: i % 3]",
    "pair": "[i, -i]::BIGINT[2]",
    "nest": "{'a': i, 'validity': ['x' || i]}",
    "lookup": "map([i], ['v'])",
    "either": "if(i % 2 = 0, union_value(n := i)::UNION(n BIGINT, s VARCHAR), union_value(s := 's' || i))",
    "nothing": "NULL::INTEGER",
}


@pytest.fixture(scope="module", params=["in files", "compressed", "in memory"])
def exchange(request, tmp_path_factory):
    memory = PLENTY if request.param == "in memory" else 0
    with pytest.MonkeyPatch.context() as patch, Exchange(tmp_path_factory.mktemp("work"), None, memory) as made:
        patch.setattr(budget, "SMALLEST_RUN", 1)
        if request.param == "compressed":
            patch.setattr("cutline_executor.shuffle.store.store.SMALLEST_RUN", 1)
        yield made


@pytest.fixture(scope="module")
def every_type():
    columns = ", ".join(f"if(i % 11 = {n % 11}, NULL, {sql}) AS {name}" for n, (name, sql) in enumerate(VALUES.items()))
    with duckdb.connect() as connection:
        return connection.sql(f"SELECT i, {columns} FROM range(12000) AS t(i)").to_arrow_table(1001)


def thirds(table):
    return [table[:3], table[3:7003], table[7003:7003], table[7003:]]


def numbers(rows, start=0):
    return pa.table({"i": np.arange(start, start + rows)})


def test_plain_output_keeps_every_type_and_the_producers_order(exchange, every_type):
    written = exchange.produce(thirds(every_type), memory=MIB)
    context = exchange.consumer(ReadMode.WHOLE, memory=100_000)
    assert exchange.table(context) == every_type
    assert [each.rows for each in written] == [3, 7000, 0, 4997]
    assert context.rows_in == 12000
    assert exchange.read(ReadMode.PART, ProducerPartition(1, 3)) == every_type[3:7003]


def test_any_rows_of_a_run_can_be_read_alone(exchange, every_type):
    exchange.produce([every_type])
    random = np.random.default_rng(0)
    spans = [
        (0, 1),
        (11999, 12000),
        (4096, 8192),
        *(sorted(random.choice(12001, 2, False).tolist()) for _ in range(20)),
    ]
    request = Fetch(JOB, 0, tuple(RunSlice(0, 0, 0, start, stop, 0) for start, stop in spans), None)
    for found in (
        exchange.stores[0].fetch(request),
        exchange.client.fetch(exchange.stores[0].address, request).result(),
    ):
        for batch, (start, stop) in zip(found, spans, strict=True):
            batch.validate(full=True)
            assert pa.table(batch) == every_type[start:stop]


def test_range_output_keeps_every_type(exchange, every_type):
    exchange.produce(thirds(every_type), Ranged(("i",), (SortField(descending=True),), False), memory=2 * MIB)
    assert exchange.read(ReadMode.RANGE, EVERYTHING) == every_type.take(np.arange(12000)[::-1])
    assert exchange.read(ReadMode.WHOLE, names=["text", "i"]).sort_by("i") == every_type.select(["text", "i"])


@pytest.mark.parametrize("partitions", [1, 127, 128, 256, 257])
def test_hash_partitions_lose_nothing_and_keep_keys_together(exchange, partitions):
    table = pa.table({"key": np.arange(6000) % 1500, "i": np.arange(6000)})
    exchange.produce([table[:4000], table[4000:]], Hashed(("key",), 9), settings=Settings(scatter_bytes=20_000))
    edges = np.linspace(0, 512, partitions + 1).astype(int).tolist()
    parts = [exchange.read(ReadMode.HASH, HashPartition((Buckets(*edges[i : i + 2]),))) for i in range(partitions)]
    assert pa.concat_tables(parts).sort_by("i") == table
    assert sum(len(part["key"].unique()) for part in parts) == 1500
    assert max(map(len, parts)) <= 4 * 6000 / partitions
    # Within a key, rows keep the producers' order.
    assert pa.concat_tables(parts).sort_by("key") == table.sort_by("key")


def test_hash_output_keeps_every_type_and_sketches_its_hashes(exchange, every_type):
    written = exchange.produce(thirds(every_type), Hashed(("text", "flag"), 4))
    halves = [exchange.read(ReadMode.HASH, HashPartition((Buckets(start, start + 8),))) for start in (0, 8)]
    assert all(len(half) > 4000 for half in halves)
    together = pa.concat_tables(halves)
    assert together.take(np.argsort(together["i"])) == every_type
    assert [wire.decode(each.sketch, each.ordering).count for each in written] == [3, 7000, 0, 4997]


def test_stripes_share_a_hot_bucket_evenly(exchange):
    table = pa.table({"key": np.zeros(1000, int), "i": np.arange(1000)})
    exchange.produce([table[:501], table[501:]], Hashed(("key",), 1))
    shares = [HashPartition((Buckets(0, 1, stripe, 3), Buckets(1, 2, stripe, 3))) for stripe in range(3)]
    stripes = [exchange.read(ReadMode.HASH, share) for share in shares]
    assert [len(stripe) for stripe in stripes] == [333, 333, 334]
    assert pa.concat_tables(stripes).sort_by("i") == table


@pytest.mark.parametrize(
    ("field", "least", "greatest"),
    [(SortField(), 1, 9), (SortField(descending=True), 9, 1), (SortField(nulls_first=True), 1, 9)],
)
def test_runs_report_their_extremes_and_nulls(exchange, field, least, greatest):
    tables = [pa.table({"k": pa.array(keys, pa.int64())}) for keys in ([5, None, 9, 1, None], [None], [])]
    mixed, only_nulls, empty = exchange.produce(tables, Ranged(("k",), (field,), True))
    (run,) = mixed.runs
    assert (run.rows, run.nulls, decode_rows([run.least, run.greatest])) == (5, 2, [(least,), (greatest,)])
    assert [(run.rows, run.nulls, run.least, run.greatest) for run in only_nulls.runs] == [(1, 1, None, None)]
    assert (empty.runs, empty.rows, wire.decode(empty.sketch, empty.ordering).count) == ((), 0, 0)


def test_runs_are_bounded_by_memory_and_share_one_sketch(exchange):
    (written,) = exchange.produce([numbers(100_000)], Ranged(("i",), ASCENDING, True), memory=400_000)
    assert len(written.runs) >= 8
    assert max(run.rows for run in written.runs) * 8 <= 100_000
    assert wire.decode(written.sketch, ASCENDING).count == 100_000


def test_a_run_of_narrow_rows_leaves_room_for_its_sort(exchange):
    table = pa.table({"flag": np.arange(100_000) % 2 == 0})
    (written,) = exchange.produce([table], Ranged(("flag",), ASCENDING, True), memory=400_000)
    assert max(run.rows for run in written.runs) * 8 <= 100_000


@pytest.mark.parametrize("rows", [0, 1, 8000])
def test_a_small_result_is_inline_and_can_be_fetched_too(exchange, rows):
    (written,) = exchange.produce([numbers(rows)], Plain("result"))
    assert ipc.to_table(written.inline) == numbers(rows)
    fetched = list(exchange.client.read_result(exchange.stores[0].address, TaskId(JOB, 0, 0, 0)))
    assert pa.Table.from_batches(fetched, numbers(0).schema) == numbers(rows)


def test_rows_that_came_with_their_sources_need_no_holder(exchange):
    tables = [numbers(3), numbers(0), numbers(5)]
    inline = [written.inline for written in exchange.produce(tables)]
    exchange.sources = tuple(
        replace(source, inline=data) for source, data in zip(exchange.sources, inline, strict=True)
    )
    sources, exchange.sources = exchange.sources, (*exchange.sources[:2], replace(exchange.sources[2], inline=None))
    assert exchange.read(ReadMode.WHOLE) == pa.concat_tables(tables)
    for store in exchange.stores:
        store.drop_job(JOB)
    exchange.sources = sources
    assert exchange.read(ReadMode.WHOLE) == pa.concat_tables(tables)
    assert exchange.read(ReadMode.PART, ProducerPartition(1, 3)) == numbers(5)


def test_small_hash_outputs_need_no_holder_and_give_each_task_the_same_rows(exchange, every_type):
    written = exchange.produce([every_type[:30], every_type[:0], every_type[30:90]], Hashed(("i",), 2))
    partitions = [
        HashPartition((Buckets(0, 1), Buckets(3, 4, 0, 2))),
        HashPartition((Buckets(1, 3), Buckets(3, 4, 1, 2))),
    ]
    fetched = [exchange.read(ReadMode.HASH, partition) for partition in partitions]
    exchange.sources = tuple(
        replace(source, inline=each.inline) for source, each in zip(exchange.sources, written, strict=True)
    )
    for store in exchange.stores:
        store.drop_job(JOB)
    assert [exchange.read(ReadMode.HASH, partition) for partition in partitions] == fetched
    assert exchange.read(ReadMode.WHOLE).sort_by("i")["i"] == every_type["i"][:90]


def test_a_large_result_comes_in_bounded_batches_however_uneven_its_rows(exchange):
    table = pa.table({"text": ["x"] * 50_000 + ["y" * 10_000] * 2000})
    (written,) = exchange.produce([table], Plain("result"))
    fetched = list(exchange.client.read_result(exchange.stores[0].address, TaskId(JOB, 0, 0, 0)))
    assert written.inline is None
    assert pa.Table.from_batches(fetched) == table
    assert max(batch.nbytes for batch in fetched) <= 4 * MIB


def test_a_large_batch_of_even_rows_is_one_run_among_small_ones(exchange):
    table = pa.table({"i": np.arange(1_500_000)})
    exchange.produce([pa.concat_tables([table[:5], table[5:10], table[10:-5], table[-5:]])])
    runs = exchange.stores[0].locate(Locate(JOB, 0, ((0, 0),), None, None))
    assert [run.rows for run in runs] == [10, len(table) - 15, 5]
    assert exchange.read(ReadMode.WHOLE) == table


def test_a_dictionary_result_survives(exchange):
    chunks = [pa.array(words).dictionary_encode() for words in (["a", None, "b"] * 50_000, ["c", "a"] * 50_000)]
    table = pa.table({"word": pa.chunked_array(chunks)})
    exchange.produce([table], Plain("result"), memory=MIB)
    fetched = pa.Table.from_batches(exchange.client.read_result(exchange.stores[0].address, TaskId(JOB, 0, 0, 0)))
    assert fetched.schema == table.schema
    assert fetched["word"].cast(pa.string()) == table["word"].cast(pa.string())


def test_a_holder_is_asked_once_for_many_outputs_and_only_for_the_wanted_columns(exchange, every_type, monkeypatch):
    exchange.produce([every_type[at : at + 100] for at in range(0, 2000, 100)])
    requests = []
    for method in ("locate", "fetch"):
        real = getattr(exchange.stores[1], method)
        monkeypatch.setattr(exchange.stores[1], method, lambda ask, real=real: requests.append(ask) or real(ask))
    monkeypatch.setattr(exchange.client, "fetch", None)  # So few rows come with their location.
    context = exchange.consumer(ReadMode.WHOLE, names=["i"])
    stream = exchange.batches(context)
    assert requests == []
    assert [batch["i"].to_pylist() for batch in stream] == [list(range(2000))]
    assert [type(request) for request in requests] == [Locate, Fetch]  # The server's own, for the one request.
    assert {(len(request.outputs), request.columns) for request in requests} == {(10, ("i",))}
    assert context.bytes_in == 2000 * 8


def test_more_producers_than_one_request_may_name(exchange):
    count = 2 * MAX_PER_REQUEST + 3
    exchange.produce([numbers(1, start) for start in range(count)])
    assert exchange.read(ReadMode.WHOLE) == numbers(count)


def test_a_slow_reader_is_sent_only_a_page_ahead(exchange, monkeypatch):
    exchange.produce([numbers(0), numbers(200_000)])
    sent, real = [], exchange.stores[1].fetch
    monkeypatch.setattr(exchange.stores[1], "fetch", lambda ask: sent.append(ask) or real(ask))
    stream = exchange.batches(exchange.consumer(ReadMode.WHOLE, memory=400_000))
    rows = next(stream).num_rows
    assert len(sent) <= 2
    assert rows + sum(batch.num_rows for batch in stream) == 200_000
    assert len(sent) >= 16


def test_strings_past_the_offset_limit_widen_and_come_back_in_parts(exchange, monkeypatch):
    words = [f"{i * 7919 % 3000:040}" for i in range(3000)]
    table = pa.table({"word": words, "nest": [{"words": [word]} for word in words], "i": np.arange(3000)})
    table = exchange.duckdb.from_arrow(table).to_arrow_table()
    exchange.produce([table[:1500], table[1500:]], Ranged(("word",), ASCENDING, True))
    monkeypatch.setattr(batches, "OFFSET_LIMIT", 100_000)
    monkeypatch.setattr(inputs, "NARROW_BATCH_BYTES", 50_000)
    whole = exchange.reader()[0].read(None, None)
    assert whole.schema.types == [pa.large_string(), batches.widen(table["nest"].type), pa.int64()]
    assert whole.to_pylist() == table.sort_by("word").to_pylist()
    narrow = exchange.read(ReadMode.RANGE, EVERYTHING)
    assert narrow == table.sort_by("word")
    assert max(chunk.nbytes for chunk in narrow["word"].chunks) < 50_000
    exchange.produce([table[:0], pa.table(whole)], memory=200_000)
    assert exchange.read(ReadMode.WHOLE) == narrow


@pytest.mark.parametrize("memory", [PLENTY, MIB], ids=["one segment", "many"])
@pytest.mark.parametrize("keys", [("tiny",), ("text", "flag")])
def test_a_merge_keeps_the_total_order(exchange, every_type, memory, keys):
    ordering = (SortField(descending=True, nulls_first=True),) * len(keys)
    exchange.produce(thirds(every_type) * 2, Ranged(keys, ordering, True), memory=2 * MIB)
    whole = exchange.read(ReadMode.RANGE, EVERYTHING)
    bounds = [Bound(key) for key in encode_rows([whole[key].combine_chunks()[500::4000] for key in keys])]
    ranges = [RangePartition(0, lower, upper) for lower, upper in pairwise([None, *bounds, None])]
    before = [exchange.read(ReadMode.RANGE, each) for each in ranges]
    written = exchange.merge([(0, 2), (2, 3), (3, 8)], memory)
    assert [[run.rows for run in each.runs] for each in written] == [[7003], [], [16997]]
    assert [exchange.read(ReadMode.RANGE, each) for each in ranges] == before
    assert pa.concat_tables(before) == whole


@pytest.mark.parametrize("memory", [PLENTY, MIB], ids=["one segment", "many"])
@pytest.mark.parametrize("key", ["i", "flag"], ids=["even", "hot"])
def test_a_merge_keeps_each_buckets_rows_in_order(exchange, every_type, memory, key):
    exchange.produce(thirds(every_type) * 2, Hashed((key,), 5), memory=2 * MIB)
    buckets = [HashPartition((Buckets(bucket, bucket + 1),)) for bucket in range(32)]
    before = [exchange.read(ReadMode.HASH, each) for each in buckets]
    written = exchange.merge([(0, 2), (2, 3), (3, 8)], memory)
    assert [[run.rows for run in each.runs] for each in written] == [[7003], [], [16997]]
    assert [exchange.read(ReadMode.HASH, each) for each in buckets] == before


def test_long_runs_shrink_on_disk_and_are_sized_as_they_are_in_memory(tmp_path):
    rows = np.arange(200_000)
    table = pa.table({"i": rows, "text": [f"https://example.com/{'page/' * 9}{row % 50}" for row in rows]})
    with Exchange(tmp_path) as exchange:
        (written,) = exchange.produce([table], Ranged(("i",), ASCENDING, True))
        assert exchange.file_of(0).stat().st_size * 5 < written.bytes_out == table.nbytes
        assert exchange.read(ReadMode.RANGE, EVERYTHING) == table
