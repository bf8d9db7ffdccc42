"""A large folder or glob is planned without most of its files, and reads as it does in one DuckDB."""

import io
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cutline
from cutline_common.plan.scans import Format
from cutline_common.readers import abridging
from cutline_common.readers.abridging import MANY_FILES, MANY_PARTITIONS
from cutline_common.readers.folders import find_files
from cutline_common.storage.scope import Storage
from tests.oracle import assert_same

NUMBERS = [str(number) for number in range(MANY_PARTITIONS + 6)]
DAYS = [f"20{year:02}-01-31" for year in range(len(NUMBERS))]


def parquet(**columns):
    pq.write_table(pa.table(columns), data := io.BytesIO())
    return data.getvalue()


def fill(folder, partitions, files=1):
    for number, partition in enumerate(partitions):
        (folder / partition).mkdir(parents=True)
        (first := folder / partition / "0.parquet").write_bytes(parquet(v=[number, number + 1]))
        for copy in range(1, files):
            os.link(first, folder / partition / f"{copy}.parquet")
    return folder


def same(twins, sql, folder, spelling=""):
    result = twins.db.sql(sql.format(f"'{folder}{spelling}'"))
    expected = twins.duck.sql(sql.format(f"'{folder}{spelling or '/**/*.parquet'}'")).to_arrow_table()
    assert_same(result.arrow(), expected, ordered="JOIN" not in sql and "UNION" not in sql)
    return sum(task["rows_in"] for task in result.report()["stages"][0]["tasks"])


@pytest.fixture
def table(tmp_path):
    return fill(tmp_path / "t", [f"k={value}" for value in NUMBERS])


@pytest.fixture
def large(tmp_path):
    return fill(tmp_path / "large", [f"k={value}" for value in NUMBERS], files=MANY_FILES // len(NUMBERS) + 1)


@pytest.mark.parametrize("spelling", ["", "/*/*.parquet", "/**/*.parquet"])
def test_a_partition_that_a_filter_rules_out_is_not_looked_into(twins, table, spelling):
    (table / "k=9/_delta_log").mkdir()
    assert same(twins, "SELECT *, filename FROM {} WHERE k IN (7, 31)", table, spelling) == 4
    for sql in ("FROM {} WHERE k = 9", "FROM {}", "SELECT file_index FROM {} WHERE k = 7"):
        with pytest.raises(cutline.QueryError, match="Delta Lake"):
            twins.db.sql(sql.format(f"'{table}{spelling}'"))


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        *((NUMBERS, odd) for odd in ["x", "007", "1.5", "NULL", "__HIVE_DEFAULT_PARTITION__", "9" * 20, DAYS[0]]),
        *((DAYS, odd) for odd in ["2031-02-30", "2031-01-01 10%3A00%3A00", "infinity", "today", "5"]),
        (["a", "a-b", "a.b", "a b", *(f"b{value}" for value in NUMBERS)], "é[1]"),
    ],
)
def test_every_partition_has_its_say_in_the_type(twins, tmp_path, usual, odd):
    fill(tmp_path, [f"k={value}" for value in (*usual, odd)])
    sql = f"SELECT v, k::VARCHAR, typeof(k) FROM {{}} WHERE k::VARCHAR <= '{usual[3]}'"
    same(twins, sql, tmp_path, "/*/*.parquet")
    same(twins, f"{sql} ORDER BY v, k", tmp_path)


def test_an_empty_partition_has_no_say(twins, table):
    (table / "k=text").mkdir()
    same(twins, "FROM {} WHERE k = 7", table)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM {0} WHERE k = 7 UNION ALL FROM {0} WHERE k = 50",
        "SELECT count(*) FROM {0} WHERE k = 37 UNION ALL SELECT count(*) FROM {0} WHERE k = 0",
        "FROM {0} a JOIN {0} b USING (v) WHERE a.k = 7",
        "WITH c AS MATERIALIZED (FROM {0}) FROM c WHERE k = 7 UNION ALL FROM c WHERE k = 8",
        "FROM {} WHERE k = 7 OR v = 20",
        "FROM {} WHERE k = 1000",
        "SELECT file_index, filename, file_row_number FROM {} WHERE v = 30",
        "SELECT count(*) FROM read_parquet({}) WITH ORDINALITY",
        "SELECT count(*) FROM read_parquet({0}) WITH ORDINALITY UNION ALL SELECT count(*) FROM {0} WHERE k = 7",
        "FROM {0} WHERE k = 7 LIMIT (SELECT min(v) + 1 FROM {0})",
        "FROM read_parquet({}, hive_types = {{'k': 'VARCHAR'}}, filename = true) WHERE k < '11'",
    ],
)
def test_each_use_of_a_table_gets_all_that_it_needs(twins, table, sql):
    same(twins, sql, table)


def test_file_index_counts_the_partitions_that_are_ruled_out(twins, table):
    rows = twins.db.sql(f"SELECT DISTINCT file_index FROM '{table}' WHERE k = 7").arrow()
    assert rows["file_index"].to_pylist() == [sorted(NUMBERS).index("7")]


def test_nested_partitions_are_ruled_out_by_any_key(twins, tmp_path):
    fill(tmp_path, [f"a={a}/b={b:02}" for a in range(6) for b in range(5, 20)])
    (tmp_path / "a=3/b=15/other.csv").write_text("v\n1\n")
    assert same(twins, "FROM {} WHERE b = '12'", tmp_path) == 12
    with pytest.raises(cutline.QueryError, match="several formats"):
        twins.db.sql(f"FROM '{tmp_path}' WHERE a = 3")


@pytest.mark.parametrize("spelling", ["t", "./t/", "t/*/*.parquet", "./t/*/*.parquet"])
def test_a_relative_path_names_its_files_as_in_a_whole_listing(table, monkeypatch, spelling):
    monkeypatch.chdir(table.parent)
    with abridging.abridged(Storage(unrestricted=True)) as abridgement:
        first = abridgement.find(spelling)[0]
    assert first == find_files(spelling, Format.PARQUET, Storage(unrestricted=True))[0]
    assert abridgement.given or spelling == "./t/*/*.parquet"


def test_a_linked_partition_is_read_once(twins, table):
    (table / "k=7/again").symlink_to(table / "k=8")
    assert len(twins.db.sql(f"FROM '{table}' WHERE k = 7").arrow()) == 2


def test_tasks_count_and_check_the_files_whose_footers_were_not_read(twins, large):
    files = len(list(large.glob("*/*")))
    assert same(twins, "SELECT *, filename FROM {}", large) == 2 * files
    assert same(twins, "FROM {} WHERE v = 5", large) == 2 * files  # No statistics were read.
    (odd := large / "k=50/odd.parquet").write_bytes(parquet(v=[2.75], w=[{"v": 1}]))
    same(twins, "SELECT v FROM {}", large)
    same(twins, "FROM read_parquet({}, union_by_name = true) WHERE k = 7", large)
    with pytest.raises(cutline.QueryError, match=r"odd.parquet has the column \"?w"):
        twins.db.sql(f"FROM '{large}'")
    for content in (parquet(w=[1]), b"PAR1 and no more"):
        odd.unlink()
        odd.write_bytes(content)
        with pytest.raises(cutline.QueryError, match=r"odd\.parquet"):
            twins.db.sql(f"SELECT sum(v) FROM '{large}'")


def test_duckdb_is_given_a_few_of_many_files(large):
    with abridging.abridged(Storage(unrestricted=True)) as abridgement:
        assert len(abridgement.find(f"{large}/k*/*.parquet")) == 2
    (outline,) = abridgement.given.values()
    assert len(outline.found) > MANY_FILES
