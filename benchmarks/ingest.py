"""Sending rows in: a large frame by `register()` and by ADBC, and parameter sets by `executemany`."""

from datetime import datetime, timedelta
from functools import partial
from tempfile import TemporaryDirectory

import duckdb
import polars as pl
import pyarrow as pa
from adbc_driver_flightsql import dbapi

import cutline
from benchmarks.harness import Bench, Section, at_least

TRADES = """
SELECT range AS id, TIMESTAMP '2024-01-01' + to_microseconds(range * 977) AS traded, 'S' || hash(range) % 500 AS symbol,
    hash(range, 1) % 1000000 / 997 AS price, (hash(range, 2) % 1000)::INTEGER AS size, range % 3 = 0 AS is_buy,
    CASE WHEN range % 10 > 0 THEN md5(range::VARCHAR) END AS reference
FROM range({rows})"""
CHECK = "SELECT count(*) AS rows, bit_xor(hash(id, traded, symbol, price, size, is_buy, reference)) AS digest FROM {}"
INSERT = "INSERT INTO sets VALUES (?, ?, ?, ?)"


def run(bench: Bench) -> list[Section]:
    with TemporaryDirectory(dir=bench.data) as data, cutline.local(data=data) as db, duckdb.connect() as duck:
        login = {"username": "benchmark", "password": db.token or ""}
        with dbapi.connect(f"grpc://{db.address}", db_kwargs=login, autocommit=True) as adbc, adbc.cursor() as cursor:
            return [_frames(bench, db, cursor, duck), _sets(bench, db, cursor, duck)]


def _frames(bench: Bench, db: cutline.Connection, cursor: dbapi.Cursor, duck: duckdb.DuckDBPyConnection) -> Section:
    table = duck.sql(TRADES.format(rows=1_400_000 if bench.quick else 14_600_000)).to_arrow_table(100_000)
    duck.register("trades", table)
    expected, megabytes, lines = duck.sql(CHECK.format("trades")).to_arrow_table(), table.nbytes / 1e6, []
    for kind, convert in {"Arrow": pa.table, "pandas": pa.Table.to_pandas, "Polars": pl.from_arrow}.items():
        [seconds] = bench.race({kind: partial(db.register, "frame", convert(table))}, warm=True).values()
        assert db.sql(CHECK.format("frame")).arrow().equals(expected), kind
        lines.append((f"`register()`, {kind}", f"{seconds:.2f}", at_least(megabytes / seconds, 300, " MB/s")))
    db.unregister("frame")
    [seconds] = bench.race({"": partial(cursor.adbc_ingest, "ingested", table, "replace")}, warm=True).values()
    assert db.sql(CHECK.format("ingested")).arrow().equals(expected)
    lines.append(("`adbc_ingest` into a shared table", f"{seconds:.2f}", f"{megabytes / seconds:,.0f} MB/s"))
    method = (
        f"{len(table):,} rows of numbers, timestamps, flags and text, {megabytes:,.0f} MB as Arrow, sent to a local "
        "cluster. A hash of all the rows is then compared with DuckDB's."
    )
    return Section("Sending a frame", method, ["Call", "Seconds", "Rate"], lines)


def _sets(bench: Bench, db: cutline.Connection, cursor: dbapi.Cursor, duck: duckdb.DuckDBPyConnection) -> Section:
    start, lines = datetime(2024, 1, 1), []
    callers = {"Cutline": db.executemany, "Cutline by ADBC": cursor.executemany, "DuckDB": duck.executemany}
    for count in (1_000,) if bench.quick else (1_000, 20_000):
        rows = [(at, f"name {at}", at / 7 if at % 5 else None, start + timedelta(seconds=at)) for at in range(count)]
        for execute in db.sql, duck.execute:
            execute("CREATE OR REPLACE TABLE sets (id BIGINT, name VARCHAR, score DOUBLE, seen TIMESTAMP)")
        seconds = {name: bench.once(partial(call, INSERT, rows)) for name, call in callers.items()}
        assert [tuple(row.values()) for row in db.sql("FROM sets").arrow().to_pylist()] == rows * 2
        lines.append((f"{count:,}", *(f"{each:.2f}" for each in seconds.values())))
    return Section("executemany", "Seconds to insert sets of four parameters.", ["Sets", *callers], lines)
