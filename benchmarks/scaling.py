"""One executor on one core against two on two."""

import os
from contextlib import ExitStack, suppress
from functools import partial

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
        for name in GLOBAL:
            sql = h2o.QUERIES[name]
            seconds = bench.race({"one": partial(_on, one, engines[0], sql), "two": partial(_on, two, engines[1], sql)})
            rows.append(
                (name, f"{seconds['one']:.2f}", f"{seconds['two']:.2f}", at_least(seconds["one"] / seconds["two"], 1.7))
            )
    method = "Seconds for the global windows and the sorts. The scheduler and the client share the executors' cores."
    return [Section("From one core to two", method, ("Query", "One", "Two", "Speed-up"), rows)]


def _on(cores: set[int], engine: Engine, sql: str) -> None:
    _pin(cores)
    engine(sql)


def _pin(cores: set[int]) -> None:
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)
