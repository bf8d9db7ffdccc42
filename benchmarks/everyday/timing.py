"""Times engines in turns on a list of queries, and checks every answer against DuckDB's."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from benchmarks.answers import Fingerprint
from benchmarks.everyday import data
from benchmarks.everyday.queries import Query
from benchmarks.peers import FLOOR, Reporting, add_views
from cutline.connection import Connection

_WARM_UP_ROWS = 50_000

# It does the timed work, and returns the rows, or a way to read them back.
Contender = Callable[[str], pa.Table | Callable[[], pa.Table]]
Seconds = dict[str, dict[str, list[float]]]  # By query, then by contender, then by round.


def warm_up(db: Connection, folder: Path, queries: Sequence[Query]) -> None:
    """Load the kernels, over other files, so that no timed query has been planned before."""
    add_views(db.sql, data.tables(folder, _WARM_UP_ROWS))
    db.sql("SET partitions = 2")
    for query in queries:
        db.sql(query.sql).arrow()
    db.sql("RESET partitions")


def measure(queries: Sequence[Query], contenders: Mapping[str, Contender], rounds: int) -> Seconds:
    """The first contender is DuckDB."""
    seconds: Seconds = {query.name: {name: [] for name in contenders} for query in queries}
    for query in queries:
        expected = None
        for name, run in [*contenders.items()] * rounds:
            started = time.perf_counter()
            rows = run(query.sql)
            seconds[query.name][name].append(time.perf_counter() - started)
            if isinstance(run, Reporting):
                seconds[query.name].setdefault(FLOOR, []).append(run.floor())
            found = Fingerprint.of(rows() if callable(rows) else rows, ordered=query.ordered)
            expected = expected or found
            found.assert_matches(expected, f"{query.name}, {name}")
            del rows
    return seconds


def mean_ratio(seconds: Seconds, name: str, to: str, pick: Callable[[list[float]], float] = statistics.median) -> float:
    return statistics.geometric_mean(pick(each[name]) / pick(each[to]) for each in seconds.values())
