"""TPC-H and TPC-DS beside DuckDB."""

from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, Section, at_most
from benchmarks.peers import cutline_engine, duckdb_engine
from tests.oracle import assert_same

TITLES = {"tpch": "TPC-H", "tpcds": "TPC-DS"}


def load(bench: Bench, suite: str, scale: float) -> tuple[dict[str, Path], dict[str, str]]:
    """The suite's tables and queries."""
    assert bench.queries is not None
    tables = {path.stem: path for path in bench.tpc(suite, 0.01 if bench.quick else scale).glob("*.parquet")}
    return tables, {path.stem: path.read_text() for path in sorted((bench.queries / suite).glob("*.sql"))}


def has_queries(bench: Bench) -> bool:
    if bench.queries is None:
        print("TPC-H and TPC-DS are skipped: their queries are not in this repository, so pass QUERIES=folder")
    return bench.queries is not None


def run(bench: Bench) -> list[Section]:
    if not has_queries(bench):
        return []
    rows = []
    for suite, scale, target in (("tpch", 10, 1.5), ("tpcds", 1, 2)):
        tables, queries = load(bench, suite, scale)
        seconds = {}
        with cutline_engine(tables) as ours, duckdb_engine(tables) as duck:
            for name, sql in queries.items():
                assert_same(ours(sql), duck(sql), label=f"{suite} {name}")
                seconds[name] = bench.race({"ours": partial(ours, sql), "duck": partial(duck, sql)}, warm=True)
        our_total, duck_total = (sum(times[engine] for times in seconds.values()) for engine in ("ours", "duck"))
        worst = sorted(seconds, key=lambda name: seconds[name]["duck"] - seconds[name]["ours"])[:3]
        gaps = ", ".join(f"{name} ({seconds[name]['ours']:.2f} against {seconds[name]['duck']:.2f})" for name in worst)
        ratio = at_most(our_total / duck_total, target)
        rows.append((f"{TITLES[suite]} scale {scale}", f"{our_total:.1f}", f"{duck_total:.1f}", ratio, gaps))
    method = (
        "Total seconds, with two executors of one slot and default settings against DuckDB on two threads. Every "
        "answer is checked against DuckDB's. The queries are the Transaction Processing Performance Council's and the "
        "data is from `tpcgen-cli`. These are not audited TPC results."
    )
    return [Section("TPC-H and TPC-DS: times", method, ("Suite", "Cutline", "DuckDB", "Ratio", "Widest gaps"), rows)]
