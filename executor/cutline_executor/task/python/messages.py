"""What a slot and its worker say to each other: MessagePack records, some with Arrow rows. Never pickles."""

import socket
import struct

import msgspec
import pyarrow as pa

from cutline_common import ipc
from cutline_common.errors import ErrorKind
from cutline_common.plan.functions import PythonFunction
from cutline_common.plan.records import Record
from cutline_common.plan.reports import OperatorProfile
from cutline_common.plan.tasks import Task
from cutline_common.storage.scope import Storage

_SIZES = struct.Struct("<QQ")


class Start(Record, frozen=True):
    storage: Storage
    memory: int  # For DuckDB.
    config: dict[str, str]
    temp_dir: str
    python_path: tuple[str, ...]


class RunFragment(Record, frozen=True):
    """Answered by `Rows`, of which the first has only the schema, and then by `Finished` or `Failed`."""

    task: Task
    memory: int


class CallWindow(Record, frozen=True):
    """With the arguments, and a last column of NULLs that has the result's type. Answered by `Rows` or `Failed`."""

    function: PythonFunction
    offsets: bytes  # 64-bit integers.


class Need(Record, frozen=True):
    """The fragment wants the next batch of a shuffled input. Answered by `Rows`, with none at the end."""

    input: str


class Rows(Record, frozen=True):
    pass


class Finished(Record, frozen=True):
    rows_in: int
    bytes_in: int
    bytes_spilled: int
    rejects: bytes
    operators: tuple[OperatorProfile, ...]


class Failed(Record, frozen=True):
    message: str
    kind: ErrorKind


Message = Start | RunFragment | CallWindow | Need | Rows | Finished | Failed
_decode = msgspec.msgpack.Decoder(Message).decode


class Pipe:
    """Raises ConnectionError once the other end has gone."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    def send(self, message: Message, rows: pa.Table | pa.RecordBatch | None = None) -> None:
        head, body = msgspec.msgpack.encode(message), b"" if rows is None else ipc.to_buffer(rows)
        self._socket.sendall(_SIZES.pack(len(head), len(body)) + head)
        if rows is not None:
            self._socket.sendall(body)

    def receive(self) -> tuple[Message, pa.Table | None]:
        head, body = _SIZES.unpack(self._read(_SIZES.size))
        return _decode(self._read(head)), ipc.to_table(self._read(body)) if body else None

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> pa.Buffer:
        buffer = pa.allocate_buffer(size)
        left = memoryview(buffer)
        while left:
            if not (count := self._socket.recv_into(left, 0, socket.MSG_WAITALL)):
                raise ConnectionResetError("The other end has gone")
            left = left[count:]
        return buffer
