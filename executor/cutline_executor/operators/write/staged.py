"""Has DuckDB write each file, under a name that no other attempt uses and no reader looks for."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import column_of
from cutline_common.plan.scans import Format
from cutline_common.plan.writes import STAGED_FILES, Write
from cutline_common.readers.database import open_database
from cutline_common.sql.quoting import literal
from cutline_common.storage.schemes import filesystem_of
from cutline_common.storage.scope import Storage
from cutline_executor.context import TaskContext
from cutline_executor.failures import InputErrors
from cutline_executor.kernels.batches import conform
from cutline_executor.operators.streams import VECTOR_ROWS
from cutline_executor.operators.write.dividing import Divider
from cutline_executor.operators.write.sort_metadata import declare_sorted

GROUP_ROWS = 122_880  # DuckDB's own choice.
# A file's size is seen only as row groups reach the disk, so a file needs several to end near its target.
GROUPS_IN_A_FILE = 4
GROUPS_IN_MEMORY = 4  # One is held as rows, as a dictionary and as pages.


def write_files(
    write: Write, batches: Iterable[pa.RecordBatch], schema: pa.Schema, context: TaskContext
) -> pa.RecordBatch:
    """Returns a row about each file. The first task of an unpartitioned write always makes one, to hold the columns."""
    id = context.task.id
    assert context.temp_dir
    scratch = context.temp_dir / "writing"
    filesystem = filesystem_of(context.storage.check(write.staging))
    database = _writing_duckdb(context.storage, context.memory, scratch)
    with database.cursor() as connection, database.cursor() as naming:
        connection.execute(f"SET SESSION TimeZone = {literal(context.task.context.settings.timezone)}")
        naming.execute("SET SESSION TimeZone = 'UTC'")
        divider = Divider((conform(batch, schema) for batch in batches), write, naming)
        names, partitions, rows = list[str](), list[str](), list[int]()
        sizes, statistics = list[int](), list[str]()
        while divider.next or not (names or id.task or write.partition):
            names.append(f"{id.task}-{id.attempt}-{len(names)}.staged")
            partitions.append(divider.next[0] if divider.next else "")
            with context.phase("encode"), filesystem.staged(write.staging, names[-1], scratch, context.phase) as path:
                count, columns = _copy(divider, schema, path, write, connection, context)
                if write.format is Format.PARQUET and write.sorted_by:
                    declare_sorted(path, write.sorted_by)
                rows.append(count)
                sizes.append(path.stat().st_size)
                statistics.append(json.dumps(columns))
    numbers = (column_of(np.array(each, np.int64), pa.int64()) for each in (rows, sizes))
    return pa.record_batch([_strings(names), _strings(partitions), *numbers, _strings(statistics)], STAGED_FILES)


@cache
def _writing_duckdb(storage: Storage, memory: int, scratch: Path) -> duckdb.DuckDBPyConnection:
    """One for each slot. It has no background threads, so a file's size on disk keeps up with its rows."""
    scratch.parent.mkdir(exist_ok=True)  # DuckDB makes only the last folder of the path that it spills to.
    # DuckDB limits a row group's bytes only if it need not keep the order, which one thread keeps anyway.
    config = {"async_threads": 0, "preserve_insertion_order": False}
    return open_database(storage, threads=1, memory=memory, temp_dir=scratch, config=config)


def _copy(
    divider: Divider,
    schema: pa.Schema,
    path: Path,
    write: Write,
    connection: duckdb.DuckDBPyConnection,
    context: TaskContext,
) -> tuple[int, object]:
    """Returns the number of rows, and the statistics of the columns if they are wanted."""
    step = _group_rows(divider.next[1], write, context) if divider.next else GROUP_ROWS
    errors = InputErrors()

    def is_full() -> bool:
        return write.file_bytes is not None and path.exists() and path.stat().st_size >= write.file_bytes

    def rows() -> Iterator[pa.RecordBatch]:
        for batch in divider.file_rows(step, is_full):
            context.check_cancelled()
            yield batch

    options = {"FORMAT": write.format.value, "USE_TMP_FILE": "false", **write.options}
    if write.format is Format.PARQUET:
        if "ROW_GROUP_SIZE" not in options:  # The first rows may be narrower than the rest.
            options = {
                "ROW_GROUP_SIZE": str(step),
                "ROW_GROUP_SIZE_BYTES": str(context.memory // GROUPS_IN_MEMORY),
                **options,
            }
        # By default a GEOMETRY is marked only in a file that has one, and reads as a BLOB after a file of NULLs.
        options.setdefault("GEOPARQUET_VERSION", "'BOTH'")
    if write.statistics:
        options["RETURN_STATS"] = "true"
    listed = ", ".join(f"{name} {value}" for name, value in options.items())
    connection.register("rows", pa.RecordBatchReader.from_batches(schema, errors.watch(rows())))
    copy = f"COPY (SELECT {write.select} FROM rows) TO {literal(str(path))} ({listed})"
    with errors.restored():
        try:
            [row] = connection.execute(copy).fetchall()
            return (row[1], row[4]) if write.statistics else (row[0], {})
        except (duckdb.FatalException, duckdb.InternalException):
            _writing_duckdb.cache_clear()  # DuckDB refuses to go on with that instance.
            raise


def _group_rows(sample: pa.RecordBatch, write: Write, context: TaskContext) -> int:
    group_bytes = min(write.file_bytes or context.memory, context.memory) // GROUPS_IN_A_FILE
    rows = group_bytes * len(sample) // max(1, sample.nbytes)
    return max(VECTOR_ROWS, min(GROUP_ROWS, rows - rows % VECTOR_ROWS))


def _strings(texts: list[str]) -> pa.Array:
    """Of ASCII texts. `pa.array` would import pandas."""
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer("".join(texts).encode()))
