"""Reads plain columns of local Parquet files with Arrow's reader, which spares DuckDB's copy of them into Arrow.

It takes a split only where both readers give the same columns, and the scan adds nothing to what the files hold.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.errors import QueryError
from cutline_common.keys.arrays import bytes_of
from cutline_common.plan.scans import DECODED_ROWS, FilePart, Format, ScanSpec, Split
from cutline_common.plan.stages import Files, Input
from cutline_common.storage.schemes import filesystem_of
from cutline_executor.context import TaskContext
from cutline_executor.operators.scan.scan import scan_query

_FIRST_ROWS, _MOST_ROWS = 2048, 32_768  # Of a batch.
_BATCH_BYTES = 16 * MIB
_LEAST_MEMORY = 256 * MIB
_MOST_FILES = 64  # All are open at once.
_HARMLESS_OPTIONS = ("hive_partitioning", "can_have_nan")
_UUID_BYTES = 16


def decode(input: Input, context: TaskContext, held: ExitStack) -> Iterator[pa.RecordBatch] | None:
    """The task's split in its exchange types, or None if DuckDB must read it."""
    split = context.task.spec.partitions.get(input.name)
    assert isinstance(input.source, Files)
    scan = input.source.scan
    if not isinstance(split, Split) or context.memory < _LEAST_MEMORY or not _is_plain(scan, split, context):
        return None
    import pyarrow.parquet as pq

    names = [scan.names[at] for _, at in scan.wanted if isinstance(at, int)]
    types = context.arrow_schema(input.columns).types
    wanted = [pa.uuid() if column.type == "UUID" else type_ for column, type_ in zip(input.columns, types, strict=True)]
    with ExitStack() as opened:
        try:
            paths = (context.storage.check(part.file.path) for part in split.parts)
            sources = (opened.enter_context(pa.OSFile(path)) for path in paths)
            files = [pq.ParquetFile(source, buffer_size=MIB, pre_buffer=False) for source in sources]
            schemas = [file.schema_arrow for file in files]
        except (OSError, pa.ArrowException, QueryError):  # DuckDB may know better, or else will say what is wrong.
            return None
        for schema in schemas:
            if tuple(schema.names) != scan.names or [schema.field(name).type for name in names] != wanted:
                return None
        held.enter_context(scan_query(scan, split, context, context.connection))  # It checks the files' versions.
        held.push(opened.pop_all())
    columns = [column.name for column in input.columns]
    parts = zip(split.parts, files, strict=True)
    return (batch.rename_columns(columns) for part, file in parts for batch in _batches(part, file, names, context))


def _is_plain(scan: ScanSpec, split: Split, context: TaskContext) -> bool:
    if scan.format is not Format.PARQUET or scan.stored_fields or scan.partition_columns or split.schema_files:
        return False
    if split.unopened or not 0 < len(split.parts) <= min(_MOST_FILES, split.rows / DECODED_ROWS):
        return False
    places = [at for _, at in scan.wanted]
    paths = [context.storage.absolute(part.file.path) for part in split.parts]
    return (
        len({at for at in places if isinstance(at, int)}) == len(places)
        and not any("." in name for name in scan.names)  # Arrow would take it for a path into a struct.
        and all(option.lstrip('"').startswith(_HARMLESS_OPTIONS) for option in scan.options)
        and not any(part.deleted_rows for part in split.parts)
        and not any(filesystem_of(path).remote or "=" in path for path in paths)  # A Hive key may hide a column.
    )


def _batches(part: FilePart, file: Any, names: list[str], context: TaskContext) -> Iterator[pa.RecordBatch]:
    start, stop = part.span or (0, None)
    sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
    firsts = enumerate(accumulate(sizes[:-1], initial=0))
    groups = [at for at, row in firsts if start <= row and (stop is None or row < stop)]
    batches = file.iter_batches(_FIRST_ROWS, groups, names, use_threads=False)
    while True:
        with context.phase("decode"):
            try:
                if (batch := next(batches, None)) is None:
                    return
                batch = pa.record_batch([_exchanged(batch[name]) for name in names], names)
            except (OSError, pa.ArrowException) as error:
                raise QueryError(f"Cannot read {part.file.path}: {error}") from None
        # A dictionary hides from the footer how long its strings are, so each batch sizes the next.
        file.reader.set_batch_size(max(1, min(_MOST_ROWS, len(batch) * _BATCH_BYTES // max(1, batch.nbytes))))
        context.rows_decoded += len(batch)
        yield batch


def _exchanged(column: pa.Array) -> pa.Array:
    if column.type == pa.uuid():
        valid, data = column.buffers()
        offsets = np.arange(column.offset + len(column) + 1, dtype=np.int32) * _UUID_BYTES
        buffers = [valid, pa.py_buffer(offsets), data]
        return pa.Array.from_buffers(pa.binary(), len(column), buffers, column.null_count, column.offset)
    if pa.types.is_string(column.type) and bytes_of(column)[1].max(initial=0) > 127:
        column.validate(full=True)  # DuckDB refuses text that is not UTF-8, and Arrow's reader does not look.
    return column
