"""Everyday work beside DuckDB: the queries that Cutline was tuned on, and others that were written afterwards."""

import statistics
from operator import itemgetter

import cutline
from benchmarks.everyday import data, queries, timing
from benchmarks.harness import Bench, Section, at_most
from benchmarks.peers import BY_SOCKET, FLOOR, FLOOR_METHOD, Reporting, add_views, connected, duckdb_engine

SETS = {"tuned": "queries.sql", "untuned": "unseen.sql"}
SMALL, LARGE = 100_000, 10_000_000
_SMALL_ROUNDS = 5
_SLACK = 0.030  # Seconds that the slowest query may take beyond its ratio.

Results = dict[tuple[str, int], timing.Seconds]  # By set and rows.


def measure(bench: Bench) -> Results:
    sets, results = {name: queries.read(file) for name, file in SETS.items()}, {}
    with cutline.local(executors=2, slots=1) as db, connected(db, "SET shared_memory = false") as by_socket:
        timing.warm_up(db, bench.data, [query for each in sets.values() for query in each])
        for rows in (SMALL,) if bench.quick else (SMALL, LARGE):
            tables = data.tables(bench.data, rows)
            add_views(db.sql, tables)
            rounds = _SMALL_ROUNDS if rows == SMALL and not bench.quick else bench.rounds
            with duckdb_engine(tables) as duck:
                contenders = {"DuckDB": duck, "Cutline": Reporting(db), BY_SOCKET: by_socket}
                results |= {(name, rows): timing.measure(each, contenders, rounds) for name, each in sets.items()}
    return results


def summary(results: Results) -> Section:
    rows = []
    for (name, size), seconds in results.items():
        medians = {query: _medians(each) for query, each in seconds.items()}
        worst = max(medians, key=lambda query: (medians[query][0] - _SLACK) / medians[query][1])
        ours, duck = medians[worst]
        rows.append(
            (
                f"{len(seconds)} {name}",
                f"{size:,}",
                at_most(timing.mean_ratio(seconds, "Cutline", "DuckDB"), 0.8),
                f"{timing.mean_ratio(seconds, 'Cutline', 'DuckDB', itemgetter(0)):.2f}x",
                *(f"{timing.mean_ratio(seconds, engine, 'DuckDB'):.2f}x" for engine in (BY_SOCKET, FLOOR)),
                f"{sum(ours for ours, _ in medians.values()) / sum(duck for _, duck in medians.values()):.2f}x",
                f"{sum(ours > 1.3 * duck + _SLACK for ours, duck in medians.values())} (target 0)",
                f"{worst}: {ours:.3f} s against {duck:.3f}, floor {statistics.median(seconds[worst][FLOOR]):.3f}",
            )
        )
    method = (
        "Cutline's time over DuckDB's, from Parquet to Arrow in the client, on clicks, orders and trades with strings, "
        "UUIDs, decimals and skewed keys. The queries are in `benchmarks/everyday/`. Cutline was tuned on the first "
        f"set, and the second was written afterwards. Times over {SMALL:,} rows are medians of {_SMALL_ROUNDS} runs, "
        f"and only a first run has to plan its query. Every answer is checked. {FLOOR_METHOD}"
    )
    means = ("Geometric mean", "First runs", BY_SOCKET, FLOOR)
    header = ("Queries", "Rows", *means, "Total", "Over 1.3x + 30 ms", "The worst")
    return Section("Everyday work", method, header, rows)


def by_query(results: Results) -> Section:
    sizes = list(dict.fromkeys(size for _, size in results))
    rows = [
        (query, name, *(f"{each:.3f}" for size in sizes for each in _medians(results[name, size][query])))
        for name in SETS
        for query in results[name, sizes[0]]
    ]
    header = ("Query", "Set", *(title for size in sizes for title in (f"Cutline, {size:,} rows", "DuckDB")))
    return Section("Everyday work, by query", "Seconds.", header, rows)


def _medians(seconds: dict[str, list[float]]) -> tuple[float, float]:
    return statistics.median(seconds["Cutline"]), statistics.median(seconds["DuckDB"])


def run(bench: Bench) -> list[Section]:
    results = measure(bench)
    return [summary(results), by_query(results)]
