"""Clients that die, or lose their connection, and what they leave behind."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pyarrow as pa
import pytest

import cutline
from cutline.local_cluster.cluster import LocalCluster
from cutline_common.proto import client_pb2 as pb
from cutline_common.proto import flight_sql_pb2
from cutline_common.proto.client_pb2_grpc import ClientStub
from tests.client.command import CUTLINE, environment, eventually, run
from tests.reading_back import below
from tests.scheduler.frontends.flight_sql.clients import ENDLESS, command, job_with

# The scheduler's patience, shortened.
HASTE = """
import sys
if "scheduler" in sys.orig_argv:
    from cutline_scheduler.session import session, sessions
    from cutline_scheduler.frontends.flight_sql import runs
    from cutline_scheduler.jobs.machine import lifecycle
    lifecycle.ABSENCE_SECONDS = runs.POLL_PATIENCE_SECONDS = 0.5
    lifecycle.RESTART_SECONDS = session.RETURN_SECONDS = 1.0
    sessions._SWEEP_SECONDS = 0.1
"""
PYTHON = "import cutline, sys; db = cutline.connect(*sys.argv[1:3]); db.sql(sys.argv[3]); print(flush=True); input()"
ADBC = """
import sys
from adbc_driver_flightsql import dbapi
login = {"username": "u", "password": sys.argv[2]}
dbapi.connect(f"grpc://{sys.argv[1]}", db_kwargs=login, autocommit=True).cursor().execute(sys.argv[3])
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, data):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(HASTE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        with LocalCluster(executors=1, slots=2, memory="1GB", data=[data]) as started:
            yield started


@pytest.fixture
def start(cluster):
    """Starts a client process, which the test or its end kills."""
    clients = []

    def start(program, sql):
        python = [sys.executable, "-c", program, cluster.address, cluster.token]
        words = [*(python if program else [CUTLINE, "sql"]), sql]
        clients.append(subprocess.Popen(words, env=environment(cluster), stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return clients[-1]

    yield start
    for client in clients:
        client.kill()
        client.communicate()


def temporary_files(data):
    return [path for path in below(data / "cutline_tables", "*.parquet") if "/.temporary-" in str(path)]


def test_the_jobs_of_killed_clients_stop_and_a_submitted_one_goes_on(cluster, db, start):
    with cluster.connect() as brief:
        detached = brief.submit(ENDLESS).id
    programs = {"python": PYTHON, "script": PYTHON, "command": None, "adbc": ADBC}
    clients = [
        start(code, f"{ENDLESS} AS {name}{'; SELECT 1' * (name == 'script')}") for name, code in programs.items()
    ]
    jobs = [job_with(db, f"AS {name}", "running") for name in programs]
    for client in clients:
        client.kill()
    assert [job_with(db, f"AS {name}", "cancelled") for name in programs] == jobs
    assert db.cancel(detached)
    eventually(lambda: not db.executors()[0]["running"])


def test_a_job_stops_when_its_polls_do(cluster, db):
    with grpc.insecure_channel(cluster.address) as channel:
        poll = channel.unary_unary("/arrow.flight.protocol.FlightService/PollFlightInfo")
        descriptor = command(
            "CommandStatementQuery", flight_sql_pb2.CommandStatementQuery(query=f"{ENDLESS} AS polled")
        )
        poll(descriptor.serialize(), metadata=[("authorization", f"Bearer {cluster.token}")])
        job_with(db, "AS polled", "cancelled")


def test_a_client_that_comes_back_late_gets_its_write_done_once(cluster, db):
    db.sql("CREATE TABLE once (n BIGINT)")
    [executor], headers = cluster.executors, [("authorization", f"Bearer {cluster.token}")]
    with grpc.insecure_channel(cluster.address) as channel:
        stub = ClientStub(channel)
        session = stub.OpenSession(pb.Nothing(), metadata=headers).session
        busy = [db.submit(ENDLESS) for _ in range(executor.options["slots"])]
        eventually(lambda: db.executors()[0]["running"] == len(busy))
        call = stub.Submit(pb.Statement(sql="INSERT INTO once FROM range(3)", session=session), metadata=headers)
        job = next(event.job_id for event in call if event.job_id)
        call.cancel()
        assert job_with(db, "INSERT INTO once", "cancelled") == job
        for each in busy:
            each.cancel()
        with pytest.raises(cutline.QueryError, match="has gone"):  # Nobody else revives it.
            db.job(job).result()
        assert (
            list(stub.Watch(pb.JobRef(job_id=job, session=session), metadata=headers))[-1].status.state == "succeeded"
        )
    assert db.sql("FROM once").num_rows == 3


def test_temporary_tables_go_with_a_killed_client_only(db, data, start):
    db.sql("CREATE TEMP TABLE mine AS SELECT 1")
    mine = temporary_files(data)
    client = start(PYTHON, "CREATE TEMP TABLE theirs AS SELECT 2")
    client.stdout.readline()
    assert len(temporary_files(data)) == 2
    client.kill()
    eventually(lambda: temporary_files(data) == mine)
    assert db.sql("FROM mine").num_rows == 1


def test_a_restart_brings_back_neither_what_was_dropped_nor_the_job_of_a_dead_client(cluster, db, start):
    db.sql("CREATE VIEW t AS SELECT 'shared' AS v; CREATE TEMP VIEW old AS SELECT 1")
    for name in ("T", "kept", "midway"):
        db.register(name, pa.table({"v": ["first"]}))
    db.register("KEPT", pa.table({"v": ["second"]}))
    db.sql("DROP TABLE t")
    client = start(PYTHON, f"{ENDLESS} AS orphan")
    with cluster.connect() as other, ThreadPoolExecutor(1) as threads:
        job_with(other, "AS orphan", "running")
        script = threads.submit(db.sql, f"DROP TABLE midway; DROP VIEW old; {ENDLESS} AS middle; SELECT 1")
        eventually(lambda: "midway" not in db._link.tables)
        cluster.scheduler.kill()
        client.kill()
        with pytest.raises(cutline.Unreachable):
            script.result()
    cluster.scheduler.start()
    job_with(db, "AS orphan", "cancelled")
    assert db.sql("FROM t UNION ALL FROM kept ORDER BY v").arrow()["v"].to_pylist() == ["second", "shared"]
    assert not {"midway", "old"} & set(db.sql("SHOW TABLES").arrow()["name"].to_pylist())


def test_the_command_keeps_a_table_in_its_data_and_leaves_a_live_schedulers_alone(db, data):
    db.sql("CREATE TEMP TABLE mine AS SELECT 1")
    local = ("sql", "--executors", 1, "--memory", "1GB")
    script = (
        "CREATE TABLE lasting AS SELECT 5 AS n; CREATE TEMP TABLE brief AS SELECT 1; /**/ create view v AS SELECT 1"
    )
    lost = run(*local, script, env=environment()).stderr.splitlines()
    assert [line.partition(" will not last")[0] for line in lost] == ["Notice: The table", "Notice: The view"]
    assert run(*local, "--data", data, script, env=environment()).stderr.splitlines() == lost[1:]
    assert run(*local, "--data", data, "FROM lasting", env=environment()).stdout == "n\n5\n"
    assert db.sql("FROM mine").num_rows == 1
    assert [path.parent.name for path in temporary_files(data)] == ["mine"]
    for wrong in (("--data", data / "absent"), ("--data", data, "--scheduler", db.address)):
        refused = run("sql", *wrong, "SELECT 1", env=environment())
        assert (refused.returncode, "--data" in refused.stderr) == (2, True)
