"""What a cluster adds to a query that has almost nothing to do."""

import os
import statistics
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cutline
from benchmarks import h2o
from benchmarks.harness import Bench, Section, at_most
from benchmarks.peers import add_views, cutline_engine, duckdb_engine

GROUPED = "SELECT id1, sum(v2) FROM large GROUP BY id1"


def first_window(bench: Bench) -> float:
    with (
        TemporaryDirectory() as empty,
        patch.dict(os.environ, NUMBA_CACHE_DIR=empty),
        cutline_engine(h2o.tables(bench)) as ours,
    ):
        cold, warm = (bench.once(partial(ours, h2o.QUERIES["window 8"])) for _ in range(2))
    return cold - warm


def run(bench: Bench) -> list[Section]:
    tables = h2o.tables(bench, 10_000)
    rows, serial = [], count(1)
    with cutline.local(executors=2, slots=1) as db, duckdb_engine(tables) as duck:
        add_views(db.sql, tables)
        for partitions, stages, label in ((2, 2, "Two stages, with `partitions = 2`"), (0, 1, "One stage, by default")):
            db.sql(f"SET partitions = {partitions}")
            assert len(db.sql(GROUPED).report()["stages"]) == stages
            contenders = {
                "the same text again": lambda: db.sql(GROUPED).arrow(),
                "a new text": lambda: db.sql(f"{GROUPED} HAVING count(*) > -{next(serial)}").arrow(),
                "duck": partial(duck, GROUPED),
            }
            seconds = bench.race(contenders, rounds=50)
            duck_seconds = seconds.pop("duck")
            rows += [
                (f"{label}, {name}: more than DuckDB's time", at_most(1000 * (each - duck_seconds), 12, " ms"))
                for name, each in seconds.items()
            ]
        nothing = bench.race({"nothing": lambda: db.sql(f"SELECT {next(serial)}").arrow()}, rounds=50)["nothing"]
        rows.append(("The floor: a new text that selects a constant, in one task", f"{1000 * nothing:.2f} ms"))
    command = [str(Path(sys.executable).with_name("cutline")), "sql", "SELECT 1"]
    start = bench.race({"start": partial(subprocess.run, command, check=True, capture_output=True)})["start"]
    rows.append(('`cutline sql "SELECT 1"`, starting and stopping its own cluster', at_most(start, 2.5, " s")))
    compiling = statistics.median(first_window(bench) for _ in range(bench.rounds))
    rows.append(("The first window after an install: more than a warm one", at_most(compiling, 4, " s")))
    method = (
        f"`{GROUPED}` over 10,000 rows, as the median of 50 runs. The first window is window 8, on a cluster that has "
        "just started with no compiled kernels."
    )
    return [Section("Fixed costs", method, ("Work", "Result"), rows)]
