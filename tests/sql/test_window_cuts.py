"""Small tables on which distributed windows are known to go wrong, with a cut at every place that one can fall."""

import math

import pytest

from tests.oracle import serial_reasons

INF = math.inf
# By name: the columns, the rows, the window expressions, and their values for each row in turn.
CASES = {
    "keys that no float tells apart": (
        "k BIGINT",
        [(2**62 + 1001,), (2**62 + 1003,), (2**62 + 1002,), (2**62 + 1000,)],
        "rank() OVER (ORDER BY k)",
        [(2,), (4,), (3,), (1,)],
    ),
    "nanoseconds and 38 digits": (
        "t TIMESTAMP_NS, d DECIMAL(38, 0)",
        [(f"2031-05-06 07:08:09.00000000{n}", str(10**37 - n)) for n in (2, 0, 1)],
        "rank() OVER (ORDER BY t), rank() OVER (ORDER BY d)",
        [(3, 1), (1, 3), (2, 2)],
    ),
    "both zeros are peers, and so are all NaNs": (
        "k DOUBLE, v INTEGER",
        [("-0.0", 1), ("nan", 2), ("0.0", 4), ("-nan", 8), (3, 16), ("-0.0", 32)],
        "rank() OVER (ORDER BY k), dense_rank() OVER (ORDER BY k), sum(v) OVER (ORDER BY k), "
        "sum(v) OVER (PARTITION BY k)",
        [(1, 1, 37, 37), (5, 3, 63, 10), (1, 1, 37, 37), (5, 3, 63, 10), (4, 2, 53, 16), (1, 1, 37, 37)],
    ),
    "a carry passes ranges that add nothing": (
        "k INTEGER, v INTEGER",
        [(1, None), (3, 7), (8, None), (9, None), (15, -2)],
        "sum(v) OVER (ORDER BY k), min(v) OVER (ORDER BY k), count(v) OVER (ORDER BY k), var_pop(v) OVER (ORDER BY k)",
        [(None, None, 0, None), (7, 7, 1, 0), (7, 7, 1, 0), (7, 7, 1, 0), (5, -2, 2, 20.25)],
    ),
    "a halo spans many ranges": (
        "k INTEGER, v VARCHAR",
        [(1, "first"), (2, None), (3, None), (4, None), (5, None), (6, None)],
        "lead(k, 4) OVER (ORDER BY k), sum(k) OVER (ORDER BY k ROWS 4 PRECEDING), "
        "last_value(v IGNORE NULLS) OVER (ORDER BY k)",
        [(lead, total, "first") for lead, total in zip([5, 6, *[None] * 4], [1, 3, 6, 10, 15, 20], strict=True)],
    ),
    "descending keys borrow larger ones": (
        "k INTEGER",
        [(50,), (47,), (46,), (12,), (10,)],
        "sum(k) OVER (ORDER BY k DESC RANGE 3 PRECEDING)",
        [(50,), (97,), (93,), (12,), (22,)],
    ),
    "NULL keys are near each other and nothing else": (
        "k INTEGER, v INTEGER",
        [(None, 1), (0, 2), (-2, 4), (None, 8), (7, 16)],
        "sum(v) OVER (ORDER BY k NULLS FIRST RANGE BETWEEN 3 PRECEDING AND 3 FOLLOWING), "
        "sum(v) OVER (ORDER BY k NULLS LAST RANGE BETWEEN 3 PRECEDING AND 3 FOLLOWING)",
        [(9, 9), (6, 6), (6, 6), (9, 9), (16, 16)],
    ),
    "frames reach the limit of the type": (
        "k BIGINT",
        [(2**63 - 15,), (2**63 - 9,), (2**63 - 8,)],
        "count(*) OVER (ORDER BY k RANGE BETWEEN CURRENT ROW AND 7 FOLLOWING), "
        "count(*) OVER (ORDER BY k RANGE BETWEEN CURRENT ROW AND 99.5 FOLLOWING)",
        [(3, 3), (2, 2), (1, 1)],
    ),
    "a huge value leaves no trace in a sliding sum": (
        "k INTEGER, v DOUBLE",
        [(1, 1e40), (2, 1), (3, 2), (4, "-inf"), (5, 8), (6, 16)],
        "sum(v) OVER (ORDER BY k ROWS 1 PRECEDING), sum(v) OVER (ORDER BY k RANGE 1 PRECEDING)",
        [(total, total) for total in (1e40, 1e40, 3, -INF, -INF, 24)],
    ),
    "a month back is not monotonic": (
        "k TIMESTAMP",
        [("2023-02-28 12:00",), ("2023-03-29 18:00",), ("2023-03-30 06:00",), ("2023-03-30 18:00",), ("2023-03-31",)],
        "count(*) OVER (ORDER BY k RANGE INTERVAL 1 MONTH PRECEDING)",
        [(1,), (1,), (3,), (3,), (5,)],
    ),
}


def make_table(twins, columns, rows):
    twins.duck.execute(f"CREATE OR REPLACE TABLE source (id INTEGER, {columns})")
    places = ", ".join("?" * (len(rows[0]) + 1))
    twins.duck.executemany(f"INSERT INTO source VALUES ({places})", [(id, *row) for id, row in enumerate(rows)])
    twins.table("t", "FROM source", group_rows=2)


@pytest.mark.parametrize("case", CASES)
def test_the_answer_holds_wherever_the_cuts_fall(twins, case):
    columns, rows, windows, expected = CASES[case]
    make_table(twins, columns, rows)
    # With more partitions than rows there is a cut before every key, and fewer put them in different company.
    for partitions in (2, 3, len(rows) + 1):
        twins.set(split_bytes=1, partitions=partitions)
        result = twins.db.sql(f"SELECT id, {windows} FROM t")
        answers = sorted(zip(*(column.to_pylist() for column in result.arrow().columns), strict=True))
        assert [answer[1:] for answer in answers] == expected
        assert serial_reasons(result.report()) == []
    ranged = next(stage for stage in result.report()["stages"] if stage["output"] == "range")
    distinct = twins.duck.execute(f"SELECT count(DISTINCT {columns.split()[0]}) FROM t").fetchone()[0]
    assert len({repr(cut) for cut in ranged["cuts"]}) >= distinct - 1


def test_qualify_keeps_every_peer_of_the_first_rank(twins):
    make_table(twins, "k DOUBLE", [("0.0",), (1,), ("-0.0",), ("nan",), ("0.0",)])
    for partitions in (2, 6):
        twins.set(split_bytes=1, partitions=partitions)
        kept = twins.db.sql("SELECT id FROM t QUALIFY rank() OVER (ORDER BY k) = 1").arrow()
        assert sorted(kept["id"].to_pylist()) == [0, 2, 4]
