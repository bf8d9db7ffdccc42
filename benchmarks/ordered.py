"""Windows and sorts of 10 million rows, beside DuckDB, and Polars and DataFusion where they are installed."""

import statistics
from functools import partial
from importlib.util import find_spec

from benchmarks import h2o
from benchmarks.answers import assert_agree
from benchmarks.harness import Bench, Section, at_least, at_most
from benchmarks.peers import BY_SOCKET, cutline_engines, datafusion_engine, duckdb_engine

ENGINES = ("Cutline", "DuckDB", "Polars", "DataFusion")
RANGE_SUM = "window 8"  # DuckDB takes minutes over it, so DataFusion checks that answer.
COMPARED = [f"window {number}" for number in range(1, 13) if number != 8]
WARM_UP = ("window 6", "window 7", "sort by a string and a double")

Seconds = dict[str, dict[str, float]]  # By query, then by engine.


def measure(bench: Bench) -> Seconds:
    tables = h2o.tables(bench)
    polars = h2o.polars_queries(tables) if find_spec("polars") else {}
    fusion = datafusion_engine(tables) if find_spec("datafusion") else None
    seconds = {}
    with cutline_engines(tables) as (ours, by_socket), duckdb_engine(tables) as duck:

        def contenders(name: str) -> dict:
            runs = {"Cutline": ours, BY_SOCKET: by_socket} | ({} if name == RANGE_SUM else {"DuckDB": duck})
            runs = {engine: partial(run, h2o.QUERIES[name]) for engine, run in runs.items()}
            return runs | ({"Polars": lambda: polars[name].collect().to_arrow()} if name in polars else {})

        for name in WARM_UP:
            bench.race(contenders(name), 1, warm=True)
        for name, sql in h2o.QUERIES.items():
            seconds[name], answers = bench.race_for_answers(contenders(name))
            if fusion:
                slow, more = bench.race_for_answers({"DataFusion": partial(fusion, sql)}, 1)
                seconds[name] |= slow
                answers |= more
            expected = answers.get("DuckDB", answers.get("DataFusion"))
            if expected is None:
                continue
            for answer in answers["Cutline"], answers[BY_SOCKET]:
                if name.startswith("window"):
                    assert_agree(answer, expected, name, by=2)
                else:
                    assert_agree(answer.select([3]), expected.select([3]), name)
    return seconds


def engines(seconds: Seconds) -> list[str]:
    return [engine for engine in ENGINES if any(engine in each for each in seconds.values())]


def ratio(seconds: dict[str, float], ours: str = "Cutline") -> float:
    return seconds[ours] / seconds["DuckDB"]


def times(seconds: Seconds) -> Section:
    ran = engines(seconds)
    range_sum = (
        "DataFusion checks that answer, and is timed once for each query"
        if "DataFusion" in ran
        else "that answer is not checked here"
    )
    method = (
        "Seconds from Parquet to Arrow in the client. `large` is the h2o window benchmark's table of 10 million rows: "
        "`id1` has 10 values, `id2` has 10,000, `id3` is unique, and `v2` is a double from 1 to 100. `named` has `id2` "
        f"as a string. Windows 1 to 12 are `{h2o.WINDOW_QUERY.format('...')}`, with the calls shown.\n\n"
        f"Answers are checked against DuckDB's. It takes minutes over window 8, so {range_sum}. "
        "Polars runs the same work as expressions, and has no RANGE frame over a float.\n\n"
        "![The table below, as bars](images/ordered.svg)"
    )
    rows = [
        (name, *(f"{each[e]:.2f}" if e in each else "" for e in ran), f"`{h2o.WINDOWS.get(name, h2o.QUERIES[name])}`")
        for name, each in seconds.items()
    ]
    return Section("Windows and sorts", method, ("Query", *ran, "SQL"), rows)


def mean_ratio(seconds: Seconds, *peers: str, ours: str = "Cutline") -> float:
    """Over the compared windows, to the faster of these engines for each."""
    times = (seconds[name] for name in COMPARED)
    return statistics.geometric_mean(each[ours] / min(each[peer] for peer in peers if peer in each) for each in times)


def targets(seconds: Seconds) -> Section:
    def figures(ours: str) -> dict[str, str]:
        of_duck, of_best = mean_ratio(seconds, "DuckDB", ours=ours), mean_ratio(seconds, "DuckDB", "Polars", ours=ours)
        found = {
            "Windows 1 to 12 without 8, geometric mean, of DuckDB's time": f"{of_duck:.2f}x",
            "The same, of the faster of DuckDB and Polars for each": at_most(of_best, 0.95),
        }
        for name in (name for name in seconds if "sort" in name):
            found[f"{name.capitalize()}, of DuckDB's time"] = at_most(ratio(seconds[name], ours), 0.8)
        if fusion := seconds[RANGE_SUM].get("DataFusion"):
            found["Window 8, faster than DataFusion"] = at_least(fusion / seconds[RANGE_SUM][ours], 15)
        return found

    shared, sockets = figures("Cutline"), figures(BY_SOCKET)
    rows = [(work, shared[work], sockets[work]) for work in shared]
    method = "From the times of the h2o windows and the sorts. Between hosts there is no shared memory."
    return Section("Windows and sorts: ratios", method, ("Work", "Cutline", BY_SOCKET), rows)


def run(bench: Bench) -> list[Section]:
    seconds = measure(bench)
    return [targets(seconds), times(seconds)]
