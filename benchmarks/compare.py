"""Runs the same queries on this checkout and on another, in turns, and prints each one's ratio of medians."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks import h2o, overhead, reading, tpc
from benchmarks.harness import Bench, add_arguments, table
from benchmarks.peers import Tables, add_views

SLOWER = 1.1
WINDOW_ROWS = 2_000_000


@dataclass(frozen=True)
class Group:
    name: str
    tables: Tables
    queries: dict[str, str]
    repeats: int = 1  # Of the rounds. Short queries need more.


class Checkout:
    """One Python's Cutline, with a cluster and a working folder of its own."""

    def __init__(self, python: Path, bench: Bench, held: ExitStack) -> None:
        folder = held.enter_context(tempfile.TemporaryDirectory(dir=bench.data))
        command = [str(python.absolute()), "-I", str(Path(__file__).absolute().with_name("compare_worker.py"))]
        self._process = held.enter_context(
            subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        self.source = self._answer()

    def run(self, sql: str) -> list:
        """Its seconds and its number of rows."""
        print(json.dumps(sql), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"The worker of {self._process.args[0]} failed")
        return json.loads(line)


def groups(bench: Bench) -> Iterator[Group]:
    tables = h2o.tables(bench, None if bench.quick else WINDOW_ROWS)
    yield Group("h2o", tables, h2o.QUERIES)
    wanted = ", ".join(map(str, range(1, 70_000, 7)))
    others = {
        "CSV scan": reading.csv_query(reading.csv_file(bench)),
        "sorted write": "COPY (FROM large ORDER BY v2) TO 'sorted' (OVERWRITE)",
        "IN list of 10,000": f"SELECT count(*) FROM large WHERE id3 IN ({wanted})",
    }
    yield Group("other", tables, others)
    small = {"one stage": overhead.GROUPED, "two stages": f"SET partitions = 2; {overhead.GROUPED}"}
    yield Group("small", h2o.tables(bench, 10_000), small, repeats=20)
    if tpc.has_queries(bench):
        for suite, title in tpc.TITLES.items():
            tables, queries = tpc.load(bench, suite, 1)
            yield Group(title, tables, dict(list(queries.items())[: 2 if bench.quick else None]))


def medians(checkouts: list[Checkout], sql: str, rounds: int) -> list[float]:
    """The first round is cold, and the median drops it. Who goes first alternates."""
    turns = [{each: each.run(sql) for each in checkouts[:: -1 if turn % 2 else 1]} for turn in range(rounds)]
    assert len({rows for turn in turns for _, rows in turn.values()}) == 1, f"The row counts differ: {sql[:200]}"
    return [statistics.median(turn[each][0] for turn in turns) for each in checkouts]


def line(name: str, this: float, other: float) -> tuple[str, ...]:
    return name, f"{this:.3f}", f"{other:.3f}", f"{this / other:.2f}x{' **slower**' if this > SLOWER * other else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("other_python", type=Path, help="the Python of the other checkout's environment")
    parser.add_argument("--only", default="", help="run the queries whose names contain this, such as 'TPC-DS q23'")
    add_arguments(parser)
    options = parser.parse_args()
    bench = Bench.from_options(options)
    work = list(groups(bench))
    with ExitStack() as held:
        checkouts = [Checkout(python, bench, held) for python in (Path(sys.executable), options.other_python)]
        print(f"This: {checkouts[0].source}\nOther: {checkouts[1].source}\n")
        for group in work:
            for checkout in checkouts:
                checkout.run("RESET partitions")
                add_views(checkout.run, group.tables)
            seconds = {
                name: medians(checkouts, sql, bench.rounds * group.repeats)
                for name, sql in group.queries.items()
                if options.only in f"{group.name} {name}"
            }
            if seconds:
                seconds["total"] = [sum(side) for side in zip(*seconds.values(), strict=True)]
                rows = [line(name, *both) for name, both in seconds.items()]
                print(table((group.name, "This, s", "Other, s", "This over other"), rows), flush=True)


if __name__ == "__main__":
    main()
