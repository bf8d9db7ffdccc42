"""Binding and scanning a version of a lake table, whatever its format."""

import threading
from dataclasses import dataclass, field
from datetime import date
from types import SimpleNamespace

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cutline_common.config.settings import MIB, Settings
from cutline_common.plan.ordering import SortField
from cutline_common.plan.records import Column
from cutline_common.plan.scans import StoredField
from cutline_common.plan.stages import InPlace
from cutline_common.plan.tasks import StageContext, Task, TaskId
from cutline_common.readers.database import open_database
from cutline_common.sql.expressions import InRange, IsNull, Literal, compare, ref, string
from cutline_common.storage.scope import Storage
from cutline_executor.context import TaskContext
from cutline_executor.operators.scan import scan_query
from cutline_executor.operators.scan.blocks import survey
from cutline_scheduler.planner.bind.export import DISABLED_OPTIMIZERS
from cutline_scheduler.planner.logical.nodes import Scan
from cutline_scheduler.planner.query import Context, plan_query
from cutline_scheduler.sources import Table
from cutline_scheduler.sources.blocks import ordered_blocks
from cutline_scheduler.sources.lake import binding, readers
from cutline_scheduler.sources.lake.definition import Definition, TableColumn
from cutline_scheduler.sources.lake.snapshots import snapshot_of
from cutline_scheduler.sources.lake.table import FileLayout, LakeFile
from cutline_scheduler.sources.splits import Sharing

STORAGE = Storage(unrestricted=True)
COLUMNS = {"id": "BIGINT", "year": "INTEGER", "note": "VARCHAR"}
WANTED = {"id": 0, "year": 1, "note": 2}
# Each file has 100 ids, in row groups of 25.
YEARS = ["2024", "2025", None, "2025"]
DELETED = [[0, 7, 8, 24, 25, 99], [], [], list(range(25, 50))]
LIVE = [
    (100 * index + row, year and int(year), f"n{row}" if index else None)
    for index, year in enumerate(YEARS)
    for row in range(100)
    if row not in DELETED[index]
]


@dataclass
class Listed:
    """A version that is only a list of files."""

    fields: tuple
    files: list
    left_out: frozenset = frozenset()
    statistics: dict = field(default_factory=dict)
    location: str = "listed"
    identity: str = "listed"
    number: int = 0

    def __post_init__(self):
        self.layout = FileLayout(self.fields, self.left_out)
        self.definition = Definition("t", tuple(TableColumn(each.name, each.type) for each in self.fields))

    def bounds(self, column):
        return self.statistics.get(column, [None] * len(self.files))


def written(path, rows, ids="", **known):
    options = f"(FIELD_IDS {ids})" if ids else ""
    [(count,)] = duckdb.execute(f"COPY ({rows}) TO '{path}' {options}").fetchall()
    return LakeFile(str(path), path.stat().st_size, count, **known)


def rows_of(duck, version):
    table = Table(snapshot_of(version, None, STORAGE), STORAGE)
    wanted = {f"c{at}": at for at in range(len(version.fields))}
    return scanned(duck, table, [table.whole(wanted, [])], wanted)


@pytest.fixture
def duck():
    with open_database(STORAGE, threads=1) as connection:
        yield connection


@pytest.fixture
def version(tmp_path):
    files = []
    for index, year in enumerate(YEARS):
        path, ids = tmp_path / f"{index}.parquet", range(100 * index, 100 * index + 100)
        notes = {"note": [f"n{row}" for row in range(100)]} if index else {}  # The column was added later.
        pq.write_table(pa.table({**notes, "id": ids}), path, row_group_size=25)
        files.append(LakeFile(str(path), path.stat().st_size, 100, {"year": year}, DELETED[index]))
    fields = tuple(StoredField(name, type_, name) for name, type_ in COLUMNS.items())
    return Listed(fields, files, frozenset(["year"]), {"id": [(f"{at}00", f"{at}99") for at in range(4)]})


@pytest.fixture
def table(version):
    return Table(snapshot_of(version, None, STORAGE), STORAGE)


def scanned(duck, table, splits, wanted=WANTED):
    rows = []
    for split in splits:
        context = TaskContext(None, duck.cursor(), MIB, threading.Event(), storage=STORAGE)
        with scan_query(table.scan(wanted), split, context, duck) as select:
            rows += duck.execute(select).fetchall()
    return rows


def test_the_schema_and_the_size_come_from_the_snapshot_alone(table, tmp_path):
    for path in tmp_path.glob("*.parquet"):
        path.unlink()
    assert {column.name: column.type for column in table.columns} == COLUMNS
    assert table.rows == len(LIVE)
    assert table.work([0, 2]) > table.work([0])


@pytest.mark.parametrize(("split_bytes", "count"), [(0, 1), (1, 16)])
def test_splits_give_the_live_rows_in_order_with_their_partition_values(duck, table, split_bytes, count):
    splits = table.splits(WANTED, [], Sharing(split_bytes, 2))
    assert len(splits) == count
    assert scanned(duck, table, splits) == LIVE
    assert scanned(duck, table, splits, {"year": 1}) == [(year,) for _, year, _ in LIVE]
    assert len(scanned(duck, table, splits, {})) == len(LIVE)


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        ([compare(ref("year"), "=", Literal("2025"))], [1, 3]),
        ([IsNull(ref("year"))], [2]),
        ([InRange((ref("id"), Literal("150"), Literal("200")))], [1, 2]),
        ([compare(ref("year"), "=", Literal("2025")), compare(Literal("250"), "<", ref("id"))], [3]),
        ([compare(ref("id"), "<", Literal("0"))], []),
        ([compare(ref("note"), "=", string("z"))], [0, 1, 2, 3]),
    ],
)
def test_a_pruned_file_is_never_opened(duck, table, tmp_path, conditions, kept):
    for index in set(range(len(YEARS))) - set(kept):
        (tmp_path / f"{index}.parquet").unlink()
    split = table.whole(WANTED, conditions)
    assert [part.index for part in split.parts] == kept
    assert scanned(duck, table, [split]) == [row for row in LIVE if row[0] // 100 in kept]


def test_a_survey_counts_only_the_live_rows_of_each_block(duck, table):
    wanted, columns = {"id": 0}, (Column("id", "BIGINT"),)
    blocks = ordered_blocks(table, wanted, [], "id", 4, MIB)
    assert [block.bounds for block in blocks] == [(start, start + 24) for start in range(0, 400, 25)]
    source = InPlace("t", table.scan(wanted), "FROM t", columns, ("id",), (SortField(),), (blocks,), MIB, False)
    task = Task(TaskId("job", 0, 0, 0), StageContext(None, Settings(), {}), None)
    runs = survey(source, TaskContext(task, duck.cursor(), MIB, threading.Event(), storage=STORAGE)).runs
    assert [run.rows for run in runs] == [sum(row[0] // 25 == block for row in LIVE) for block in range(16)]


def nested(ids):
    def stored(name, type_, old, id, *children, default=None):
        return StoredField(name, type_, name if ids else old, id if ids else None, (old,), default, children)

    pair = "STRUCT(q BIGINT, added INTEGER)"

    def members(id):
        return stored("q", "BIGINT", "p", id), stored("added", "INTEGER", "added", 50 + id, default="7")

    return (
        stored("b", "BIGINT", "a", 1),
        stored("a", "VARCHAR", "b", 2),
        stored("s2", pair, "s", 3, *members(4)),
        stored("l2", f"{pair}[]", "l", 5, stored("element", pair, "element", 6, *members(7))),
        stored(
            "m2",
            f"MAP(VARCHAR, {pair})",
            "m",
            8,
            stored("key", "VARCHAR", "key", 9),
            stored("value", pair, "value", 10, *members(11)),
        ),
        stored("later", "DATE", "later", 12, default="2020-02-03"),
    )


@pytest.mark.parametrize("ids", [False, True])
def test_fields_are_found_by_id_or_by_an_old_name_at_any_depth(duck, tmp_path, ids):
    rows = "SELECT 1 AS a, 'x' AS b, {p: 2} AS s, [{p: 3}] AS l, MAP {'k': {p: 4}} AS m"
    own = "__duckdb_field_id"
    numbered = (
        f"{{a: 1, b: 2, s: {{{own}: 3, p: 4}}, l: {{{own}: 5, element: {{{own}: 6, p: 7}}}}, "
        f"m: {{{own}: 8, key: 9, value: {{{own}: 10, p: 11}}}}}}"
    )
    files = [written(tmp_path / "ids.parquet", rows, numbered), written(tmp_path / "names.parquet", rows)]
    s, in_list, in_map = ({"q": value, "added": 7} for value in (2, 3, 4))
    row = (1, "x", s, [in_list], {"k": in_map}, date(2020, 2, 3))
    assert rows_of(duck, Listed(nested(ids), files)) == [row, row]


def test_a_file_that_lacks_a_partition_column_takes_the_value_from_the_log(duck, tmp_path):
    files = [
        written(tmp_path / "0.parquet", "SELECT 1 AS id", partition={"k": "5"}),
        written(tmp_path / "1.parquet", "SELECT 2 AS id, 6 AS k", partition={"k": "6"}),
    ]
    fields = (StoredField("id", "INTEGER", "id"), StoredField("k", "INTEGER", "k"))
    assert rows_of(duck, Listed(fields, files)) == [(1, 5), (2, 6)]


def test_many_deleted_rows_travel_in_less_than_a_bit_each(duck, tmp_path):
    deleted = np.arange(3, 2_500_000, 2)
    file = written(tmp_path / "0.parquet", "SELECT range::INTEGER AS id FROM range(2_500_000)", deleted_rows=deleted)
    table = Table(snapshot_of(Listed((StoredField("id", "INTEGER", "id"),), [file]), None, STORAGE), STORAGE)
    split = table.whole({"id": 0}, [])
    assert len(msgspec.msgpack.encode(split)) < len(deleted) / 8
    context = TaskContext(None, duck.cursor(), MIB, threading.Event(), storage=STORAGE)
    with scan_query(table.scan({"id": 0}), split, context, duck) as select:
        totals = duck.execute(f"SELECT count(*), sum(id % 2) FROM ({select})").fetchall()
    assert totals == [(1_250_001, 1)]


def test_a_statement_resolves_a_table_once_and_holds_it_to_its_end(version):
    asked = []
    tables = SimpleNamespace(resolve=lambda key, at: asked.append(key) or version)
    with open_database(STORAGE, threads=1, config={"disabled_optimizers": DISABLED_OPTIMIZERS}) as duck:
        duck.execute(f"CREATE VIEW t WITH (defer_binding) AS {binding.table_query('key')}")
        with binding.reading(tables, None, STORAGE) as reads, reads.planning():
            part = binding.pinned(version, positions=True, only=[version.files[1].path])
            sql = f"SELECT p.cutline_file, p.cutline_row, t.* FROM t, t AS u, {part} AS p WHERE t.id = 5"
            query = plan_query(duck, sql, None, Context(Settings(), STORAGE, tuple, sql, reads.whole_tables))
            assert readers.versions_in_use("listed") == {0}
    assert (asked, readers.versions_in_use("listed")) == (["key"], set())
    scans = [node for node in query.graph.reached() if isinstance(node, Scan)]
    assert sorted(scan.table.rows for scan in scans) == [100, len(LIVE), len(LIVE)]


def test_a_version_that_was_found_unused_while_it_was_resolved_is_resolved_again():
    numbers = iter([0, 1])

    def resolve():
        found = SimpleNamespace(location="raced", number=next(numbers))
        if not found.number:
            assert readers.versions_in_use("raced") == set()  # So a writer would delete its files.
        return found

    version, hold = readers.held(resolve)
    assert (version.number, readers.versions_in_use("raced")) == (1, {1})
    hold.release()


def test_ids_decide_even_where_a_list_element_has_none(duck, tmp_path):
    own = "__duckdb_field_id"
    ids = f"{{l: {{{own}: 1, element: {{x: 2, y: 3}}}}}}"
    file = written(tmp_path / "0.parquet", "SELECT [{x: 1, y: 2}] AS l", ids)
    pair, members = (
        "STRUCT(x INTEGER, y INTEGER)",
        (StoredField("x", "INTEGER", "x", 3), StoredField("y", "INTEGER", "y", 4)),
    )
    element = StoredField("element", pair, "element", children=members)
    assert rows_of(duck, Listed((StoredField("m", f"{pair}[]", "m", 1, children=(element,)),), [file])) == [
        ([{"x": 2, "y": None}],)
    ]
