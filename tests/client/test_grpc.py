"""The client service as a stock gRPC client sees it."""

import json

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from cutline_common import ipc
from cutline_common.config import limits
from cutline_common.proto import client_pb2 as pb
from cutline_common.proto.client_pb2_grpc import ClientStub


@pytest.fixture
def channel(cluster):
    with grpc.insecure_channel(cluster.address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


@pytest.fixture
def call(cluster, channel):
    headers = [("authorization", f"Bearer {cluster.token}")]
    return lambda method, request: getattr(ClientStub(channel), method)(request, metadata=headers, timeout=60)


def test_a_query_needs_no_session(call):
    sql = "SET VARIABLE v = 2; SELECT $n * getvariable('v') AS n, DATE '2024-01-02' AS day"
    events = list(call("Submit", pb.Statement(sql=sql, parameters_json='{"n": 21}', detach=True)))
    job = events[-1].job_id
    assert list(call("Watch", pb.JobRef(job_id=job)))[-1].status.state == "succeeded"
    [rows] = call("Fetch", pb.FetchRequest(job_id=job, format="JSON"))
    assert list(map(json.loads, rows.json)) == [{"n": 42, "day": "2024-01-02"}]
    assert json.loads(call("Report", pb.JobRef(job_id=job)).json)["job_id"] == job


@pytest.mark.parametrize("format", ["ARROW", "JSON"])
def test_messages_are_small_wherever_the_bytes_are(call, format):
    sql = "SELECT repeat('x', if(range < 14, 400_000, 1)) AS s FROM range(2000)"
    job = list(call("Submit", pb.Statement(sql=sql, detach=True)))[-1].job_id
    messages = list(call("Fetch", pb.FetchRequest(job_id=job, format=format)))
    assert sum(len(rows.json or ipc.to_table(rows.arrow)) for rows in messages) == 2000


def test_a_small_result_comes_with_the_submission(call):
    parts = [event.part for event in call("Submit", pb.Statement(sql="SELECT 1")) if event.HasField("part")]
    assert [part.WhichOneof("place") for part in parts] == ["inline"]


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"sql": "SELEC"}, "INVALID_ARGUMENT", "SELEC"),
        ({"sql": "SELECT error('é' || repeat('é', 99999)) FROM range(2)"}, "INVALID_ARGUMENT", "éé"),
        ({"sql": " " * (limits.SQL_BYTES + 1)}, "RESOURCE_EXHAUSTED", "the limit is"),
        ({"sql": "SELECT 1", "session": "absent"}, "FAILED_PRECONDITION", "session has ended"),
        ({"sql": "SELECT ?", "parameters_json": "5"}, "INVALID_ARGUMENT", "array or object"),
        ({"sql": "SELECT ?", "parameters_arrow": b"garbage"}, "INVALID_ARGUMENT", "not valid Arrow"),
    ],
)
def test_errors_are_statuses(call, fields, code, message):
    with pytest.raises(grpc.RpcError) as error:
        list(call("Submit", pb.Statement(**fields)))
    assert error.value.code().name == code
    assert message in error.value.details()


def test_a_request_runs_once(call):
    session = call("OpenSession", pb.Nothing())
    statement = pb.Statement(sql="SET partitions = 2", session=session.session, request_id="a")
    assert list(call("Submit", statement))[-1].script.statements == ["SET partitions = '2'"]
    with pytest.raises(grpc.RpcError, match="not run again"):
        list(call("Submit", statement))
    call("CloseSession", session)


def test_a_request_is_cancelled_before_it_has_a_job_id(call):
    session = call("OpenSession", pb.Nothing()).session
    sql = "SELECT max(hash(range)) FROM range(1_000_000_000_000); SELECT 1"
    events = call("Submit", pb.Statement(sql=sql, session=session, request_id="a"))
    assert next(events).HasField("accepted")
    assert call("Cancel", pb.CancelRequest(session=session, request_id="a")).was_running
    with pytest.raises(grpc.RpcError, match="The statement was cancelled"):
        next(events)


def test_reflection_describes_the_service(cluster, channel):
    class Authorized(grpc.StreamStreamClientInterceptor):
        def intercept_stream_stream(self, proceed, details, requests):
            return proceed(details._replace(metadata=[("authorization", f"Bearer {cluster.token}")]), requests)

    reflection = ProtoReflectionDescriptorDatabase(grpc.intercept_channel(channel, Authorized()))
    assert "cutline.client.Client" in reflection.get_services()
    [service] = reflection.FindFileContainingSymbol("cutline.client.Client").service
    assert {"Submit", "Watch", "Cancel", "Fetch", "Report"} <= {method.name for method in service.method}
