"""Arrow tables as bytes, in the IPC stream format."""

from collections.abc import Iterator
from types import SimpleNamespace

import pyarrow as pa

from cutline_common.errors import QueryError

ENUM_LABELS = b"cutline_enum"  # In a sent field's metadata: as a JSON array, the labels of the ENUM that it becomes.


def to_bytes(rows: pa.Table | pa.RecordBatch) -> bytes:
    return bytes(to_buffer(rows))


def to_buffer(rows: pa.Table | pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue()


def to_pieces(rows: pa.Table | pa.RecordBatch) -> list[bytes | pa.Buffer]:
    """The stream without a copy: most of the pieces are the rows' own buffers."""
    pieces: list[bytes | pa.Buffer] = []
    with pa.ipc.new_stream(SimpleNamespace(write=pieces.append, closed=False), rows.schema) as writer:
        writer.write(rows)
    return pieces


def halved(batch: pa.RecordBatch, most_bytes: int) -> Iterator[pa.RecordBatch]:
    """Slices of at most this size, or of one row. Halves, since the bytes may all be in a few rows."""
    if len(batch) <= 1 or pa.ipc.get_record_batch_size(batch) <= most_bytes:
        yield batch
    else:
        yield from halved(batch.slice(0, len(batch) // 2), most_bytes)
        yield from halved(batch.slice(len(batch) // 2), most_bytes)


def to_table(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def to_checked_table(data: bytes) -> pa.Table:
    """For what a client sends: DuckDB would follow a bad offset out of its buffer."""
    try:
        table = to_table(data)
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise QueryError(f"The data is not valid Arrow: {error}") from None
    return table
