"""Runs a statement on Cutline and on single-process DuckDB, and compares what they return."""

import math
import re

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from cutline_common.sql.quoting import identifier, literal
from cutline_common.sql.types import SqlType


class Twins:
    """A Cutline connection and a DuckDB, with the same views over the same files."""

    def __init__(self, db, folder):
        self.db = db
        self.folder = folder
        self.duck = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.both("SET TimeZone = 'UTC'")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.duck.close()

    def both(self, sql):
        self.duck.execute(sql)
        self.db.sql(sql)

    def set(self, **settings):
        for name, value in settings.items():
            self.db.sql(f"SET {name} = {value}")

    def view(self, name, sql):
        self.both(f"CREATE OR REPLACE TEMP VIEW {name} AS {sql}")

    def table(self, name, rows, group_rows=1000, files=1):
        """Write a query's rows, or an Arrow table, as Parquet files, and name them in a view."""
        table = self.duck.sql(rows).to_arrow_table() if isinstance(rows, str) else rows
        folder = self.folder / f"{name}-{len(list(self.folder.iterdir()))}"
        folder.mkdir()
        step = max(1, math.ceil(len(table) / files))
        for start in range(0, max(1, len(table)), step):
            pq.write_table(table.slice(start, step), folder / f"{start:09}.parquet", row_group_size=group_rows)
        self.view(name, f"FROM read_parquet({literal(f'{folder}/*.parquet')}, can_have_nan = true)")

    def check(self, sql, *, ordered=False, distributed=True):
        """Assert DuckDB's names, types and values, and that no stage was serial. Returns the job's report."""
        expected = self.duck.sql(sql)
        if any(re.search("TIME WITH TIME ZONE|UHUGEINT", str(type_)) for type_ in expected.types):
            result = self.exactly(sql)  # Arrow's own types cannot hold every value of these.
            assert declared_types(result.schema) == list(map(str, expected.types)), sql
            columns = enumerate(zip(expected.columns, expected.types, strict=True), 1)
            casts = (f"#{at}::{SqlType.of(type_).spelled} AS {identifier(name)}" for at, (name, type_) in columns)
            expected = expected.project(", ".join(casts))
        else:
            result = self.db.sql(sql)
        assert_same(result.arrow(), expected.to_arrow_table(), ordered=ordered, label=sql)
        report = result.report()
        if distributed:
            assert serial_reasons(report) == [], sql
            assert max(len(stage["tasks"]) for stage in report["stages"]) > 1, f"one task in every stage: {sql}"
        return report

    def exactly(self, sql, parameters=None):
        self.set(exact_types=True)
        try:
            return self.db.sql(sql, parameters)
        finally:
            self.set(exact_types=False)

    def explain(self, sql):
        return "\n".join(self.db.sql(f"EXPLAIN {sql}").arrow().columns[-1].to_pylist())


def declared_types(schema):
    return [field.metadata[b"duckdb_type"].decode() for field in schema]


def serial_reasons(report):
    return [stage["serial_reason"] for stage in report["stages"] if stage["serial_reason"]]


def outputs(report):
    return [stage["output"] for stage in report["stages"]]


def most_rows_in(report):
    return max(task["rows_in"] for stage in report["stages"] for task in stage["tasks"])


def assert_same(actual, expected, *, ordered=False, label=""):
    assert actual.column_names == expected.column_names, label
    assert actual.schema.types == expected.schema.types, label
    assert len(actual) == len(expected), f"{len(actual)} rows, not {len(expected)}: {label}"
    ours, theirs = _rows(actual), _rows(expected)
    if not ordered:
        ours, theirs = sorted(ours, key=_sort_key), sorted(theirs, key=_sort_key)
    for position, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        assert our == their or _close(our, their), f"row {position} is {our}, not {their}: {label}"


def _rows(table):
    return list(zip(*map(_values, table.columns), strict=True))


def _values(column):
    # Python's dates end at year 9999 and its times at microseconds, so compare the stored integers.
    if pa.types.is_temporal(column.type) and not pa.types.is_interval(column.type):
        column = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column.to_pylist()


def _sort_key(row):
    """Floats go last, so that rounding cannot reorder rows that differ elsewhere."""
    exact = [repr(value) for value in row if not isinstance(value, float)]
    return exact, [f"{value + 0.0:.6e}" for value in row if isinstance(value, float)]


def _close(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(ours) and math.isnan(theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return _close(list(ours.items()), list(theirs.items()))
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(_close, ours, theirs))
    return ours == theirs
