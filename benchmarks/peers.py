"""The engines that Cutline is compared with. Each has views over the same files, two threads, and delivers Arrow."""

import importlib.util
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

import cutline
from cutline.connection import Connection
from cutline_common.sql.quoting import literal

THREADS = 2
SPARK_SECONDS = 20
BY_SOCKET = "Without shared memory"
FLOOR = "Floor"
FLOOR_METHOD = (
    "The *floor* is the time that tasks spend in DuckDB and in Arrow's Parquet reader, shared evenly by the two cores: "
    "what would be left if planning, shuffles, Cutline's own kernels and delivery cost nothing."
)

Engine = Callable[[str], pa.Table]
Tables = Mapping[str, Path]


def add_views(run: Callable[[str], object], tables: Tables) -> None:
    for name, path in tables.items():
        run(f"CREATE OR REPLACE VIEW {name} AS FROM {literal(str(path))}")


@contextmanager
def cutline_engine(tables: Tables, executors: int = THREADS) -> Iterator[Engine]:
    with cutline.local(executors=executors, slots=1) as db:
        add_views(db.sql, tables)
        yield lambda sql: db.sql(sql).arrow()


class Reporting:
    """An engine that can say afterwards how much of its last query's time was not Cutline's to save."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def __call__(self, sql: str) -> pa.Table:
        self._last = self._db.sql(sql)
        return self._last.arrow()

    def floor(self) -> float:
        seconds = [
            task["phases"].get("sql", 0) + task["phases"].get("decode", 0)
            for stage in self._last.report()["stages"]
            for task in stage["tasks"]
        ]
        return max(sum(seconds) / THREADS, *seconds)


@contextmanager
def cutline_engines(tables: Tables) -> Iterator[tuple[Reporting, Engine]]:
    """One cluster, as it is by default and with its rows sent through sockets, as between hosts."""
    with cutline.local(executors=THREADS, slots=1) as db, connected(db, "SET shared_memory = false") as by_socket:
        add_views(db.sql, tables)
        yield Reporting(db), by_socket


@contextmanager
def connected(db: Connection, setup: str) -> Iterator[Engine]:
    """Another connection to the same cluster."""
    with cutline.connect(db.address, db.token) as other:
        other.sql(setup)
        yield lambda sql: other.sql(sql).arrow()


@contextmanager
def duckdb_engine(tables: Tables) -> Iterator[Engine]:
    with duckdb.connect(config={"threads": THREADS}) as connection:
        # Like Cutline, it keeps footers between queries, and no data.
        connection.execute("SET parquet_metadata_cache = true; SET enable_external_file_cache = false")
        add_views(connection.execute, tables)
        yield lambda sql: None if (rows := connection.sql(sql)) is None else rows.to_arrow_table()


def datafusion_engine(tables: Tables) -> Engine:
    import datafusion

    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(THREADS))
    for name, path in tables.items():
        context.register_parquet(name, str(path))
    return lambda sql: context.sql(sql).to_arrow_table()


@contextmanager
def spark_engine(tables: Tables) -> Iterator[Callable[[str], pa.Table | None] | None]:
    """None without pyspark. A query that passes the time limit is cancelled, and gives None."""
    if importlib.util.find_spec("pyspark") is None:
        yield None
        return
    from pyspark.sql import SparkSession

    options = {
        "spark.driver.memory": "8g",
        "spark.driver.maxResultSize": "0",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "8",
    }
    with SparkSession.builder.master(f"local[{THREADS}]").config(map=options).getOrCreate() as spark:
        spark.sparkContext.setLogLevel("OFF")
        for name, path in tables.items():
            spark.read.parquet(str(path)).createTempView(name)

        def run(sql: str) -> pa.Table | None:
            late = threading.Event()
            timer = threading.Timer(SPARK_SECONDS, lambda: (late.set(), spark.sparkContext.cancelAllJobs()))
            spark.sparkContext.setInterruptOnCancel(True)
            timer.start()
            try:
                return spark.sql(sql).toArrow()
            except Exception:
                if late.is_set():
                    return None
                raise
            finally:
                timer.cancel()

        yield run
