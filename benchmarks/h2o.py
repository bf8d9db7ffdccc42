"""The table and queries of the h2o window benchmark, two sorts, and how Polars spells each."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

import cutline
from benchmarks.harness import Bench
from cutline.cli.large_table import write_large
from cutline_common.sql.quoting import literal


def _ordered_windows(partition: str) -> list[str]:
    by_row, by_value = f"{partition}ORDER BY id3 ROWS BETWEEN", f"{partition}ORDER BY v2 RANGE BETWEEN"
    return [
        f"first_value(v2) OVER ({by_row} 1 PRECEDING AND 1 PRECEDING) AS a, "
        f"first_value(v2) OVER ({by_row} 1 FOLLOWING AND 1 FOLLOWING) AS b",
        f"avg(v2) OVER ({by_row} 100 PRECEDING AND CURRENT ROW) AS a",
        f"sum(v2) OVER ({by_row} UNBOUNDED PRECEDING AND CURRENT ROW) AS a",
        f"sum(v2) OVER ({by_value} 3 PRECEDING AND CURRENT ROW) AS a",
    ]


_WINDOWS = [
    "sum(v2) OVER () AS a",
    "first_value(v2) OVER (ORDER BY id3) AS a, row_number() OVER (ORDER BY id3) AS b",
    "sum(v2) OVER (PARTITION BY id1) AS a, sum(v2) OVER (PARTITION BY id2) AS b, sum(v2) OVER (PARTITION BY id3) AS c",
    "first_value(v2) OVER (PARTITION BY id2 ORDER BY id3) AS a",
    *_ordered_windows(""),
    *_ordered_windows("PARTITION BY id2 "),
]
WINDOWS = {f"window {number}": calls for number, calls in enumerate(_WINDOWS, 1)}
WINDOW_QUERY = "SELECT id1, id2, id3, v2, {} FROM large"
QUERIES = {name: WINDOW_QUERY.format(calls) for name, calls in WINDOWS.items()} | {
    "window 13": "SELECT id1, id2, id3, v2 FROM (SELECT *, row_number() OVER (PARTITION BY id2 ORDER BY v2 DESC) "
    "AS place FROM large) AS ranked WHERE place <= 2",
    "sort by a double": "SELECT id1, id2, id3, v2 FROM large ORDER BY v2",
    "sort by a string and a double": "SELECT id1, name, id3, v2 FROM named ORDER BY name, v2",
}


def tables(bench: Bench, rows: int | None = None) -> dict[str, Path]:
    rows = rows or (200_000 if bench.quick else 10_000_000)
    large, named = bench.data / f"large-{rows}.parquet", bench.data / f"named-{rows}.parquet"
    if not named.exists():
        write_large(large, rows)
        source = f"SELECT id1, printf('id%07d', id2) AS name, id3, v2 FROM {literal(str(large))}"
        duckdb.execute(f"COPY ({source}) TO {literal(str(named))}")
    return {"large": large, "named": named}


@contextmanager
def split_cluster(bench: Bench, rows: int, scan_tasks: int) -> Iterator[tuple[cutline.Connection, Path]]:
    """A cluster whose view `large` is scanned by this many tasks, and the file behind the view."""
    with tempfile.TemporaryDirectory(dir=bench.data) as folder, cutline.local(executors=2, slots=1) as db:
        path = Path(folder) / "large.parquet"
        write_large(path, rows, group_rows=rows // scan_tasks)
        db.sql(f"CREATE VIEW large AS FROM {literal(str(path))}")
        db.sql("SET split_bytes = 1")
        yield db, path


def polars_queries(paths: dict[str, Path]) -> dict[str, Any]:
    """Polars has no frames in SQL, and no RANGE frame over a float at all."""
    import polars as pl

    large, v2 = pl.scan_parquet(paths["large"]), pl.col("v2")
    ordered = large.sort("id3")
    moving = v2.rolling_mean(101, min_samples=1)
    return {
        "window 1": large.with_columns(a=v2.sum()),
        "window 2": ordered.with_columns(a=v2.first(), b=pl.int_range(1, pl.len() + 1)),
        "window 3": large.with_columns(a=v2.sum().over("id1"), b=v2.sum().over("id2"), c=v2.sum().over("id3")),
        "window 4": large.with_columns(a=v2.first().over("id2", order_by="id3")),
        "window 5": ordered.with_columns(a=v2.shift(1), b=v2.shift(-1)),
        "window 6": ordered.with_columns(a=moving),
        "window 7": ordered.with_columns(a=v2.cum_sum()),
        "window 9": ordered.with_columns(a=v2.shift(1).over("id2"), b=v2.shift(-1).over("id2")),
        "window 10": ordered.with_columns(a=moving.over("id2")),
        "window 11": ordered.with_columns(a=v2.cum_sum().over("id2")),
        "window 13": large.filter(v2.rank("ordinal", descending=True).over("id2") <= 2),
        "sort by a double": large.sort("v2"),
        "sort by a string and a double": pl.scan_parquet(paths["named"]).sort("name", "v2"),
    }
