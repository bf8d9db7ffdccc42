"""Every type as a variable, a parameter and a registered table."""

import datetime as dt
import uuid
from decimal import Decimal

import pytest

from cutline_common.sql.quoting import identifier
from tests.client.test_register import fill
from tests.oracle import serial_reasons
from tests.values.samples import BEYOND_ARROW, VARIANTS, arrow_types, assert_exact, without

INDIA = dt.timezone(dt.timedelta(hours=5, minutes=30))
PARAMETERS = [
    *(None, True, -1, 2**40, 2**63, -(2**127), 2**128 - 1, 0.1, -0.0, float("nan"), float("-inf"), 5e-324),
    *(
        Decimal("1.10"),
        Decimal("-1E+3"),
        Decimal("0." + "1" * 37),
        "",
        "it's ? $1",
        "a\0b",
        b"\0\xff'",
        uuid.UUID(int=7),
    ),
    *(dt.date.min, dt.date.max, dt.datetime.max, dt.datetime(2031, 1, 1, 2, 3, 4, 5, INDIA)),
    *(dt.time(1, 2, 3, 4), dt.time(1, 2, 3, 4, INDIA), dt.timedelta(microseconds=-1), dt.timedelta(days=200_000)),
    *([], [None], [1, None], [1, 2.5], [1, "a"], [2**100, None, 1], ["NULL", " a,", None], [[1], [], None], (1, 2)),
    *([dt.date(2031, 1, 1), dt.datetime(2031, 1, 1, 2)], [dt.time(1, tzinfo=INDIA)], [uuid.UUID(int=7)]),
    *([Decimal("1.5"), Decimal("100.125")], {"a": 2**100, "b c": [None, "x"]}, [{"a": 1}, {"b": 2}]),
    {"key": [1, 2], "value": ["a", "b"]},
]
EITHER_WAY = pytest.mark.parametrize("ending", ["", "LIMIT (SELECT max(9))"], ids=["planned", "whole"])


def assert_ran_as_asked(report, ending):
    assert any("whole query" in reason for reason in serial_reasons(report)) == bool(ending), serial_reasons(report)


@EITHER_WAY
def test_variables(twins, source, ending):
    columns = twins.duck.sql(source).columns
    twins.both("SET TimeZone = 'Asia/Kolkata'")
    for id in 1, 2, 3:
        twins.both(f"SET VARIABLE v{id} = (SELECT t FROM ({source}) t WHERE id = {id})")
    twins.both("SET TimeZone = 'UTC'")
    items = (f"getvariable('v{id}').{identifier(name)} AS {name}_{id}" for id in (1, 2, 3) for name in columns)
    report = assert_exact(twins, f"SELECT {', '.join(items)} FROM range(1) {ending}")
    if source != VARIANTS:
        assert_ran_as_asked(report, ending)


def test_a_variant_variable(twins):
    twins.both(f"SET VARIABLE v = (SELECT variant FROM ({VARIANTS}) WHERE id = 1)")
    assert_exact(twins, "SELECT getvariable('v') AS v, variant_typeof(getvariable('v').day) AS inside")


@EITHER_WAY
def test_parameters(twins, ending):
    items = ", ".join(f"? AS p{at}" for at in range(len(PARAMETERS)))
    assert_ran_as_asked(assert_exact(twins, f"SELECT {items} FROM range(1) {ending}", PARAMETERS), ending)


@pytest.mark.parametrize(
    "marks", ["$1, ?, ?", "?2, ?, $1", "?, $1, ?3, $2", "$3, /* ? /* $1 */ ? */ $1, e'\\'?', $2, $$?$$"]
)
def test_every_statement_numbers_parameters_as_duckdb_does(twins, tmp_path, marks):
    query = f"FROM (VALUES ({marks}))"
    assert_exact(twins, f"{query} LIMIT (SELECT max(1))", [10, 20, 30])
    twins.db.sql(f"COPY ({query}) TO '{tmp_path}/out'", [10, 20, 30])
    assert (
        twins.duck.sql(f"FROM '{tmp_path}/out/*.parquet'").fetchall()
        == twins.duck.execute(query, [10, 20, 30]).fetchall()
    )


def test_a_parameter_may_name_the_files_of_a_whole_query(twins, tmp_path):
    twins.duck.execute(f"COPY (SELECT 1 AS a) TO '{tmp_path}/a.parquet'")
    for files in f"{tmp_path}/a.parquet", [f"{tmp_path}/a.parquet"] * 2:
        assert_ran_as_asked(assert_exact(twins, "FROM read_parquet(?) LIMIT (SELECT max(?))", [files, 5]), "whole")


@EITHER_WAY
@pytest.mark.parametrize("maker", ["duckdb", "variant", "pyarrow"])
@pytest.mark.parametrize("in_files", [False, True])
def test_registered_tables(twins, maker, ending, in_files):
    if maker == "pyarrow":
        table = arrow_types().drop_columns("half")
    else:
        table = twins.duck.sql(
            VARIANTS if maker == "variant" else without([*BEYOND_ARROW, "hugeint", "time", "time_ns"])
        ).to_arrow_table()
    if in_files:
        fill(twins.db)
        table = (
            table.select(["id", "variant"]) if maker == "variant" else table
        )  # Parquet has none inside another type.
    twins.db.register("given", table)
    twins.duck.register("given", table)
    report = assert_exact(twins, f"FROM given ORDER BY id {ending}")
    assert_ran_as_asked(report, ending or maker == "variant")
