import datetime
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cutline import QueryError


def write(path, group_rows=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=group_rows)


def scanned(report):
    return [task["rows_in"] for task in report["stages"][0]["tasks"]]


@pytest.fixture
def twins(twins):
    twins.set(split_bytes=1)
    return twins


@pytest.mark.parametrize("split_bytes", [1, 700, 2000])
def test_virtual_columns_count_from_the_start_of_each_file(twins, tmp_path, split_bytes):
    for number in range(3):
        write(tmp_path / f"{number}.parquet", 10, a=range(number * 100, number * 100 + 45))
    write(tmp_path / "1-empty.parquet", a=pa.array([], pa.int64()))
    twins.set(split_bytes=split_bytes)
    report = twins.check(f"SELECT *, filename, file_index, file_row_number FROM '{tmp_path}/*.parquet'", ordered=True)
    assert sum(scanned(report)) == 135
    assert split_bytes > 1 or len(scanned(report)) == 15
    twins.check(f"FROM read_parquet('{tmp_path}/*.parquet', filename = 'source', file_row_number = true)", ordered=True)


def test_a_real_column_may_have_a_virtual_ones_name(twins, tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.parquet", 2, file_row_number=[9, 8, 7, 6], filename=list("wxyz"), file_index=[5] * 4)
    write(tmp_path / "c.parquet", 1, file_index=[1, 2], filename=["u", "v"], file_row_number=[0, 0])
    twins.check(f"FROM '{tmp_path}/*.parquet'", ordered=True)


def test_a_file_that_is_listed_twice_is_read_twice(twins, tmp_path):
    write(tmp_path / "a.parquet", a=[1], b=[2])
    write(tmp_path / "b.parquet", b=[3], a=[4])
    twins.set(split_bytes=0)
    paths = [f"{tmp_path}/{name}.parquet" for name in "abab"]
    twins.check(f"SELECT *, file_index FROM read_parquet({paths})", ordered=True, distributed=False)


def test_names_with_wildcards_quotes_and_accents(twins, tmp_path):
    for number, name in enumerate(["a1", "a[1]", "a*", "a?", "it's", "été 1"]):
        write(tmp_path / f"{name}.parquet", a=[number])
    twins.check(f"SELECT a, filename FROM '{tmp_path}/*.parquet'", ordered=True)


@pytest.mark.parametrize("options", ["", ", union_by_name = true"])
def test_files_whose_columns_differ_in_order_width_and_case(twins, tmp_path, options):
    write(tmp_path / "1.parquet", a=pa.array([1], pa.int32()), b=["x"], s=[{"p": 1, "q": "one"}])
    write(tmp_path / "2.parquet", s=[{"q": "two", "p": 2, "r": 0.5}], B=["y"], a=[2.6], extra=[True])
    write(tmp_path / "3.parquet", a=pa.array([3], pa.int8()), b=[7], s=[{"q": "three"}])
    source = f"read_parquet('{tmp_path}/*.parquet'{options})"
    twins.check(f"FROM {source}", ordered=True)
    twins.check(f"SELECT s.q, file_index FROM {source} WHERE a >= 2", ordered=True)


def test_columns_of_every_kind_are_united_by_name(twins, tmp_path):
    columns = """uuid() AS id, [[i], NULL] AS "a, b", MAP {'k': {'x': i}} AS m, '{"a": 1}'::JSON AS "it's",
        'ab'::BLOB AS b, TIMETZ '01:00:00+02' AS t, to_days(i::INT) AS d, make_timestamp_ns(i) AS n,
        i::UHUGEINT AS h, NULL AS nothing"""
    twins.duck.execute(f"COPY (SELECT {columns} FROM range(3) r(i)) TO '{tmp_path}/1.parquet'")
    twins.duck.execute(f"COPY (SELECT 1 AS extra, {columns} FROM range(3, 6) r(i)) TO '{tmp_path}/2.parquet'")
    twins.duck.execute(f"COPY (SELECT 1 AS none LIMIT 0) TO '{tmp_path}/3.parquet'")
    twins.check(f"FROM read_parquet('{tmp_path}/*.parquet', union_by_name = true)", ordered=True)
    twins.check(f"FROM '{tmp_path}/[12].parquet' WHERE d > INTERVAL 1 DAY AND t > '00:00:00+05'", ordered=True)
    twins.check(f"FROM '{tmp_path}/3.parquet'", distributed=False)


def test_a_missing_column_is_null_by_name_and_otherwise_an_error(twins, tmp_path):
    write(tmp_path / "1.parquet", a=[1], b=[2])
    write(tmp_path / "2.parquet", a=[3])
    twins.check(f"FROM read_parquet('{tmp_path}/*.parquet', union_by_name = true) WHERE b IS NULL OR a = 1")
    twins.check(f"SELECT a FROM '{tmp_path}/*.parquet'")
    with pytest.raises(QueryError, match=r'(?s)column "b".*2\.parquet'):
        twins.db.sql(f"FROM '{tmp_path}/*.parquet'")


@pytest.mark.parametrize("options", ["", ", union_by_name = true", ", hive_types = {'n': 'DOUBLE'}"])
def test_hive_keys_have_the_whole_tables_types(twins, tmp_path, options):
    folders = ["n=1/s=007", "n=2/s=a%2Fb", "n=3/s=NULL", "n=NULL/s=8", "n=5/s=__HIVE_DEFAULT_PARTITION__"]
    for number, folder in enumerate(folders):
        write(tmp_path / folder / "part.parquet", **({"a": [number], "b": [0]} if number else {"b": [0], "a": [0]}))
    source = f"read_parquet('{tmp_path}/*/*/*.parquet'{options})"
    twins.check(f"FROM {source}", ordered=True)
    for condition in "n = 2", "s = 'a/b'", "n IS NULL", "s IS NULL", "n > 100", "n = 5 OR a = 1", "s < '1'":
        twins.check(f"FROM {source} WHERE {condition}", distributed=False)


def test_folders_that_only_some_files_have_are_not_keys(twins, tmp_path):
    write(tmp_path / "k=1" / "a.parquet", k=[5])
    write(tmp_path / "other" / "a.parquet", k=[6])
    twins.check(f"FROM '{tmp_path}/*/a.parquet'", ordered=True)


def test_hive_folders_prune_files_even_broken_ones(twins, tmp_path):
    for day in range(1, 21):
        write(tmp_path / f"day=2026-01-{day:02}" / "part.parquet", a=range(10))
    (tmp_path / "day=2026-01-10" / "part.parquet").write_text("not needed")
    report = twins.check(f"FROM '{tmp_path}/*/*.parquet' WHERE day(day) IN (3, 18) AND a > 4")
    assert scanned(report) == [10, 10]
    write(tmp_path / "day=2026-01-03" / "later.parquet", a=range(50, 55))
    both = twins.check(f"FROM '{tmp_path}/*/*.parquet' WHERE day < '2026-01-09' AND a > 20", distributed=False)
    assert scanned(both) == [5]


def test_pruning_uses_the_connections_time_zone_and_no_volatile_filter(twins, tmp_path):
    for hour in range(4):
        write(tmp_path / f"at={hour * 3600}" / "part.parquet", a=range(200))
    twins.both("SET TimeZone = 'Asia/Tokyo'")
    assert scanned(twins.check(f"""FROM '{tmp_path}/*/*.parquet' WHERE hour(to_timestamp("at")) > 10""")) == [200] * 2
    sampled = twins.db.sql(f"""FROM '{tmp_path}/*/*.parquet' WHERE "at" * 0 + random() < 0.001""")
    assert scanned(sampled.report()) == [200] * 4


@pytest.mark.parametrize(
    "key",
    [
        "i",
        "i / 4",
        "(i / 4)::FLOAT",
        "(i / 100)::DECIMAL(30, 2)",
        "DATE '2020-01-01' + i::INT",
        "TIMESTAMPTZ '2020-01-01 00:00:00+00' + to_seconds(i)",
        "make_timestamp_ns(i)",
        "'é' || lpad(i::VARCHAR, 4, '0')",
    ],
)
def test_a_narrow_range_of_a_sorted_table_reads_two_files(twins, key):
    twins.table("t", f"SELECT i, CASE WHEN i < 900 THEN {key} END AS k FROM range(1000) r(i)", files=10)
    ((low, high, type),) = twins.duck.execute(
        "SELECT min(k)::VARCHAR, max(k)::VARCHAR, typeof(min(k)) FROM t WHERE i BETWEEN 299 AND 300"
    ).fetchall()
    assert scanned(twins.check(f"FROM t WHERE k BETWEEN '{low}'::{type} AND '{high}'::{type}")) == [100, 100]


def test_pruning_by_statistics_keeps_every_matching_row(twins, tmp_path):
    rng = random.Random(7)
    for number in range(8):
        values = [rng.choice([None, number * 10 + rng.randrange(12)]) for _ in range(6)]
        floats = [rng.choice([value, value, float("nan")]) for value in values]
        texts = [value and str(value) for value in values]
        # Numbers and their texts sort differently, so the statistics of a file of another type are of no use.
        mixed = pa.array(values, pa.int64()) if number else pa.array(texts, pa.string())
        write(
            tmp_path / f"{number}.parquet", 2, i=pa.array(values, pa.int64()), f=pa.array(floats, pa.float64()), m=mixed
        )
    twins.view("t", f"FROM read_parquet('{tmp_path}/*.parquet', can_have_nan = true)")
    shapes = ["{c} > {a}", "{a} >= {c}", "{c} = {a}", "{c} IN ({a}, {b})", "{c} < {a} OR {c} > {b}", "{c} <> {a}"]
    shapes += ["{c} > {a} OR {c} IS NULL", "NOT {c} BETWEEN {a} AND {b}", "{c} >= {a} AND {c} < {b}"]
    twins.set(split_bytes=0)
    for shape in shapes:
        for column in "ifm":
            a, b = sorted(rng.randrange(80) for _ in range(2))
            condition = shape.format(c=column, a=f"'{a}'", b=f"'{b}'")
            twins.check(f"FROM t WHERE {condition}", distributed=False)


def test_nan_rows_are_not_lost_to_statistics(db, tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.parquet", x=[1.0, float("nan"), 2.0])
    assert db.sql(f"SELECT count(*) AS n FROM '{tmp_path}/*.parquet' WHERE x > 5").arrow().to_pylist() == [{"n": 2}]


def test_a_folder_is_a_table_without_its_hidden_files(db, tmp_path):
    write(tmp_path / "events/day=2026-01-01/a.parquet", a=[1])
    for hidden in (
        "_temporary/0/a.parquet",
        ".staging/day=2026-01-01/a.parquet",
        "day=2026-01-01/.b.parquet",
        "_SUCCESS",
    ):
        (tmp_path / "events" / hidden).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "events" / hidden).write_text("unfinished")
    db.sql(f"CREATE TEMP VIEW v AS FROM '{tmp_path}/events'")
    rows = [{"a": 1, "day": datetime.date(2026, 1, 1)}]
    for query in (
        "FROM v",
        f"SELECT events.* FROM '{tmp_path}/events/'",
        f"SELECT e.* FROM range(1), '{tmp_path}/events' e WHERE filename LIKE '%a.parquet'",
        f"FROM read_parquet('{tmp_path}/events')",
        f"FROM read_parquet(['{tmp_path}/' || 'events'])",
    ):
        assert db.sql(query).arrow().to_pylist() == rows, query
    assert db.sql(f"DESCRIBE '{tmp_path}/events'").arrow()["column_name"].to_pylist() == ["a", "day"]

    write(tmp_path / "events/day=2026-01-02/a.parquet", a=[2])
    assert db.sql("SELECT a FROM v").arrow()["a"].to_pylist() == [1, 2]


def test_a_string_that_names_a_folder_stays_a_string(twins, tmp_path):
    write(tmp_path / "a.parquet", a=[1])
    text = f"'{tmp_path}'"
    twins.check(f"SELECT 1, {text}, 'x' IS DISTINCT FROM {text}, trim('/' FROM {text})", distributed=False)


def test_a_folder_of_no_one_format_says_so(db, tmp_path):
    with pytest.raises(QueryError, match="holds no Parquet, CSV or JSON"):
        db.sql(f"FROM '{tmp_path}'")
    write(tmp_path / "a.parquet", a=[1])
    (tmp_path / "b.csv").write_text("a\n2\n")
    with pytest.raises(QueryError, match=r"several formats.*read_csv"):
        db.sql(f"FROM '{tmp_path}'")
    assert db.sql(f"FROM read_csv('{tmp_path}')").arrow().to_pylist() == [{"a": 2}]


def test_missing_and_broken_files_are_named(db, tmp_path):
    with pytest.raises(QueryError, match=r"absent\.parquet"):
        db.sql(f"FROM '{tmp_path}/absent.parquet'")
    write(tmp_path / "a.parquet", a=[1])
    with pytest.raises(QueryError, match=r"absent\.parquet"):
        db.sql(f"FROM read_parquet(['{tmp_path}/a.parquet', '{tmp_path}/absent.parquet'])")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-9])
    with pytest.raises(QueryError, match=r"cut\.parquet"):
        db.sql(f"FROM '{tmp_path}/*.parquet'")


def test_a_rewrite_that_keeps_size_and_time_is_still_seen(db, tmp_path):
    for value in range(1, 7):
        write(tmp_path / "a.parquet", a=[value])
        os.utime(tmp_path / "a.parquet", (1e9, 1e9))
        assert db.sql(f"FROM '{tmp_path}/a.parquet' WHERE a = {value}").arrow().to_pylist() == [{"a": value}]


def test_many_files(twins, tmp_path):
    for number in range(1500):
        write(tmp_path / f"k={number % 30}" / f"{number}.parquet", a=[number])
    twins.set(split_bytes=0)
    report = twins.check(f"SELECT k, sum(a), max(file_index) FROM '{tmp_path}/*/*.parquet' GROUP BY k")
    assert scanned(report) == [750, 750]


def test_the_row_groups_that_a_filter_leaves_are_shared_evenly(twins, tmp_path):
    rows = "SELECT range AS i, nullif(i % 9, 0) AS a, if(i = 7, 'nan'::DOUBLE, i) AS f FROM range(1_024_000)"
    twins.duck.execute(f"COPY ({rows}) TO '{tmp_path}/t.parquet' (ROW_GROUP_SIZE 10240)")
    twins.view("t", f"FROM read_parquet('{tmp_path}/t.parquet', can_have_nan = true)")
    twins.set(split_bytes=0)
    sums = "SELECT sum(i), sum(a), max(f) FROM t WHERE"
    assert scanned(twins.check(f"{sums} i >= 614400")) == [204_800, 204_800]
    for condition in "i < 5 OR i > 1000000", "i IN (3, 500000) AND a < 7", "i > 2000000", "f > 1e6":
        twins.check(f"{sums} {condition}", distributed=False)
