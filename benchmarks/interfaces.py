"""The everyday queries through each interface and from each source, and a large result through Flight SQL."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import duckdb
import pyarrow as pa

import cutline
from benchmarks import h2o
from benchmarks.answers import assert_agree
from benchmarks.everyday import data, queries, timing
from benchmarks.harness import Bench, Section, at_most
from benchmarks.peers import add_views, connected, duckdb_engine
from cutline.connection import Connection
from cutline_common.sql.quoting import literal
from tests.s3 import S3Server, find_weed
from tests.scheduler.frontends.flight_sql.clients import adbc

ROWS, QUICK_ROWS = 1_000_000, 20_000


@contextmanager
def store(folder: Path) -> Iterator[S3Server | None]:
    if not find_weed():
        yield None
        return
    folder.mkdir()
    with S3Server(folder) as server, patch.dict(os.environ, server.environment):
        yield server


def read_back(pattern: Path) -> pa.Table:
    """DuckDB writes a HUGEINT as a double, and Cutline as a decimal."""
    with duckdb.connect() as duck:
        rows = duck.sql(f"FROM {literal(str(pattern))}")
        types = enumerate(zip(rows.columns, map(str, rows.types), strict=True), 1)
        items = (f"#{at}{'::DOUBLE' * (type_ == 'DECIMAL(38,0)')} AS c{at}" for at, (_, type_) in types)
        return rows.project(", ".join(items)).to_arrow_table()


def to_files(db: Connection, tables: dict[str, Path], scratch: Path, stack: ExitStack) -> dict[str, timing.Contender]:
    duck = stack.enter_context(duckdb_engine(tables))
    file, folder = scratch / "result.parquet", scratch / "result"

    def duck_copy(sql: str):
        duck(f"COPY ({sql}) TO {literal(str(file))}")
        return partial(read_back, file)

    def copy(sql: str):
        db.sql(f"COPY ({sql}) TO {literal(str(folder))} (FORMAT parquet, OVERWRITE)")
        return partial(read_back, folder / "*.parquet")

    def command(sql: str):
        program = [str(Path(sys.executable).with_name("cutline")), "sql", "--scheduler", db.address, "--output"]
        env = os.environ | {"CUTLINE_TOKEN": db.token}
        subprocess.run([*program, str(file), sql], env=env, check=True, capture_output=True)
        return partial(read_back, file)

    return {"DuckDB": duck_copy, "`COPY` to a folder": copy, "`cutline sql --output`, with its start": command}


def temporary_views(paths: dict[str, object]) -> str:
    return ";".join(f"CREATE TEMP VIEW {name} AS FROM {literal(str(path))}" for name, path in paths.items())


def large_result(bench: Bench, db: Connection, flight: timing.Contender) -> Section:
    add_views(db.sql, h2o.tables(bench))
    rows = []
    for sql in "FROM large", "FROM large ORDER BY id3":
        contenders = {"python": lambda sql=sql: db.sql(sql).arrow(), "flight": partial(flight, sql)}
        seconds, answers = bench.race_for_answers(contenders, 3)
        assert_agree(answers["flight"], answers["python"], sql)
        ratio = at_most(seconds["flight"] / seconds["python"], 1.3)
        rows.append((f"`{sql}`", f"{seconds['python']:.2f}", f"{seconds['flight']:.2f}", ratio))
    method = f"Seconds to Arrow for {len(answers['python']):,} rows of four 8-byte columns, as the median of 3 runs."
    return Section("A large result by Flight SQL", method, ("Query", "Python client", "ADBC", "Ratio"), rows)


def run(bench: Bench) -> list[Section]:
    rows, suite = QUICK_ROWS if bench.quick else ROWS, queries.read("queries.sql")
    tables = data.tables(bench.data, rows)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=bench.data)))
        s3 = stack.enter_context(store(scratch / "s3"))
        db = stack.enter_context(cutline.local(executors=2, slots=1))
        timing.warm_up(db, bench.data, suite)
        add_views(db.sql, tables)
        csv = {name: scratch / f"{name}.csv" for name in tables}
        for name in tables:
            duckdb.execute(f"COPY (FROM {literal(str(tables[name]))}) TO {literal(str(csv[name]))}")
            db.sql(f"CREATE SCHEMA IF NOT EXISTS delta; CREATE TABLE delta.{name} AS FROM {name}")
        cursor, driver = db.cursor(), stack.enter_context(stack.enter_context(adbc(db)).cursor())
        to_arrow: dict[str, timing.Contender] = {
            "DuckDB": stack.enter_context(duckdb_engine(tables)),
            "Python": lambda sql: db.sql(sql).arrow(),
            "Python, once more": lambda sql: db.sql(sql).arrow(),
            "DB-API": lambda sql: cursor.execute(sql).to_arrow_table(),
            "Flight SQL": lambda sql: driver.execute(sql).fetch_arrow_table(),
            "Python, from Delta": stack.enter_context(connected(db, "USE delta")),
        }
        if s3:
            s3.put({path.name: path.read_bytes() for path in tables.values()})
            urls = {name: s3.url(path.name) for name, path in tables.items()}
            to_arrow["Python, from S3"] = stack.enter_context(connected(db, temporary_views(urls)))
        from_csv = {
            "DuckDB": stack.enter_context(duckdb_engine(csv)),
            "Python, from CSV": stack.enter_context(connected(db, temporary_views(csv))),
        }
        groups = {"Parquet to Arrow": to_arrow, "CSV to Arrow": from_csv}
        groups["Parquet to Parquet"] = to_files(db, tables, scratch, stack)
        lines = []
        for work, contenders in groups.items():
            seconds = timing.measure(suite, contenders, bench.rounds)
            for name in list(contenders)[1:]:
                total = sum(sum(each[name]) for each in seconds.values()) / bench.rounds
                lines.append((name, f"{total:.1f}", work, f"{timing.mean_ratio(seconds, name, 'DuckDB'):.2f}x"))
        method = (
            f"The {len(suite)} tuned everyday queries over {rows:,} rows, from Parquet unless it says otherwise. Every "
            "answer is checked. The second and third rows reuse the plans that the first made. The S3 server is "
            "SeaweedFS behind a relay in Python, on the same cores."
        )
        header = ("Cutline, by", "Total seconds", "DuckDB's work", "Of DuckDB's time, geometric mean")
        return [
            Section("Interfaces and sources", method, header, lines),
            large_result(bench, db, to_arrow["Flight SQL"]),
        ]
