import datetime as dt
import json
import os
import shutil
import subprocess
import sys
import uuid
from decimal import Decimal

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cutline_common.errors import QueryError
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources.delta import delta_table, is_delta
from tests.delta_logs import add, data, deletion_vector, field, log, mapped, metadata, protocol

ROWS = pa.table({"a": [1, 2, 3]})


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "t"


@pytest.fixture
def table(folder):
    return delta_table(str(folder), Storage((str(folder),)))


def test_the_library_is_imported_on_first_use():
    probe = "import sys, cutline_scheduler.sources.delta; assert 'deltalake' not in sys.modules"
    subprocess.run([sys.executable, "-c", probe], check=True)


def test_follows_another_writer_and_a_namesake(folder, table):
    assert table.version() is None and not is_delta(str(folder), Storage(unrestricted=True))
    deltalake.write_deltalake(folder, ROWS)
    first = table.version()
    assert (
        first is table.version()
        and first.definition.keeps_history
        and is_delta(str(folder), Storage(unrestricted=True))
    )
    deltalake.write_deltalake(folder, ROWS, mode="append")
    assert (len(table.version().files), len(first.files)) == (2, 1)
    unread = table.version(0)
    shutil.rmtree(folder)
    for _ in range(2):
        deltalake.write_deltalake(folder, pa.table({"b": ["x"]}), mode="append")
    assert [column.name for column in table.version().definition.columns] == ["b"]
    with pytest.raises(QueryError, match="dropped during the query"):
        len(unread.files)


def test_a_table_has_one_name(tmp_path, folder, table):
    folder.mkdir()
    (tmp_path / "link").symlink_to(folder)
    for spelling in "/t/", "./t", "t/x/..", "link":
        assert delta_table(f"{tmp_path}/{spelling}", Storage((str(folder),))) is table


def test_earlier_versions(folder, table):
    for number in range(3):
        deltalake.write_deltalake(folder, ROWS, mode="append")
        moment = dt.datetime(2020 + number, 1, 1, tzinfo=dt.UTC).timestamp()
        os.utime(folder / "_delta_log" / f"{number:020}.json", (moment, moment))
    assert len(table.version(1).files) == 2
    assert [table.version(dt.datetime(year, 1, 1)).number for year in (2020, 2021, 2030)] == [0, 1, 2]
    for at, cause in (3, "no version 3"), (-1, "no version -1"), (dt.datetime(2019, 1, 1), "no version as old"):
        with pytest.raises(QueryError, match=cause):
            table.version(at)


@pytest.mark.parametrize(
    ("type_", "logged", "expected"),
    [
        ("string", "a/b %25'é", "a/b %25'é"),
        ("string", "", None),
        ("integer", None, None),
        ("long", "-9223372036854775808", "-9223372036854775808"),
        ("boolean", "true", "true"),
        ("double", "1.0E-7", "1e-07"),
        ("float", "NaN", "nan"),
        ("double", "-Infinity", "-inf"),
        ("decimal(38,10)", "0.0000000001", "0.0000000001"),
        ("date", "0001-01-01", "0001-01-01"),
        ("timestamp", "2020-01-02 03:04:05.000006", "2020-01-02 04:04:05.000006+01"),
        ("timestamp", "2020-01-02T03:04:05.000006Z", "2020-01-02 04:04:05.000006+01"),
        ("timestamp_ntz", "2020-01-02 03:04:05", "2020-01-02 03:04:05"),
        ("binary", "\1a\\", "\\x01a\\x5C"),
    ],
)
def test_partition_values(folder, table, type_, logged, expected):
    columns = metadata(field("a", "long"), field("p", type_), partitions=["p"])
    log(folder, protocol(["timestampNtz"]), columns, add("f", partition={"p": logged}))
    version = table.version()
    with duckdb.connect(config={"threads": 1}) as duck:
        duck.execute("SET TimeZone = 'Europe/Paris'")
        cast = f"SELECT CAST(?::VARCHAR AS {version.layout.fields[1].type})::VARCHAR"
        assert duck.execute(cast, [version.files[0].partition["p"]]).fetchall() == [(expected,)]


@pytest.mark.parametrize(
    ("type_", "least", "greatest", "inside", "outside"),
    [
        ("long", -5, 2**63 - 1, ["-5", str(2**63 - 1)], "-6"),
        ("string", "ab", "cd", ["ab", "cdzzz"], "ce"),
        ("double", 0.1, 2.0, ["0.1", "nan"], "0.09"),
        ("float", 0.1, 2.0, ["0.1", "nan"], "0.09"),
        ("date", "2020-01-01", "2020-01-02", ["2020-01-02"], "2020-01-03"),
        ("timestamp", "2020-01-01T00:00:00Z", "2020-01-02T00:00:00Z", ["2020-01-02 00:00:00.000999Z"], "2020-01-03"),
        ("decimal(38,2)", 0.5, 1234567890123456800, ["0.5", "1234567890123456849.99"], "0.49"),
    ],
)
def test_bounds_hold_what_a_writer_cut_off(folder, table, type_, least, greatest, inside, outside):
    statistics = {"numRecords": 2, "minValues": {"col-1": least}, "maxValues": {"col-1": greatest}}
    columns = metadata(mapped("a", type_, 1), properties={"delta.columnMapping.mode": "name"})
    log(folder, protocol(["columnMapping"]), columns, add("f", statistics=statistics), add("g"))
    version = table.version()
    bounds, unknown = version.bounds("a")
    sql = "SELECT ?::{0} BETWEEN ?::{0} AND ?::{0}".format(version.layout.fields[0].type)
    found = [duckdb.execute(sql, [value, *bounds]).fetchall()[0][0] for value in [*inside, outside]]
    assert (found, unknown) == ([True] * len(inside) + [False], None)


def test_bounds_of_the_librarys_wide_decimals(folder, table):
    value = Decimal("12345678901234567890123.45")
    deltalake.write_deltalake(folder, pa.table({"a": pa.array([value], pa.decimal128(38, 2))}))
    [bounds] = table.version().bounds("a")
    assert bounds is None or Decimal(bounds[0]) <= value <= Decimal(bounds[1])


def test_deletion_vectors(folder, table):
    files = data(folder, "f", ROWS, deleted=[0, 2]), data(folder, "g", ROWS)
    log(folder, protocol(["deletionVectors"]), metadata(field("a", "long")), *files)
    assert [list(file.deleted_rows) for file in table.version().files] == [[0, 2], []]


@pytest.mark.parametrize(
    ("features", "type_", "name"),
    [(["timeMachine"], "long", "timeMachine"), (["variantType"], "variant", "variantType"), ([], "void", "void")],
)
def test_what_cannot_be_read_is_named(folder, table, features, type_, name):
    log(folder, protocol(features), metadata(field("a", type_)))
    with pytest.raises(QueryError, match=name):
        table.version()


@pytest.mark.parametrize("path", ["../f", "%2E%2E/f", "{outside}/f", "file://{outside}/f", "link/f"])
def test_files_lie_within_the_data(tmp_path, folder, table, path):
    log(folder, protocol(), metadata(field("a", "long")), add(path.format(outside=tmp_path)))
    (folder / "link").symlink_to(tmp_path)
    with pytest.raises(QueryError, match="outside"):
        len(table.version().files)


def test_so_do_deletion_vectors(tmp_path, folder, table):
    file = add("f", statistics={"numRecords": 3}, deletionVector=deletion_vector(tmp_path / "vector", [1]))
    log(folder, protocol(["deletionVectors"]), metadata(field("a", "long")), file)
    with pytest.raises(QueryError, match="outside"):
        len(table.version().files)


@pytest.mark.parametrize("path", ["side.parquet", "../../../side.parquet", "file://{outside}/side.parquet"])
def test_so_do_sidecars(tmp_path, folder, table, path):
    deltalake.write_deltalake(tmp_path / "other", ROWS)
    deltalake.DeltaTable(tmp_path / "other").create_checkpoint()
    [checkpoint] = (tmp_path / "other" / "_delta_log").glob("*.parquet")
    actions = [protocol(["v2Checkpoint"]), metadata(field("a", "long"))]
    log(folder, *actions)
    (folder / "_delta_log" / "_sidecars").mkdir()
    for place in tmp_path, folder / "_delta_log" / "_sidecars":
        pq.write_table(pq.read_table(checkpoint, columns=["add", "remove"]), side := place / "side.parquet")
    sidecar = {"path": path.format(outside=tmp_path), "sizeInBytes": side.stat().st_size, "modificationTime": 1}
    actions += [{"checkpointMetadata": {"version": 0}}, {"sidecar": sidecar}]
    (folder / "_delta_log" / f"{0:020}.checkpoint.{uuid.uuid4()}.json").write_text("\n".join(map(json.dumps, actions)))
    if path == "side.parquet":
        assert len(table.version().files) == 1
    else:
        with pytest.raises(QueryError, match="sidecar outside"):
            len(table.version().files)


def test_so_does_the_log(tmp_path, folder, table):
    deltalake.write_deltalake(tmp_path / "other", ROWS)
    folder.mkdir()
    (folder / "_delta_log").symlink_to(tmp_path / "other" / "_delta_log")
    with pytest.raises(QueryError, match="outside"):
        table.version()


def test_a_damaged_log_is_an_error(folder, table):
    deltalake.write_deltalake(folder, ROWS)
    (folder / "_delta_log" / f"{1:020}.json").write_text('{"add": {"pa')
    with pytest.raises(QueryError, match="Cannot read the Delta table"):
        len(table.version().files)
