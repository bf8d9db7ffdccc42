"""Ordered work over sorted files is read in place, and gives DuckDB's answers whatever the statistics hide."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cutline
from cutline_common.readers.abridging import MANY_FILES
from tests.oracle import assert_same, most_rows_in

ROWS = 4000
KEYS = {
    "integer": "n",
    "ties": "n // 7",
    "heavy": "CASE WHEN n BETWEEN 1000 AND 3000 THEN 1000 ELSE n END",
    "double": "n / 4 - 300",
    "decimal": "(n / 4)::DECIMAL(20, 2)",
    "moment": "TIMESTAMPTZ '2024-03-30 00:00:00+00' + to_minutes(n)",
    "string": "printf('é%06d', n + 100)",
    "last nulls": "CASE WHEN i < 3800 THEN n END",
    "last nans": "CASE WHEN i < 3980 THEN n ELSE 'nan'::DOUBLE END",
}
LAYOUTS = {"sorted": "i", "nearly sorted": "i + (hash(i) % 40)::BIGINT", "descending": f"{ROWS} - i"}
# `{order}` lists the keys. Ties keep the input's order, so DuckDB is given `i` as a last key in `{stable}`.
QUERIES = [
    "SELECT k, i, s FROM {t} ORDER BY {stable}",
    "SELECT i, row_number() OVER w, lag(s, 3) OVER w, lead(v, 250) OVER w FROM {t} WINDOW w AS (ORDER BY {stable})",
    "SELECT i, rank() OVER w, dense_rank() OVER w, sum(v) OVER w FROM {t} WINDOW w AS (ORDER BY {order})",
    "SELECT i, min(v) OVER (ORDER BY {stable} ROWS BETWEEN 5 PRECEDING AND 120 FOLLOWING) FROM {t}",
    "SELECT i, sum(v) OVER (ORDER BY {stable} ROWS UNBOUNDED PRECEDING) FROM {t}",
    "SELECT i, row_number() OVER (PARTITION BY k ORDER BY i) FROM {t}",
    "SELECT k, i FROM {t} ORDER BY {stable} LIMIT 20000 OFFSET 1234",
    "SELECT quantile_disc(k, [0.1, 0.5, 0.99]) FROM {t}",
]
SOURCES = ["t", "(SELECT k, i, v + 1 AS v, s || '!' AS s FROM t WHERE v % 3 > 0 AND i NOT BETWEEN 300 AND 700)"]


def rows(key, layout="i", count=ROWS):
    numbers = f"SELECT i, {layout} AS n FROM range({count}) r(i)"
    return f"SELECT {key} AS k, i, (hash(i) % 100)::INTEGER AS v, 's' || i AS s FROM ({numbers}) ORDER BY i"


def shuffled(report):
    return sum(stage["rows"] for stage in report["stages"] if stage["output"] in ("range", "hash"))


def assert_in_place(report, label=""):
    assert report["stages"][0]["in_place"] and shuffled(report) == 0, label


@pytest.fixture
def twins(twins):
    twins.set(partitions=16, split_bytes=6000)
    return twins


def test_generated_queries_are_read_in_place(twins, request):
    for seed in range(request.config.getoption("--fuzz-cases") // 6):
        pick = random.Random(seed).choice
        kind, layout = pick(list(KEYS)), pick(list(LAYOUTS))
        if kind.startswith("last"):
            layout = "sorted"
        twins.table("t", rows(KEYS[kind], LAYOUTS[layout]), group_rows=pick([100, 170]), files=pick([1, 3]))
        order = f"k {pick(['ASC', 'DESC'])} NULLS {pick(['FIRST', 'LAST'])}"
        order += pick(["", ", v DESC"]) if kind != "heavy" else ""
        query, source = QUERIES[seed % len(QUERIES)], pick(SOURCES)
        sql = query.format(t=source, order=order, stable=order)
        label = f"seed {seed}, {kind}, {layout}: {sql}"
        result = twins.db.sql(sql)
        expected = twins.duck.sql(query.format(t=source, order=order, stable=f"{order}, i")).to_arrow_table()
        actual = result.arrow().rename_columns(expected.column_names)
        assert_same(actual, expected, ordered="OVER" not in sql, label=label)
        assert_in_place(result.report(), label)
        if kind != "heavy":
            assert most_rows_in(result.report()) <= ROWS / 4, label


@pytest.mark.parametrize(
    "key",
    [
        "hash(n)",
        "CASE WHEN n % 50 > 0 THEN n END",
        "CASE WHEN n % 50 > 0 THEN n ELSE 'nan'::DOUBLE END",
        "repeat('x', 1500) || printf('%06d', n)",
    ],
    ids=["shuffled", "NULL in every group", "NaN in every group", "long strings"],
)
def test_files_that_are_not_in_order_are_shuffled(twins, key):
    twins.table("t", rows(key), group_rows=100)
    assert shuffled(twins.check("SELECT i, rank() OVER (ORDER BY k) FROM t")) == ROWS


def test_files_without_statistics_are_shuffled(twins, tmp_path):
    pq.write_table(pa.table({"k": range(ROWS)}), tmp_path / "t.parquet", row_group_size=100, write_statistics=False)
    report = twins.check(f"FROM '{tmp_path}/t.parquet' ORDER BY k", ordered=True)
    assert not report["stages"][0]["in_place"]


@pytest.mark.parametrize("files", [40, MANY_FILES + 8])
def test_files_may_be_listed_in_any_order(twins, tmp_path, files):
    twins.set(partitions=2, split_bytes=1)
    for name, start in enumerate(random.Random(0).sample(range(0, 100 * files, 100), files)):
        pq.write_table(pa.table({"k": range(start, start + 100)}), tmp_path / f"{name:04}.parquet")
    assert_in_place(twins.check(f"SELECT k, lag(k) OVER (ORDER BY k) FROM '{tmp_path}/*.parquet'"))


@pytest.mark.parametrize(
    ("kind", "first", "step"),
    [
        (pa.uint64(), 5, 2**64 // 601),
        (pa.int64(), -(2**63), 2**64 // 601),
        (pa.uint32(), 2**31 - 300, 1),
        (pa.int16(), -300, 1),
        (pa.date32(), -800_000, 7001),
        (pa.timestamp("ms"), -(10**6), 4001),
        (pa.timestamp("ns"), -(10**6), 4001),
        (pa.timestamp("us", "Asia/Tokyo"), -(10**6), 4001),
    ],
    ids=str,
)
def test_cuts_come_from_the_statistics_of_integers_and_times(twins, kind, first, step):
    twins.both("SET TimeZone = 'America/St_Johns'")
    twins.set(partitions=3)
    twins.table("t", pa.table({"k": pa.array(range(first, first + 600 * step, step), kind)}), group_rows=100)
    report = twins.check("FROM t ORDER BY k DESC", ordered=True)
    assert_in_place(report)
    assert not any(task["rows_in"] for task in report["stages"][0]["tasks"])


def test_false_statistics_are_an_error_that_names_the_file(twins, tmp_path):
    twins.set(partitions=2)
    path, greatest = tmp_path / "t.parquet", (70_199).to_bytes(8, "little")
    pq.write_table(pa.table({"k": range(70_000, 70_600)}), path, row_group_size=100)
    data = path.read_bytes()
    head = data[: -pq.read_metadata(path).serialized_size]
    footer = data[len(head) :].replace(greatest, (70_150).to_bytes(8, "little"))
    path.write_bytes(head + footer)
    with pytest.raises(cutline.QueryError, match=r"statistics of .*t\.parquet are wrong"):
        twins.db.sql(f"FROM '{path}' ORDER BY k").arrow()


@pytest.mark.parametrize("other", ["k", "k, x"])
def test_a_column_takes_no_statistics_from_one_that_is_named_like_it(twins, tmp_path, other):
    twins.set(partitions=3)
    falling = [-n if other == "k" else {"y": -n} for n in range(600)]
    table = pa.table([pa.array(range(600)), pa.array(falling)], names=["k", other])
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=100)
    assert_in_place(twins.check(f"SELECT k FROM '{tmp_path}/t.parquet' ORDER BY k", ordered=True))


def test_a_range_frame_borrows_only_its_halo(twins):
    twins.table("t", rows("n"), group_rows=100)
    report = twins.check("SELECT i, count(v) OVER (ORDER BY k RANGE 10 PRECEDING) FROM t")
    assert_in_place(report)
    tasks = report["stages"][-1]["tasks"]
    assert sum(task["rows_in"] - task["rows_borrowed"] for task in tasks) == ROWS
    assert 0 < sum(task["rows_borrowed"] for task in tasks) <= 15 * 10


@pytest.mark.parametrize("other", ["n + 3", "(hash(n) % 4000)::BIGINT"], ids=["both sorted", "one shuffled"])
def test_two_inputs_share_their_cuts(twins, other):
    twins.set(broadcast_bytes=0)
    twins.table("t", rows("n"), group_rows=100)
    twins.table("u", f"SELECT k FROM ({rows(other)}) QUALIFY i = min(i) OVER (PARTITION BY k) ORDER BY i", 130)
    report = twins.check("SELECT t.i, u.k FROM t ASOF JOIN u ON t.k >= u.k")
    assert sum(stage["in_place"] for stage in report["stages"]) == (2 if other == "n + 3" else 1)


def test_blocks_that_prove_too_large_are_shuffled(tmp_path):
    pq.write_table(pa.table({"k": range(800)}), tmp_path / "t.parquet", row_group_size=400)
    wide = f"SELECT k, repeat('x', 50_000 + k) AS s FROM '{tmp_path}/t.parquet' ORDER BY k"
    with cutline.local(executors=1, slots=1, memory="400MB") as db:
        result = db.sql(f"SET partitions = 2; {wide}")
        assert result.arrow()["k"].to_pylist() == list(range(800))
        assert result.report()["stages"][0]["in_place"] and shuffled(result.report()) == 800


def test_a_sorted_write_is_read_in_place(twins, tmp_path):
    twins.table("t", rows("n", LAYOUTS["nearly sorted"]), group_rows=100)
    assert_in_place(twins.db.sql(f"COPY (FROM t ORDER BY k) TO '{tmp_path}/out/' (FORMAT parquet)").report())
    written = twins.duck.sql(f"FROM '{tmp_path}/out/*.parquet'").to_arrow_table()
    assert_same(written, twins.duck.sql("FROM t ORDER BY k, i").to_arrow_table(), ordered=True)


def test_explain_says_so_unless_the_setting_or_a_volatile_column_forbids_it(twins):
    twins.table("t", rows("n"), group_rows=100)
    assert "range exchange on k, read in place" in twins.explain("FROM t ORDER BY k")
    assert "in place" not in twins.explain("FROM t WHERE random() < 0.5 ORDER BY k")
    assert "on k, read in place" in twins.explain("ANALYZE FROM t ORDER BY k")
    twins.set(read_in_place=False)
    assert "in place" not in twins.explain("FROM t ORDER BY k")


@pytest.mark.parametrize(("condition", "in_place"), [("v = 3", False), ("v IN (1, 4)", False), ("v > 0", True)])
def test_a_sort_of_a_few_values_of_another_column_scans_once(twins, condition, in_place):
    twins.table("t", "SELECT range AS k, range % 5 AS v FROM range(4000)", group_rows=100)
    assert twins.check(f"FROM t WHERE {condition} ORDER BY k", ordered=True)["stages"][0]["in_place"] == in_place
