"""TPC-H and TPC-DS beside DuckDB."""

import statistics
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, Section, at_most
from benchmarks.peers import BY_SOCKET, FLOOR, cutline_engines, duckdb_engine
from tests.oracle import assert_same

TITLES = {"tpch": "TPC-H", "tpcds": "TPC-DS"}
SCALES = {"tpch": 10, "tpcds": 1}
TARGETS = {"TPC-H": 1.1, "TPC-DS": 1.4}

Seconds = dict[str, dict[str, float]]  # By query, then by engine.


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
    return [times(measure(bench))] if has_queries(bench) else []


def measure(bench: Bench) -> dict[str, Seconds]:
    suites = {}
    for suite, scale in SCALES.items():
        tables, queries = load(bench, suite, scale)
        seconds = suites[f"{TITLES[suite]} scale {scale}"] = {}
        with cutline_engines(tables) as (ours, by_socket), duckdb_engine(tables) as duck:
            for name, sql in list(queries.items())[: 3 if bench.quick else None]:
                contenders = {
                    "ours": partial(ours, sql),
                    "duck": partial(duck, sql),
                    BY_SOCKET: partial(by_socket, sql),
                }
                if not seconds:  # The first query also warms both engines up.
                    bench.race(contenders, 1, warm=True)
                first, answers = bench.race_for_answers(contenders, 1)
                turns = [first | {FLOOR: ours.floor()}]
                turns += (bench.race(contenders, 1, warm=True) | {FLOOR: ours.floor()} for _ in range(1, bench.rounds))
                seconds[name] = {engine: statistics.median(turn[engine] for turn in turns) for engine in turns[0]}
                seconds[name] |= {f"first {engine}": each for engine, each in first.items()}
                for engine in "ours", BY_SOCKET:
                    assert_same(answers[engine], answers["duck"], label=f"{suite} {name}")
    return suites


def total(seconds: Seconds, engine: str) -> float:
    return sum(each[engine] for each in seconds.values())


def times(suites: dict[str, Seconds]) -> Section:
    rows = []
    for title, seconds in suites.items():
        our_total, duck_total = total(seconds, "ours"), total(seconds, "duck")
        worst = sorted(seconds, key=lambda name: seconds[name]["duck"] - seconds[name]["ours"])[:3]
        gaps = ", ".join(f"{name} ({seconds[name]['ours']:.2f} against {seconds[name]['duck']:.2f})" for name in worst)
        ratio = at_most(our_total / duck_total, TARGETS[title.split()[0]])
        first = f"{total(seconds, 'first ours') / total(seconds, 'first duck'):.2f}x"
        others = (f"{total(seconds, engine) / duck_total:.2f}x" for engine in (BY_SOCKET, FLOOR))
        rows.append((title, f"{our_total:.1f}", f"{duck_total:.1f}", ratio, first, *others, gaps))
    method = (
        "Total seconds, with two executors of one slot and default settings against DuckDB on two threads. Every "
        "answer is checked against DuckDB's. The queries are the Transaction Processing Performance Council's and the "
        "data is from `tpcgen-cli`. These are not audited TPC results. "
        "Only a first run has to plan its query. The floor is that of the everyday work."
    )
    header = ("Suite", "Cutline", "DuckDB", "Ratio", "First runs", BY_SOCKET, FLOOR, "Widest gaps")
    return Section("TPC-H and TPC-DS", method, header, rows)
