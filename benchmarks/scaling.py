"""One executor on one core against two on two."""

import os
import statistics
from contextlib import ExitStack, suppress
from functools import cache, partial

import psutil

from benchmarks import h2o
from benchmarks.harness import Bench, Section, at_least
from benchmarks.peers import Engine, cutline_engine

GLOBAL = (
    "window 2",
    "window 5",
    "window 6",
    "window 7",
    "window 8",
    "sort by a double",
    "sort by a string and a double",
)


def run(bench: Bench) -> list[Section]:
    return [measure(bench, GLOBAL)]


def measure(bench: Bench, names: tuple[str, ...]) -> Section:
    tables = h2o.tables(bench)
    allowed = os.sched_getaffinity(0)
    one, two = set(sorted(allowed)[:1]), set(sorted(allowed)[:2])
    rows = []
    with ExitStack() as held:
        held.callback(_pin, allowed)
        engines = []
        for cores in (one, two):
            _pin(cores)  # A cluster inherits the cores of the process that starts it.
            engines.append(held.enter_context(cutline_engine(tables, executors=len(cores))))
        for name in names:
            sql = h2o.QUERIES[name]
            spent: list[float] = []
            runs = {"one": partial(_on, one, engines[0], sql, []), "two": partial(_on, two, engines[1], sql, spent)}
            single, double = bench.race(runs, 2 * bench.rounds + 1).values()
            work = statistics.median(spent)
            speed_up = at_least(single / double, 1.7)
            rows.append((name, f"{single:.2f}", f"{double:.2f}", speed_up, f"{work:.2f}", f"{2 * single / work:.2f}x"))
    method = (
        f"One executor on one core against two on two, as medians of {2 * bench.rounds + 1} runs. "
        "The scheduler and the client share the executors' cores. A lone "
        "executor reads all its runs in place, but two copy half of theirs from each other, so two cores have "
        "more work to do. The ceiling is the speed-up that this work would allow if neither core were ever idle."
    )
    header = ("Query", "One", "Two", "Speed-up", "CPU seconds on two", "Ceiling")
    return Section("From one core to two", method, header, rows)


def _on(cores: set[int], engine: Engine, sql: str, spent: list[float]) -> None:
    _pin(cores)
    before = _cpu_seconds()
    engine(sql)
    spent.append(_cpu_seconds() - before)


def _cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in (psutil.Process(), *_children()))


@cache
def _children() -> list[psutil.Process]:
    return psutil.Process().children()


def _pin(cores: set[int]) -> None:
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)
