"""A Python window function, beside pandas."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

import cutline
from benchmarks.harness import Bench, Section, at_least
from benchmarks.peers import THREADS, add_views
from cutline_common.sql.quoting import literal

SYMBOLS = 500
ALPHA = 0.1
# Times are all different, so that there is one right order, and the file is not in that order.
TRADES = """
SELECT 'S' || hash(i, 1) % {symbols} AS symbol, TIMESTAMP '2030-01-01' + to_milliseconds(i) AS ts,
    100 + hash(i, 2) % 10000 / 100 AS price
FROM range({rows}) r(i) ORDER BY hash(i, 3)"""
EWMA = "SELECT symbol, ts, price, ewma(price) OVER (PARTITION BY symbol ORDER BY ts) AS smooth FROM trades"


def trades(bench: Bench, rows: int) -> Path:
    path = bench.data / f"shuffled-trades-{rows}.parquet"
    if not path.exists():
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:
            query = TRADES.format(symbols=SYMBOLS, rows=rows)
            duck.execute(f"COPY ({query}) TO {literal(str(path))} (USE_TMP_FILE true)")
    return path


def with_pandas(path: Path) -> pd.DataFrame:
    """The quickest of the usual spellings: only `ts` is sorted, and `ewm` goes through the groups itself."""
    frame = pd.read_parquet(path).sort_values("ts")
    frame["smooth"] = frame.groupby("symbol", sort=False)["price"].ewm(alpha=ALPHA).mean().droplevel(0)
    return frame


def run(bench: Bench) -> list[Section]:
    def ewma(prices: pa.Array) -> np.ndarray:
        return pd.Series(prices.to_numpy()).ewm(alpha=ALPHA).mean().to_numpy()

    rows = 200_000 if bench.quick else 10_000_000
    path = trades(bench, rows)
    with cutline.local(executors=THREADS, slots=1) as db:
        add_views(db.sql, {"trades": path})
        db.create_window_function("ewma", ewma, ["DOUBLE"], "DOUBLE")
        runs = {"Cutline": lambda: db.sql(EWMA).arrow(), "pandas": lambda: with_pandas(path)}
        ours, theirs = db.sql(EWMA).arrow().sort_by("ts"), with_pandas(path)
        np.testing.assert_array_equal(ours["ts"].to_numpy(), theirs["ts"].to_numpy())
        np.testing.assert_allclose(ours["smooth"].to_numpy(), theirs["smooth"].to_numpy(), rtol=1e-12)
        seconds = bench.race(runs, warm=True)
    speedup = at_least(seconds["pandas"] / seconds["Cutline"], 2)
    line = (f"{rows:,}", *(f"{each:.2f}" for each in seconds.values()), speedup)
    method = (
        f"Seconds for an EWMA of each of {SYMBOLS} symbols, from unsorted Parquet to the client's memory. "
        f"Both use pandas' `ewm`. Cutline has {THREADS} slots, and pandas sorts and groups in one process."
    )
    return [Section("Python window functions", method, ["Rows", "Cutline", "pandas", "Speedup"], [line])]
