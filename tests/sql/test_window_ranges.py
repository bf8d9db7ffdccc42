"""RANGE frames: key type x direction x NULL placement x frame, at several partition counts."""

from itertools import cycle, islice

import pytest

from cutline import QueryError
from tests.oracle import outputs

# By type: a key made from an integer `n`, a short offset and a long one.
KEYS = {
    "SMALLINT": ("n", "2", "30"),
    "BIGINT": ("n - 4611686018427388903", "2.5", "30"),
    "UINTEGER": ("n + 4000000000", "2", "30"),
    "FLOAT": ("n / 10", "0.2", "3"),
    "DOUBLE": ("CASE n WHEN 0 THEN '-inf' WHEN 88 THEN 'inf' WHEN 89 THEN 'nan' ELSE n / 10 - 4 END", "0.2", "3"),
    "DECIMAL(9, 2)": ("n / 4", "0.505", "7"),
    "DECIMAL(38, 0)": ("n + 10000000000000000000000000", "2", "30"),
    "DATE": ("DATE '2024-01-15' + n::INTEGER", "2", "INTERVAL 1 MONTH"),
    "TIMESTAMP": ("TIMESTAMP '2024-01-28' + to_hours(n * 19)", "INTERVAL 38 HOUR", "INTERVAL 1 MONTH"),
    "TIMESTAMP_NS": ("make_timestamp_ns(1700000000000000000 + n * 400)", "INTERVAL 1 MICROSECOND", "INTERVAL 1 DAY"),
    "TIMESTAMPTZ": ("TIMESTAMPTZ '2024-03-08 12:00:00+00' + to_hours(n)", "INTERVAL 2 HOUR", "INTERVAL 1 DAY"),
}
FRAMES = [
    "{short} PRECEDING AND CURRENT ROW",
    "CURRENT ROW AND {long} FOLLOWING",
    "{long} PRECEDING AND {short} FOLLOWING",
    "{long} PRECEDING AND {short} PRECEDING",
    "{short} FOLLOWING AND {long} FOLLOWING",
    "UNBOUNDED PRECEDING AND {short} PRECEDING",
]
FUNCTIONS = ["count(*)", "sum(v)", "avg(v / 4)", "min(v)", "max(k)"]
ORDERS = [f"{direction} NULLS {place}" for direction in ("ASC", "DESC") for place in ("FIRST", "LAST")]


def every_frame(order, short, long, turn=0):
    """Each turn pairs the frames with other functions."""
    frames = [frame.format(short=short, long=long) for frame in FRAMES]
    pairs = zip(islice(cycle(FUNCTIONS), turn, None), frames * 2, strict=False)
    calls = [f"{call} OVER (ORDER BY k {order} RANGE BETWEEN {frame})" for call, frame in pairs]
    return f"SELECT id, {', '.join(calls)} FROM t"


@pytest.mark.parametrize("type_", KEYS)
def test_every_frame_in_every_order(twins, type_):
    key, short, long = KEYS[type_]
    twins.both("SET TimeZone = 'America/New_York'")
    numbers = "SELECT range AS id, CASE WHEN range % 11 > 0 THEN range * 37 % 90 END AS n FROM range(130)"
    twins.table("t", f"SELECT id, ({key})::{type_} AS k, nullif(id % 13, 5) AS v FROM ({numbers})", group_rows=70)
    first = list(KEYS).index(type_)
    for turn, order in enumerate(ORDERS, first):
        twins.set(split_bytes=1, partitions=(partitions := [1, 2, 3, 5][turn % 4]))
        report = twins.check(every_frame(order, short, long, turn))
        assert outputs(report).count("range") == 1
        assert len(report["stages"][-1]["tasks"]) == partitions


@pytest.mark.parametrize("rows", ["id < 0", "k IS NULL"])
def test_no_rows_and_only_nulls_are_ordinary(twins, rows):
    twins.table("u", "SELECT range AS id, nullif(range % 3, 1) AS k, range AS v FROM range(12)", group_rows=4)
    twins.view("t", f"FROM u WHERE {rows}")
    twins.set(split_bytes=1, partitions=3)
    for order in ORDERS[:2]:
        twins.check(every_frame(order, "1", "2"))


@pytest.mark.parametrize(
    ("keys", "window"),
    [
        ("2147483640 + range::INTEGER", "ORDER BY k RANGE BETWEEN CURRENT ROW AND 3 FOLLOWING"),
        ("2147483640 + range::INTEGER", "ORDER BY k DESC RANGE 3 PRECEDING"),
        ("-9223372036854775807 + range", "ORDER BY k RANGE 2 PRECEDING"),
        ("repeat('9', 38)::DECIMAL(38, 0) - range", "ORDER BY k RANGE BETWEEN 1 FOLLOWING AND 2 FOLLOWING"),
        ("range", "ORDER BY k RANGE -1 PRECEDING"),
    ],
)
def test_an_edge_that_duckdb_refuses_is_refused(twins, keys, window):
    twins.table("t", f"SELECT {keys} AS k FROM range(6)", group_rows=2)
    twins.set(split_bytes=1, partitions=3)
    with pytest.raises(QueryError, match="Out of Range Error"):
        twins.db.sql(f"SELECT count(*) OVER ({window}) FROM t").arrow()


@pytest.mark.parametrize(("value", "message"), [("6", "does not fit in DECIMAL"), ("9", "Overflow in HUGEINT")])
def test_a_sum_beyond_128_bits_is_an_error_even_across_cuts(twins, value, message):
    twins.table("t", f"SELECT range AS k, rpad('{value}', 38, '0')::DECIMAL(38, 0) AS v FROM range(2)", group_rows=1)
    twins.set(split_bytes=1, partitions=3)
    with pytest.raises(QueryError, match=message):
        twins.db.sql("SELECT sum(v) OVER (ORDER BY k) FROM t").arrow()
