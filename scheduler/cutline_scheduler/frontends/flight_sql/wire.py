"""Flight's framing: commands inside an Any, and Arrow IPC messages as FlightData."""

import struct
from collections.abc import Iterable, Iterator

import pyarrow as pa
from google.protobuf.any_pb2 import Any as Packed
from google.protobuf.message import Message

from cutline_common import ipc
from cutline_common.config.settings import MIB
from cutline_common.errors import QueryError
from cutline_common.proto import flight_sql_pb2 as pb

COMMAND = 2
BATCH_BYTES = 2 * MIB  # A gRPC client accepts messages of 4 MiB unless it is told otherwise.
_BODY_TAG = pb.FlightData(data_body=b"x").SerializeToString()[:-2]


class Unimplemented(QueryError):
    """Drivers probe for features, and go on without one only if the status is UNIMPLEMENTED."""


def pack(name: str, message: Message) -> bytes:
    url = f"type.googleapis.com/arrow.flight.protocol.sql.{name}"
    return Packed(type_url=url, value=message.SerializeToString()).SerializeToString()


def unpack(data: bytes) -> tuple[str, bytes]:
    packed = Packed.FromString(data)
    return packed.type_url.rpartition(".")[2], packed.value


def command_of(descriptor: pb.FlightDescriptor) -> tuple[str, bytes]:
    if descriptor.type != COMMAND:
        raise QueryError("This is a Flight SQL server: a descriptor must be a command, not a path.")
    return unpack(descriptor.cmd)


def schema_bytes(schema: pa.Schema | None) -> bytes:
    return b"" if schema is None else bytes(schema.serialize())


def schema_data(schema: pa.Schema) -> pb.FlightData:
    return pb.FlightData(data_header=bytes(pa.ipc.read_message(schema.serialize()).metadata))


def batch_data(batch: pa.RecordBatch) -> Iterator[bytes]:
    """Encoded FlightData: the batch in slices that every client accepts, each after the dictionaries that it uses."""
    for piece in ipc.halved(batch, BATCH_BYTES):
        for message in pa.ipc.MessageReader.open_stream(ipc.to_buffer(piece)):
            if message.type != "schema":
                # Protobuf would copy the body three times.
                header, body = pb.FlightData(data_header=bytes(message.metadata)), message.body or b""
                yield b"".join([header.SerializeToString(), _BODY_TAG, _varint(len(body)), body])


def to_table(messages: Iterable[pb.FlightData]) -> pa.Table | None:
    """None if the messages hold no Arrow data, not even a schema."""
    pieces = [piece for message in messages for piece in stream_pieces(message)]
    return ipc.to_checked_table(b"".join(pieces)) if pieces else None


def stream_pieces(message: pb.FlightData) -> list[bytes]:
    """Its part of an IPC stream."""
    if not (header := message.data_header):
        return []
    header += bytes(-len(header) % 8)
    return [struct.pack("<ii", -1, len(header)) + header, message.data_body]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
