"""Moving statistics beside DuckDB, and the rows that wide frames borrow."""

from functools import partial

from benchmarks import h2o
from benchmarks.answers import assert_agree
from benchmarks.harness import Bench, Section, at_most
from benchmarks.peers import cutline_engine, duckdb_engine

MOVING = [
    "stddev(v2) OVER (ORDER BY id3 ROWS 100 PRECEDING)",
    "stddev(v2) OVER (ORDER BY id3 ROWS 10000 PRECEDING)",
    "median(v2) OVER (ORDER BY id3 ROWS 100 PRECEDING)",
    "median(v2) OVER (ORDER BY id3 ROWS 10000 PRECEDING)",
]
WIDE = {"3%": 3, "50%": 50}  # `v2` goes from 1 to 100.
PARTITIONS = 128
SCAN_TASKS = 8


def moving(bench: Bench) -> Section:
    rows = 200_000 if bench.quick else 3_000_000
    tables, lines = h2o.tables(bench, rows), []
    with cutline_engine(tables) as ours, duckdb_engine(tables) as duck:
        for window in MOVING:
            sql = f"SELECT id3, {window} AS answer FROM large"
            ours(sql)  # Loads the kernel.
            seconds, answers = bench.race_for_answers({"Cutline": partial(ours, sql), "DuckDB": partial(duck, sql)})
            assert_agree(answers["Cutline"], answers["DuckDB"], window, by=0)
            ratio = at_most(seconds["Cutline"] / seconds["DuckDB"], 0.6)
            lines.append((f"`{window}`", f"{seconds['Cutline']:.2f}", f"{seconds['DuckDB']:.2f}", ratio))
    method = f"Seconds from Parquet to Arrow in the client, over {rows:,} rows. Answers are checked against DuckDB's."
    return Section("Moving statistics", method, ("Window", "Cutline", "DuckDB", "Of DuckDB's time"), lines)


def wide(bench: Bench) -> Section:
    rows = 200_000 if bench.quick else 1_000_000
    lines = []
    with h2o.split_cluster(bench, rows, SCAN_TASKS) as (db, path):
        db.sql(f"SET partitions = {PARTITIONS}")
        with duckdb_engine({"large": path}) as duck:
            for share, offset in WIDE.items():
                sql = f"SELECT id3, sum(v2) OVER (ORDER BY v2 RANGE {offset} PRECEDING) AS answer FROM large"
                result = db.sql(sql)
                assert_agree(result.arrow(), duck(sql), share, by=0)
                tasks = [task for stage in result.report()["stages"] for task in stage["tasks"]]
                borrowed = sum(task["rows_borrowed"] for task in tasks) / rows
                lines.append((f"`RANGE` over {share} of the keys", at_most(borrowed, 1.25)))
    method = (
        f"A sum over {rows:,} rows in {PARTITIONS} partitions, with one frame edge at an offset. *Borrowed* is the "
        "rows that all tasks read outside their own ranges, over the table's. Answers are checked against DuckDB's."
    )
    return Section("Wide frames", method, ("Frame", "Borrowed"), lines)


def run(bench: Bench) -> list[Section]:
    return [moving(bench), wide(bench)]
