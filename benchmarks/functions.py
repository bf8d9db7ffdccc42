"""Python functions: an Arrow one beside DuckDB, and a plain one on one slot and on two."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

import cutline
from benchmarks.answers import assert_agree
from benchmarks.harness import Bench, Section, at_least, at_most
from benchmarks.peers import THREADS, add_views
from cutline_common.sql.quoting import literal

ROWS, QUICK_ROWS = 10_000_000, 200_000
PLAIN_SHARE = 5  # The plain function gets a fifth of the rows.
ARROW = {
    "Arrow function, summed": "SELECT sum(distance(x, y)) FROM points",
    "Arrow function, every row delivered": "SELECT k, distance(x, y) FROM points",
}
PLAIN = "SELECT sum(digit_sum(k))::BIGINT FROM fewer"


def points(bench: Bench, rows: int) -> Path:
    path = bench.data / f"functions-{rows}.parquet"
    if not path.exists():
        columns = "range AS k, hash(range, 1) / 1e17 AS x, hash(range, 2) / 1e17 AS y"
        duckdb.connect().execute(f"COPY (SELECT {columns} FROM range({rows})) TO {literal(str(path))}")
    return path


def prepare(db: Any, tables: dict[str, Path]) -> None:
    def distance(x: pa.Array, y: pa.Array) -> pa.Array:
        return pc.sqrt(pc.add(pc.multiply(x, x), pc.multiply(y, y)))

    def digit_sum(number: int) -> int:
        return sum(map(int, str(number)))

    add_views(db.sql, tables)
    db.create_function("distance", distance, ["DOUBLE", "DOUBLE"], "DOUBLE", type="arrow")
    db.create_function("digit_sum", digit_sum, ["BIGINT"], "BIGINT")


def run(bench: Bench) -> list[Section]:
    count = QUICK_ROWS if bench.quick else ROWS
    tables = {"points": points(bench, count), "fewer": points(bench, count // PLAIN_SHARE)}
    rows = []
    with ExitStack() as stack:
        one, two = (stack.enter_context(cutline.local(executors=1, slots=slots, memory="2GB")) for slots in (1, 2))
        duck = stack.enter_context(duckdb.connect(config={"threads": THREADS}))
        for db in (one, two, duck):
            prepare(db, tables)
        engines = {
            "one": lambda sql: one.sql(sql).arrow(),
            "two": lambda sql: two.sql(sql).arrow(),
            "duck": lambda sql: duck.sql(sql).to_arrow_table(),
        }
        for name, sql in (ARROW | {"Plain function, summed": PLAIN}).items():
            answers = {engine: ask(sql) for engine, ask in engines.items()}  # It also starts the workers.
            for engine in ("one", "two"):
                assert_agree(answers[engine], answers["duck"], name)
            del answers
            seconds = bench.race(
                {engine: partial(ask, sql) for engine, ask in engines.items()}, 3 * bench.rounds, warm=True
            )
            share, gain = seconds["two"] / seconds["duck"], seconds["one"] / seconds["two"]
            verdicts = (at_most(share, 1), f"{gain:.2f}x") if name in ARROW else (f"{share:.2f}x", at_least(gain, 1.6))
            rows.append((name, *(f"{each:.2f}" for each in seconds.values()), *verdicts))
    method = (
        f"Seconds from Parquet to Arrow in the client, on one executor with running workers. The Arrow function is "
        f"the length of a vector of two doubles, over {count:,} rows. The plain one adds up a number's digits, over "
        f"{count // PLAIN_SHARE:,}. DuckDB runs the same functions on {THREADS} threads, and its answers are the check."
    )
    header = ("Work", "One slot", "Two slots", "DuckDB", "Two slots, of DuckDB's time", "Gain from the second slot")
    return [Section("Python functions", method, header, rows)]
