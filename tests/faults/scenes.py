"""A real cluster, and a three-stage query that can be caught in each of its phases."""

import json
import time

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from cutline_common.quoting import literal

ROWS = 48_000
TASKS = 6
PHASES = ("scan", "shuffle write", "fetch", "final stage", "delivery")

_QUERY = """
WITH scanned AS (FROM t WHERE {0}),
near AS (SELECT *, sum(id) OVER (ORDER BY k RANGE 3 PRECEDING)::BIGINT AS near FROM scanned),
passed AS (FROM near WHERE {1}),
far AS (SELECT *, max(near) OVER (ORDER BY id RANGE 5 PRECEDING) AS far FROM passed)
FROM far WHERE {2}
"""


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def logged(node, event, **fields):
    lines = (json.loads(line) for line in node.log.read_text().split("\n")[:-1] if line.startswith("{"))
    return [line for line in lines if line["event"] == event and fields.items() <= line.items()]


def shuffle_files(node):
    return list(node.options["work_dir"].glob("*/*.runs"))


def write_table(folder):
    """Returns the file, and the query's right answer."""
    path = folder / "t.parquet"
    with duckdb.connect(config={"threads": 1}) as duck:
        rows = f"SELECT i AS id, (hash(i) % 20000)::INT AS k, md5(i::VARCHAR) AS pad FROM range({ROWS}) r(i)"
        table = duck.sql(rows).to_arrow_table()
        pq.write_table(table, path, row_group_size=ROWS // TASKS)
        duck.register("t", table)
        return path, duck.sql(query() + " ORDER BY id").to_arrow_table()


def connect(cluster, path, **options):
    db = cluster.connect(**options)
    db.sql(f"CREATE OR REPLACE VIEW t AS FROM {literal(str(path))}; SET partitions = {TASKS}; SET split_bytes = 1")
    return db


def query(slow_stage=None, pause_ms=0):
    """Each task of the slow stage sleeps for about `pause_ms`. The sleep makes that stage unrepeatable."""
    column = ("id", "near - near + id", "far - far + id")
    pause = "CASE WHEN ({}) % 1000 = 0 THEN sleep_ms({}) END IS NULL"
    each = pause_ms * TASKS * 1000 // ROWS
    return _QUERY.format(*(pause.format(column[n], each) if n == slow_stage else "true" for n in range(3)))


def finished_tasks(job, stage):
    stages = job.report()["stages"]
    return stages[stage]["tasks"] if stage < len(stages) else []


def retried(report):
    return {(stage["id"], task["task"]) for stage in report["stages"] for task in stage["tasks"] if task["attempt"]}


def assert_rows(actual, expected):
    assert pa.table(actual).sort_by("id").equals(expected)


def strike(cluster, db, phase, fault):
    """Run the query, and call `fault(executor)` in the given phase. Returns the job, and its rows."""
    if phase == "delivery":
        job = db.submit(query())
        reader = job.result().batches()
        first = reader.read_next_batch()
        fault(_node(cluster, finished_tasks(job, 2)[-1]["executor"]))
        return job, pa.Table.from_batches([first, *reader])
    stage = {"scan": 0, "shuffle write": 0, "fetch": 1, "final stage": 2}[phase]
    job = db.submit(query(stage, pause_ms=160))
    if phase in ("scan", "fetch"):
        eventually(lambda: phase == "scan" or len(finished_tasks(job, 0)) == TASKS)
        name = eventually(lambda: [each["name"] for each in db.executors() if each["running"]])[0]
    else:
        name = eventually(lambda: finished_tasks(job, stage))[0]["executor"]
    fault(_node(cluster, name))
    return job, job.result().arrow()


def await_rest(cluster, db):
    """Wait until every executor is registered and idle, and no shuffle file is left."""
    eventually(lambda: [each["running"] for each in db.executors()] == [0] * len(cluster.executors))
    eventually(lambda: not any(map(shuffle_files, cluster.executors)))


def _node(cluster, name):
    return next(node for node in cluster.executors if node.options["name"] == name)
