"""The client API's messages, to and from the scheduler's records."""

import asyncio
from typing import Any

import msgspec
import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.plan.functions import PythonFunction
from cutline_common.proto import client_pb2 as pb
from cutline_common.rpc import statuses
from cutline_common.sql import parameters
from cutline_scheduler.jobs.requests import JobStatus, ResultPart
from cutline_scheduler.session.session import Session


def encode_script(session: Session) -> pb.SessionScript:
    return pb.SessionScript(
        version=session.script_version,
        statements=session.script,
        tables=session.registered,
        has_files=session.has_files,
    )


def decode_function(record: bytearray) -> PythonFunction:
    try:
        return msgspec.msgpack.decode(record, type=PythonFunction)
    except msgspec.DecodeError as error:
        raise QueryError(f"This is no record of a Python function: {error}") from None


async def decode_parameters(request: pb.Statement) -> parameters.Parameters:
    if request.parameters_arrow:
        return await asyncio.to_thread(parameters.decode, request.parameters_arrow)
    if not request.parameters_json:
        return None
    try:
        return msgspec.json.decode(request.parameters_json, type=list[Any] | dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise QueryError(f"parameters_json must be a JSON array or object: {error}") from None


def encode_status(status: JobStatus) -> pb.JobStatus:
    return pb.JobStatus(
        id=status.id,
        sql=status.sql,
        state=status.state,
        submitted_at=status.submitted_at,
        seconds=status.seconds,
        rows=status.rows,
        stages=(pb.StageProgress(**vars(stage)) for stage in status.by_stage),
        warnings=status.warnings,
        error=statuses.detail(status.error or ""),
        failed_task=pb.FailedTask(**vars(status.failed_task)) if status.failed_task else None,
    )


def encode_part(part: ResultPart) -> pb.Part:
    message = pb.Part(
        index=part.index, count=part.count, edition=part.result_version, rows=part.rows, size=part.bytes_out
    )
    if part.inline is not None:
        message.inline = part.inline
    elif part.task:
        message.output.CopyFrom(pb.Output(address=part.address, shared_memory=part.shared_memory, **vars(part.task)))
    return message


def json_rows(batch: pa.RecordBatch) -> list[str]:
    try:
        return [msgspec.json.encode(row, enc_hook=str).decode() for row in batch.to_pylist()]
    except (ValueError, OverflowError) as error:
        raise QueryError(f"A value has no JSON form ({error}). Cast it to VARCHAR, or fetch Arrow.") from None
