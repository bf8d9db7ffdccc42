"""Windows and sorts of 10 million rows, beside DuckDB, Polars and DataFusion."""

import statistics
from functools import partial
from pathlib import Path

from benchmarks import h2o
from benchmarks.answers import assert_agree
from benchmarks.chart import bar_chart
from benchmarks.harness import Bench, Section, at_least, at_most
from benchmarks.peers import cutline_engine, datafusion_engine, duckdb_engine

CHART = Path(__file__).parent.parent / "docs" / "images" / "ordered.svg"
ENGINES = ("Cutline", "DuckDB", "Polars", "DataFusion")
RANGE_SUM = "window 8"  # DuckDB takes minutes over it, so DataFusion checks that answer.


def run(bench: Bench) -> list[Section]:
    tables = h2o.tables(bench)
    polars, fusion = h2o.polars_queries(tables), datafusion_engine(tables)
    seconds = {}
    with cutline_engine(tables) as ours, duckdb_engine(tables) as duck:
        for name, sql in h2o.QUERIES.items():
            oracle = fusion if name == RANGE_SUM else duck
            if name.startswith("window"):
                assert_agree(ours(sql), oracle(sql), name, by=2)
            else:
                assert_agree(ours(sql).select([3]), oracle(sql).select([3]), name)
            contenders = {
                "Cutline": partial(ours, sql),
                "DataFusion" if oracle is fusion else "DuckDB": partial(oracle, sql),
            }
            if name in polars:
                contenders["Polars"] = lambda name=name: polars[name].collect().to_arrow()
            seconds[name] = bench.race(contenders, bench.rounds + 2)  # Fresh memory makes single runs erratic.
            if oracle is not fusion:
                seconds[name]["DataFusion"] = bench.once(partial(fusion, sql))
    if not bench.quick:
        CHART.write_text(bar_chart(seconds, ENGINES, "Seconds for 10 million rows on two cores (shorter is better)"))

    def ratio(name: str) -> float:
        return seconds[name]["Cutline"] / seconds[name]["DuckDB"]

    windows = [f"window {number}" for number in range(1, 13) if number != 8]
    fastest = sum(seconds[n]["Cutline"] <= min(seconds[n]["DuckDB"], seconds[n].get("Polars", 1e9)) for n in windows)
    targets = [
        (
            "Windows 1 to 12 without 8, geometric mean, of DuckDB's time",
            at_most(statistics.geometric_mean(map(ratio, windows)), 0.8),
        ),
        ("Of those, at least as fast as both DuckDB and Polars", f"{fastest} of {len(windows)} (the aim is all)"),
        (
            "Window 8, faster than DataFusion",
            at_least(seconds[RANGE_SUM]["DataFusion"] / seconds[RANGE_SUM]["Cutline"], 8),
        ),
        *((f"{name.capitalize()}, of DuckDB's time", at_most(ratio(name), 1)) for name in seconds if "sort" in name),
    ]
    method = (
        "Seconds from Parquet to Arrow in the client, for the h2o window benchmark's 10 million rows. Cutline has two "
        "executors of one slot and default settings; the others have two threads. Cutline's answers are checked "
        "against DuckDB's, or for window 8, which takes DuckDB minutes, against DataFusion's. DataFusion's other times "
        "are of one run. Polars has no RANGE frame over a float.\n\n![The table below, as bars](images/ordered.svg)"
    )
    rows = [(name, *(f"{times[e]:.2f}" if e in times else "" for e in ENGINES)) for name, times in seconds.items()]
    return [
        Section("Windows and sorts: targets", "From the times in the next table.", ("Work", "Result"), targets),
        Section("Windows and sorts: times", method, ("Query", *ENGINES), rows),
    ]
