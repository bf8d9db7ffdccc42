"""A real cluster, and a three-stage query that can be caught in each of its phases."""

import json

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from cutline_common.sql.quoting import literal
from tests.reading_back import below
from tests.waiting import eventually

ROWS = 48_000
TASKS = 6
STAGE_OF = {"scan": 0, "shuffle write": 0, "fetch": 1, "final stage": 2}
PHASES = (*STAGE_OF, "delivery")
LAST_ROW = f"{{}} = {ROWS - 1}"

_QUERY = """
WITH scanned AS (FROM t WHERE {0}),
near AS (SELECT *, sum(id) OVER (ORDER BY k RANGE 3 PRECEDING)::BIGINT AS near FROM scanned),
passed AS (FROM near WHERE {1}),
far AS (SELECT *, max(near) OVER (ORDER BY id RANGE 5 PRECEDING) AS far FROM passed)
FROM far WHERE {2}
"""


def logged(node, event, **fields):
    lines = (json.loads(line) for line in node.log.read_text().split("\n")[:-1] if line.startswith("{"))
    return [line for line in lines if line["event"] == event and fields.items() <= line.items()]


def shuffle_files(node):
    return below(node.options["work_dir"], "*/*.runs")


def write_table(folder, pad=1):
    """Returns the file, and the query's right answer."""
    path = folder / "t.parquet"
    with duckdb.connect(config={"threads": 1}) as duck:
        padding = " || ".join(f"md5((i * {pad} + {n})::VARCHAR)" for n in range(pad))
        columns = f"i AS id, (hash(i) % 20000)::INT AS k, {padding} AS pad"
        table = duck.sql(f"SELECT {columns} FROM range({ROWS}) r(i)").to_arrow_table()
        pq.write_table(table, path, row_group_size=ROWS // TASKS)
        duck.register("t", table)
        return path, duck.sql(query() + " ORDER BY id").to_arrow_table()


def connect(cluster, path, **options):
    db = cluster.connect(**options)
    db.sql(f"CREATE OR REPLACE VIEW t AS FROM {literal(str(path))}; SET partitions = {TASKS}; SET split_bytes = 1")
    db.sql("SET read_in_place = false")  # The table is sorted by id, and these tests strike shuffles.
    return db


def query(stage=None, effect=None, when="{} % 1000 = 0"):
    """`effect` is evaluated in that stage, for the ids that `when` picks. It makes the stage unrepeatable."""
    ids = ("id", "(near - near + id)", "(far - far + id)")
    tests = (f"CASE WHEN {when.format(ids[n])} THEN {effect} END IS NULL" if n == stage else "true" for n in range(3))
    return _QUERY.format(*tests)


def slow(stage, pause_ms=160):
    """Each task of the stage sleeps for about this long."""
    return query(stage, f"sleep_ms({pause_ms * TASKS * 1000 // ROWS})")


def stuck(stage):
    """One task of the stage never ends."""
    return query(stage, "sleep_ms(1000000)", LAST_ROW)


def finished_tasks(job, stage):
    stages = job.report()["stages"]
    return stages[stage]["tasks"] if stage < len(stages) else []


def retried(report):
    return {(stage["id"], task["task"]) for stage in report["stages"] for task in stage["tasks"] if task["attempt"]}


def assert_rows(actual, expected):
    assert pa.table(actual).sort_by("id").equals(expected)


def catch(cluster, db, phase, make_query=slow):
    """Start the query and wait for the phase. Returns the job, an executor at work in it, and a call for the rows."""
    if phase == "delivery":
        job = db.submit(query())
        reader = job.result().batches()
        first = reader.read_next_batch()
        holder = node_named(cluster, finished_tasks(job, 2)[-1]["executor"])
        return job, holder, lambda: pa.Table.from_batches([first, *reader])
    job = db.submit(make_query(STAGE_OF[phase]))
    if phase in ("scan", "fetch"):
        eventually(lambda: phase == "scan" or len(finished_tasks(job, 0)) == TASKS)
        node = busy_node(cluster, db)
    else:
        node = node_named(cluster, eventually(lambda: finished_tasks(job, STAGE_OF[phase]))[0]["executor"])
    return job, node, lambda: job.result().arrow()


def strike(cluster, db, phase, fault):
    """Run the query, and call `fault(executor)` in the given phase. Returns the job, and its rows."""
    job, node, rows = catch(cluster, db, phase)
    fault(node)
    return job, rows()


def busy_node(cluster, db):
    return node_named(cluster, eventually(lambda: [each["name"] for each in db.executors() if each["running"]])[0])


def await_rest(cluster, db):
    """Wait until every executor is registered and idle, and no shuffle file is left."""
    eventually(lambda: [each["running"] for each in db.executors()] == [0] * len(cluster.executors))
    eventually(lambda: not any(map(shuffle_files, cluster.executors)))


def node_named(cluster, name):
    return next(node for node in cluster.executors if node.options["name"] == name)
