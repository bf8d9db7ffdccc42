"""Tasks and reports as the messages of proto/cluster.proto, which carry their records as MessagePack."""

from collections.abc import Iterator
from operator import methodcaller
from typing import Generic, TypeVar

import msgspec
import pyarrow as pa

from cutline_common.errors import ErrorKind, LostInput, QueryError
from cutline_common.plan.reports import TaskProgress, TaskReport
from cutline_common.plan.tasks import StageContext, TaskId, TaskSpec
from cutline_common.proto import cluster_pb2 as pb

SCHEDULER_STOPPING = "the scheduler is stopping"  # Why a stream ends, when nothing is wrong.
CHUNK_BYTES = 1 << 20
COMPRESS_BYTES = 1 << 14  # A wide stage's context is mostly the same addresses over and over.
# An error may quote a whole row or query, and has to fit in a gRPC status on its way to the client.
ERROR_CHARACTERS = 4000

Message = TypeVar("Message", pb.FromExecutor, pb.FromScheduler)

_context_decoder = msgspec.msgpack.Decoder(StageContext)
_spec_decoder = msgspec.msgpack.Decoder(TaskSpec)
_report_decoder = msgspec.msgpack.Decoder(TaskReport)


def chunked(message: Message) -> Iterator[Message]:
    if message.ByteSize() <= CHUNK_BYTES:
        yield message
        return
    data = message.SerializeToString()
    for start in range(0, len(data), CHUNK_BYTES):
        stop = start + CHUNK_BYTES
        yield type(message)(chunk=pb.Chunk(data=data[start:stop], last=stop >= len(data)))


class Assembler(Generic[Message]):
    """Undoes `chunked` for one stream."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def add(self, message: Message) -> Message | None:
        if not message.HasField("chunk"):
            return message
        self._chunks.append(message.chunk.data)
        if not message.chunk.last:
            return None
        data, self._chunks = b"".join(self._chunks), []
        return type(message).FromString(data)


def encode_id(id: TaskId) -> pb.TaskId:
    return pb.TaskId(job=id.job, stage=id.stage, task=id.task, attempt=id.attempt)


def decode_id(id: pb.TaskId) -> TaskId:
    return TaskId(id.job, id.stage, id.task, id.attempt)


def encode_context(context: StageContext) -> pb.StageContext:
    data = msgspec.msgpack.encode(context)
    if len(data) < COMPRESS_BYTES:
        return pb.StageContext(packed=data)
    return pb.StageContext(packed=pa.compress(data, "zstd", asbytes=True), unpacked_size=len(data))


def decode_context(context: pb.StageContext) -> StageContext:
    size = context.unpacked_size
    return _context_decoder.decode(pa.decompress(context.packed, size, "zstd") if size else context.packed)


def encode_part(part: TaskSpec) -> bytes:
    return msgspec.msgpack.encode(part)


def decode_part(data: bytes) -> TaskSpec:
    return _spec_decoder.decode(data)


def encode_report(id: TaskId, report: TaskReport) -> pb.TaskFinished:
    # A count may be one of NumPy's scalars.
    return pb.TaskFinished(id=encode_id(id), report=msgspec.msgpack.encode(report, enc_hook=methodcaller("item")))


def decode_report(finished: pb.TaskFinished) -> TaskReport:
    return _report_decoder.decode(finished.report)


def encode_progress(id: TaskId, progress: TaskProgress) -> pb.TaskProgress:
    return pb.TaskProgress(id=encode_id(id), **msgspec.structs.asdict(progress))


def decode_progress(progress: pb.TaskProgress) -> TaskProgress:
    return TaskProgress(progress.rows_in, progress.rows_out, progress.share if progress.HasField("share") else None)


def encode_failure(id: TaskId, error: QueryError) -> pb.TaskFailed:
    message = str(error)[:ERROR_CHARACTERS].encode(errors="replace").decode()
    failed = pb.TaskFailed(id=encode_id(id), kind=pb.ErrorKind.Value(error.kind.name), message=message)
    if isinstance(error, LostInput):
        failed.lost_stage = error.stage
        failed.lost.extend(pb.Attempt(task=task, attempt=attempt) for task, attempt in error.outputs)
    return failed


def decode_failure(failed: pb.TaskFailed) -> QueryError:
    if failed.kind == pb.LOST_INPUT:
        return LostInput(failed.message, failed.lost_stage, tuple((each.task, each.attempt) for each in failed.lost))
    return QueryError(failed.message, ErrorKind[pb.ErrorKind.Name(failed.kind)])
