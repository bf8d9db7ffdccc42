"""Plans that read, move or copy less than the plain one. Each gives DuckDB's answer, and is seen to be taken."""

import pyarrow as pa
import pytest

import cutline
from cutline_common.sql.quoting import literal

ROWS = """
    SELECT range AS i, CASE WHEN i % 11 > 0 THEN md5((i % 700)::VARCHAR)::UUID END AS u, 'user ' || i % 50 AS s,
        nullif(i % 7, 3) AS g, CASE i % 97 WHEN 0 THEN 'nan'::DOUBLE WHEN 1 THEN NULL ELSE sin(i) END AS f,
        nullif(hash(i) % 400, 7)::INTEGER AS k
    FROM range(6000)
"""


def parquet_view(twins, name, rows, options=""):
    """Written by DuckDB, which keeps a UUID's type."""
    path = literal(str(twins.folder / f"{name}.parquet"))
    twins.duck.execute(f"COPY ({rows}) TO {path} ({options or 'ROW_GROUP_SIZE 2048'})")
    twins.view(name, f"FROM read_parquet({path}, can_have_nan = true)")


@pytest.fixture
def split(twins):
    parquet_view(twins, "t", ROWS)
    twins.set(split_bytes=1, partitions=3)
    return twins


def test_a_uuid_crosses_as_its_bytes(split):
    stage = split.check("SELECT u FROM t ORDER BY u DESC NULLS FIRST", ordered=True)["stages"][0]
    assert stage["bytes"] < 22 * stage["rows"]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT u, count(*), min(u), list(u), arg_max(u, i), max(u, 2) FROM t GROUP BY u",
        "SELECT i, [u] AS us, {'u': u, 's': s} AS pair, if(u IS NULL, NULL, map([u], [u])) FROM t ORDER BY k, i",
        "SELECT i, lag(u, 2, md5('x')::UUID) OVER (ORDER BY k, i), min(u) OVER (ORDER BY k) FROM t",
        "SELECT i, s, rank() OVER (PARTITION BY g ORDER BY u DESC), sum(i) OVER (PARTITION BY u) FROM t",
        "SELECT u, sum(r) OVER (PARTITION BY u ORDER BY i) FROM (SELECT *, rank() OVER (PARTITION BY u) r FROM t)",
        "SELECT a.i, b.u FROM t a ASOF JOIN (SELECT DISTINCT u FROM t) b ON a.u > b.u",
        "SELECT a.i, b.u FROM t a ASOF JOIN t b ON a.u = b.u AND a.i > b.i",
        "SELECT quantile_disc(u, 0.3), count(DISTINCT u) FROM t",
    ],
)
def test_a_uuid_keeps_its_meaning(split, sql):
    split.check(sql)


def test_exact_types_spell_a_uuid(split):
    sql = "SELECT s, u, [u] AS us FROM t ORDER BY i"
    assert split.exactly(sql).arrow().to_pylist() == split.duck.sql(sql).to_arrow_table().to_pylist()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT s, u, to_days(k) AS days, 'a'::ENUM('a') FROM t ORDER BY k, i",
        "SELECT s, i - lag(i) OVER (ORDER BY k, i), 1 FROM t",
        "SELECT s, u, n::UTINYINT FROM (SELECT *, rank() OVER (ORDER BY k, i) n FROM t) WHERE n + k < 200",
        "SELECT s FROM t QUALIFY lag(i) OVER (ORDER BY k) < 0",
        "SELECT u, i FROM t ORDER BY k, i",  # A kernel spells the UUID.
    ],
)
def test_strings_go_round_duckdb(split, sql):
    split.set(profile_tasks="true")
    first, *_, last = split.check(sql)["stages"]
    assert first["operators"] and not last["operators"]


@pytest.mark.parametrize(
    "rank", ["row_number() OVER (PARTITION BY {} ORDER BY {}, i) = 1", "rank() OVER (PARTITION BY {} ORDER BY {}) <= 3"]
)
@pytest.mark.parametrize(("keys", "order"), [("s", "f DESC"), ("g, s", "k NULLS FIRST"), ("g", "u DESC"), ("k", "s")])
def test_only_the_best_rows_move(split, rank, keys, order):
    assert split.check(f"FROM t QUALIFY {rank.format(keys, order)}")["stages"][0]["rows"] < 6000


@pytest.mark.parametrize(("keys", "order"), [("s", "s, f DESC, i"), ("g, u", "k, i DESC"), ("s", "g")])
def test_distinct_on_takes_the_first_rank(split, keys, order):
    report = split.check(f"SELECT DISTINCT ON ({keys}) * FROM t ORDER BY {order}")
    assert "window" in report["stages"][1]["title"]


def test_distinct_on_keeps_a_collation(split):
    split.check("SELECT DISTINCT ON (if(i % 2 = 0, upper(s), s) COLLATE nocase) i FROM t ORDER BY k, i")
    split.check("SELECT DISTINCT ON (g) i FROM t ORDER BY if(i % 2 = 0, upper(s), s) COLLATE nocase, i")


def test_quantiles_of_few_groups_cross_as_lists(split):
    split.set(partitions=0)
    calls = "median(f), quantile_cont(f, 0.9), median(f) FILTER (k > 9), quantile_disc(u, 0.5), first(i)"
    assert split.check(f"SELECT g, {calls} FROM t GROUP BY g", distributed=False)["stages"][0]["rows"] == 3 * 7


def test_counts_and_extremes_come_from_footers(twins):
    rows = """SELECT range AS i, if(i < 200000, NULL, 5 - i) AS n, NULL::INTEGER AS none, to_timestamp(i) AS zoned,
        (i / 8)::DECIMAL(9, 2) AS d, if(i = 9, 'nan'::DOUBLE, 1) AS f, repeat('z', 300 * (i = 7)::INT) AS s
        FROM range(900000)"""
    parquet_view(twins, "t", rows, "FORMAT parquet")
    twins.both("SET TimeZone = 'Asia/Kolkata'")

    def scans(items, rest=""):
        return "scan" in twins.check(f"SELECT {items} FROM t {rest}", distributed=False)["stages"][0]["title"]

    assert not scans("count(*), min(i), max(n), count(n), min(none), count(none), max(zoned), max(d), count(f)")
    assert scans("max(i), max(f)") and scans("max(i), max(s)") and scans("max(i), min(-n)")
    assert scans("max(i), min(n) FILTER (i > 300000)") and scans("max(i), min(n)", "WHERE i % 9 = 0")
    parquet_view(twins, "t", rows.replace("900000", "900001"), "FORMAT parquet")
    assert not scans("count(*), max(i), max(d)")


@pytest.mark.parametrize("files_without", [0, 20])
def test_a_hive_key_hides_the_statistics_of_a_column_of_its_name(twins, files_without):
    for at in range(files_without + 2):
        (folder := twins.folder / f"p={10 + at}").mkdir()
        hidden = ", range + 500 AS p" * (at >= files_without)
        twins.duck.execute(f"COPY (SELECT range AS i{hidden} FROM range(10)) TO '{folder}/a.parquet'")
    twins.set(split_bytes=1)
    twins.check(f"SELECT min(p), max(p) FROM read_parquet('{twins.folder}/*/*.parquet')")


def test_deleted_rows_count_in_a_lake_table_s_summary(twins):
    twins.both("CREATE TABLE summarised AS SELECT range AS i FROM range(1_000_000)")
    sql = "SELECT count(*), max(i) FROM summarised"
    assert "scan" not in twins.check(sql, distributed=False)["stages"][0]["title"]
    twins.both("DELETE FROM summarised WHERE i > 999_990")
    twins.check(sql, distributed=False)
    twins.both("DROP TABLE summarised")


def test_a_partial_aggregate_is_skipped_where_most_groups_are_rare(twins):
    parquet_view(twins, "t", "SELECT range AS i, if(i % 3 = 0, 0, i) AS k FROM range(1_200_000)", "FORMAT parquet")
    twins.set(partitions=2)

    def scan(key):
        sql = f"SELECT max(n), count(*) FROM (SELECT count(*) AS n FROM t WHERE i % 5 > 0 GROUP BY {key})"
        return twins.check(sql)["stages"][1]["title"]

    assert (scan("k"), scan("hash(k) % 50000")) == ("scan t", "scan t, aggregate")


def decodes(report):
    return {"decode" in task["phases"] for task in report["stages"][0]["tasks"]}


PLAIN = """
    SELECT range AS i, nullif(i % 9, 0)::UTINYINT AS n, n > 4 AS b, 'é' || n AS s, encode(s) AS raw, md5(s)::UUID AS u,
        (n / 8)::DECIMAL(9, 2) AS d, if(n = 1, 'nan'::FLOAT, n) AS f, if(n = 2, 'infinity', make_timestamp(i)) AS ts,
        ts::DATE AS day, make_time(n, 0, 0.5) AS hour
    FROM range(250000)
"""


def test_arrow_reads_plain_columns(twins):
    parquet_view(twins, "t", PLAIN, "ROW_GROUP_SIZE 30000")
    twins.set(partitions=2)
    for sql in ("FROM t", "SELECT s AS text, u, i + 1 AS j, i FROM t"):
        assert decodes(twins.check(sql, ordered=True, distributed=False)) == {True}
    assert decodes(twins.check("SELECT s FROM t WHERE n > 1", distributed=False)) == {False}


def test_duckdb_reads_what_arrow_would_give_another_type(twins):
    twins.table("t", pa.table({"at": pa.array(range(200_000), pa.timestamp("ms"))}), group_rows=200_000)
    assert decodes(twins.check("FROM t", ordered=True, distributed=False)) == {False}


def test_arrow_refuses_text_that_is_not_utf8(twins):
    twins.table("t", pa.table({"s": pa.array([b"a"] * 200_000 + [b"\xff"] + [b"z"]).view(pa.string())}), 300_000)
    with pytest.raises(cutline.QueryError, match=r"(?i)\.parquet.*UTF"):
        twins.db.sql("FROM t").arrow()
