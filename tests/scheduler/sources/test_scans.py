"""Splits and the SQL that reads them, without a cluster."""

import os
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cutline_common.config.settings import MIB
from cutline_common.errors import QueryError
from cutline_common.readers.database import open_database
from cutline_common.readers.locating import locate
from cutline_common.sql.expressions import call, string
from cutline_common.sql.quoting import literal
from cutline_common.storage.scope import Storage
from cutline_executor.context import TaskContext
from cutline_executor.operators.scan import scan_query
from cutline_scheduler.sources import resolve_table
from cutline_scheduler.sources.formats.boundaries import Dialect, object_start, row_start
from cutline_scheduler.sources.splits import MOST_WORK, Sharing

STORAGE = Storage(unrestricted=True)


@pytest.fixture
def duck():
    with open_database(STORAGE, threads=1) as connection:
        yield connection


def scanning(duck, path, wanted, *, function="read_parquet", split_bytes=0, place=0):
    table = resolve_table(duck, call(function, string(str(path))), STORAGE)
    context = TaskContext(None, duck.cursor(), MIB, threading.Event(), storage=STORAGE)
    return scan_query(table.scan(wanted), table.splits(wanted, [], Sharing(split_bytes, 2))[place], context, duck)


def test_filters_fields_and_join_keys_reach_the_reader_of_a_span(duck, tmp_path):
    rows = [{"id": number, "s": {"near": number, "far": "x" * 50}, "unused": 0} for number in range(4000)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=1000)
    duck.execute("CREATE TEMP TABLE keys AS SELECT 1500 + range AS id FROM range(3)")
    with scanning(duck, tmp_path / "a.parquet", {"id": 0, "s": 1}, split_bytes=1, place=1) as select:
        query = f"WITH t AS NOT MATERIALIZED ({select}) SELECT s.near FROM t JOIN keys USING (id) WHERE s.near <> 7"
        plan = duck.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}").fetchall()[0][1]
    reader = " ".join(plan[plan.index('"Function": "READ_PARQUET"') :].split())
    reader = reader[: reader.index('"name"')]
    assert '.near"' in reader
    assert "far" not in reader
    assert "!= 7" in reader
    assert "Dynamic Filters" in reader
    assert '"intermediate_rows": 3,' in reader


def test_whole_files_are_read_with_no_filter(duck, tmp_path):
    for name in "ab":
        pq.write_table(pa.table({"id": range(10)}), tmp_path / f"{name}.parquet", row_group_size=5)
    with scanning(duck, tmp_path / "*.parquet", {"id": 0}) as select:
        assert "WHERE" not in select
        assert select.count("read_parquet") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: os.utime(path, (1, 1)), "changed during the query"),
        (lambda path: path.write_text("n\n1\n2\n"), "changed during the query"),
        (lambda path: path.unlink(), "was removed during the query"),
    ],
)
@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_a_file_that_changes_fails_its_scan_by_name(duck, tmp_path, change, message, moment):
    path = tmp_path / "a.csv"
    path.write_text("n\n1\n")
    scan = scanning(duck, path, {"n": 0}, function="read_csv")

    def at(now):
        if now == moment:
            change(path)

    at("before")
    with pytest.raises(QueryError, match=f"{path} {message}"), scan as select:
        at("during")
        duck.sql(select).fetchall()
        at("after")


@pytest.mark.parametrize(
    ("megabytes", "slots", "tasks"), [(1, 2, 1), (9, 2, 2), (9, 16, 2), (900, 2, 2), (1100, 2, 4), (10_000, 3, 21)]
)
def test_automatic_splits_are_few_and_fill_every_slot(megabytes, slots, tasks):
    assert Sharing(0, slots).tasks(megabytes * MIB) == tasks
    assert megabytes * MIB / tasks <= MOST_WORK


@pytest.mark.parametrize(("copied", "tasks"), [(0, 16), (10, 16), (26, 8), (64, 4), (10_000, 4)])
def test_a_large_broadcast_is_read_by_fewer_tasks(copied, tasks):
    assert Sharing(0, 2, copied * MIB).tasks(8192 * MIB) == tasks


@pytest.mark.parametrize(
    ("window", "start"),
    [
        (b'x\n1,"a"\n', 2),  # Inside quotes, the next quote would end them, and `a` could not follow.
        (b'x\ny",1\n2,"a"\n', 7),
        (b'x\n1,""\n2,"a"\n', 2),
        (b'x\n",",1\n', None),
        (b"x\n1,2\n3,4\n", None),  # The closing quote may yet come.
        (b"x\n" + b"1,2\n" * 9, 2),  # It would come too late.
    ],
)
def test_a_row_starts_only_where_quotes_cannot_be_open(window, start):
    assert row_start(Dialect(line_limit=30, quote=b'"'), window, at_end=False) == start


def test_a_json_object_starts_only_after_another():
    assert object_start(b'"a": [\n{"b": 1},\n{"b": 2}]}\r\n{"a"', at_end=False) == 29


def test_the_strings_of_a_long_statement_are_not_parsed_one_by_one(tmp_path):
    sql = f"FROM (VALUES {', '.join(f'({number}, {literal(str(tmp_path))})' for number in range(50))})"
    assert locate(None, sql, STORAGE) == sql
