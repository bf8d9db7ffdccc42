"""A real scheduler, and an executor played by the test over real gRPC."""

import queue
import shutil
import subprocess
from contextlib import contextmanager

import grpc
import numpy as np
import pyarrow as pa
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from cutline import QueryError, Unreachable
from cutline.local_cluster.cluster import LocalCluster
from cutline_common.errors import CutlineError, ErrorKind
from cutline_common.plan.ordering import SortField
from cutline_common.plan.reports import TaskReport, Written
from cutline_common.proto import cluster_pb2 as pb
from cutline_common.proto.cluster_pb2_grpc import ClusterStub
from cutline_common.rpc import wire
from cutline_common.rpc.auth import Access
from cutline_common.version import PROTOCOL_VERSION, engine_version
from tests.faults import scenes
from tests.faults.scenes import logged
from tests.waiting import eventually


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(0, scheduler_options={"executor_timeout": 600, "task_attempts": 2}) as started:
        yield started


@pytest.fixture
def db(cluster, table):
    with scenes.connect(cluster, table[0]) as connection:
        eventually(lambda: not connection.executors())
        yield connection


@contextmanager
def pretend_executor(cluster, token=None, **changes):
    """Yields the scheduler's orders, and a function that sends it a message. Nothing is ever fetched from it."""
    access, outbox = Access(token or cluster.token), queue.SimpleQueue()
    hello = {"protocol_version": PROTOCOL_VERSION, "engine_version": engine_version(), "slots": 1, "memory": 1 << 30}
    outbox.put(pb.FromExecutor(register=pb.Register(**hello | {"name": "pretend", "port": 1} | changes)))
    outbox.put(pb.FromExecutor(ready=pb.Ready()))
    with access.channel(cluster.address) as channel:
        call = ClusterStub(channel).Join(iter(outbox.get, None), metadata=access.metadata, timeout=60)
        try:
            assert [next(call).WhichOneof("body") for _ in range(2)] == ["welcome", "admitted"]
            yield call, lambda **body: [outbox.put(chunk) for chunk in wire.chunked(pb.FromExecutor(**body))]
        finally:
            outbox.put(None)
            call.cancel()


def launches(orders):
    return (order.launch for order in orders if order.HasField("launch"))


@pytest.mark.parametrize(
    ("changes", "code", "message"),
    [
        ({"protocol_version": 999}, "FAILED_PRECONDITION", f"version 999, and the scheduler {PROTOCOL_VERSION}"),
        ({"engine_version": "0.0.1"}, "FAILED_PRECONDITION", f"version 0.0.1, and the scheduler {engine_version()}"),
        ({"slots": 0}, "FAILED_PRECONDITION", "must have slots"),
        ({"token": "wrong"}, "UNAUTHENTICATED", "token is missing or wrong"),
    ],
)
def test_a_registration_is_refused_with_its_reason(cluster, db, changes, code, message):
    with pytest.raises(grpc.RpcError) as refusal, pretend_executor(cluster, **changes):
        pass
    assert refusal.value.code().name == code
    assert message in refusal.value.details()
    assert not db.executors()


def test_two_executors_cannot_share_an_address(cluster, db):
    with pretend_executor(cluster), pytest.raises(grpc.RpcError, match="Another executor"), pretend_executor(cluster):
        pass


def test_a_refused_executor_exits_and_says_why(cluster):
    with pytest.raises(CutlineError, match="refused this executor: The token is missing or wrong"):
        cluster.add_executor(token="wrong")
    cluster.executors.clear()
    assert cluster.token not in cluster.scheduler.log.read_text()


def test_the_health_service_needs_no_token(cluster):
    with Access().channel(cluster.address) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
    assert answer.status == answer.SERVING


def test_a_corrupt_sketch_fails_the_job_by_name(cluster, db):
    with pretend_executor(cluster) as (orders, send):
        job = db.submit("FROM t ORDER BY k")
        written = Written(10, 80, sketch=b"garbage" * 1_000_000, ordering=(SortField(),))  # It comes in chunks.
        id = wire.decode_id(next(launches(orders)).id)
        send(finished=wire.encode_report(id, TaskReport(written, 10, 0, 0, 0, 0.1)))
        with pytest.raises(QueryError, match=r"sketch is corrupt.* task 1 of stage 0, on pretend"):
            job.result()
        assert len(db.executors()) == 1


def test_a_transient_error_is_retried_and_keeps_its_kind(cluster, db):
    with pretend_executor(cluster) as (orders, send):
        job = db.submit("SELECT 1")
        for attempt in range(2):
            launch = next(launches(orders))
            assert (launch.id.attempt, launch.HasField("context")) == (attempt, attempt == 0)
            send(failed=wire.encode_failure(wire.decode_id(launch.id), QueryError("hiccup", ErrorKind.TRANSIENT)))
        with pytest.raises(QueryError, match=r"failed 2 times\. The last error: hiccup") as failure:
            job.result()
    assert failure.value.kind is ErrorKind.TRANSIENT


def test_a_large_plan_is_sent_in_bounded_messages(cluster, db):
    db.register("wide", pa.table({"x": np.random.default_rng(0).random(700_000)}))
    with pretend_executor(cluster) as (orders, _):
        job = db.submit("SELECT sum(x) FROM wide")
        assembler, sizes, whole = wire.Assembler(), [], None
        while not whole:
            sizes.append((piece := next(orders)).ByteSize())
            whole = assembler.add(piece)
        job.cancel()
    assert len(sizes) > 4
    assert max(sizes) < wire.CHUNK_BYTES + 100
    assert wire.decode_context(whole.launch.context).stage.inputs


def test_an_executor_that_cannot_see_the_data_says_so_on_both_sides(tmp_path):
    missing = tmp_path / "missing"
    with LocalCluster(1, data=[missing], scheduler_options={"executor_wait": 0.2}) as cluster, cluster.connect() as db:
        (executor,) = cluster.executors
        for node in (cluster.scheduler, executor):
            assert str(missing) in logged(node, "executor_cannot_see_data")[0]["problem"]
        assert str(missing) in db.executors()[0]["problems"][0]
        executor.kill()
        with pytest.raises(QueryError, match=r"No executor was available for 0\.2 s"):
            db.sql("SELECT 1")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_whole_cluster_speaks_tls(tmp_path, table):
    files = {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*make.split(), "-keyout", files["tls_key"], "-out", files["tls_cert"]], check=True, capture_output=True
    )
    with LocalCluster(scheduler_options=files, executor_options=files) as cluster:
        for direct in (True, False):
            with scenes.connect(cluster, table[0], direct=direct) as db:
                scenes.assert_rows(db.sql(scenes.query()).arrow(), table[1])
        with pytest.raises(Unreachable):
            cluster.connect(tls_ca=None, timeout=0.5)
