"""One scan, from the check of its files' versions to the count of its rows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import duckdb

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.records import empty_relation
from cutline_common.plan.scans import File, Format, KeyRange, ScanSpec, Split
from cutline_common.readers.advice import reworded
from cutline_common.readers.sandbox import recover_error
from cutline_common.readers.text.mending import with_real_names
from cutline_common.sql.quoting import literal
from cutline_common.storage import files
from cutline_common.storage.scope import Storage
from cutline_executor.context import TaskContext
from cutline_executor.failures import without_place
from cutline_executor.operators.scan.csv import CsvReader
from cutline_executor.operators.scan.json import JsonReader
from cutline_executor.operators.scan.parquet import ParquetReader
from cutline_executor.operators.scan.readers import SplitReader

_READERS: dict[Format, type[SplitReader]] = {
    Format.PARQUET: ParquetReader,
    Format.CSV: CsvReader,
    Format.JSON: JsonReader,
}


@contextmanager
def scan_query(
    scan: ScanSpec, split: Split, context: TaskContext, connection: duckdb.DuckDBPyConnection
) -> Iterator[str]:
    """A SELECT of the split's wanted columns. Run it on `connection`, to its end, inside the block."""
    if not split.parts:
        yield empty_relation(tuple(column for column, _ in scan.wanted)) if scan.wanted else "SELECT 1 WHERE false"
        return
    storage = context.storage
    listed = [*split.schema_files, *(part.file for part in split.parts)]
    storage.check_listed([file.path for file in listed], "the files of this task")
    versions = files.pin(listed, storage)
    with ExitStack() as stack:
        reader = _READERS[scan.format](scan, split, context)
        try:
            yield _within(reader.open(stack, versions, connection), split.keys)
        except Exception as error:
            if not context.cancelled.is_set():
                _explain(error, listed, reader, storage)
            raise
    files.verify(listed, storage)
    context.rows_in += split.rows


def _within(query: str, keys: KeyRange | None) -> str:
    if not keys:
        return query
    ends = ((test, end) for test, end in ((">=", keys.start), ("<", keys.stop)) if end is not None)
    tests = (f"{keys.column.name} {test} CAST({literal(end)} AS {keys.column.type})" for test, end in ends)
    return f"SELECT * FROM ({query}) WHERE {' AND '.join(tests)}"


def _explain(error: Exception, listed: Sequence[File], reader: SplitReader, storage: Storage) -> None:
    """Raise a better error, if there is one."""
    if isinstance(error, QueryError) and error.kind != ErrorKind.USER:
        return
    if recovered := recover_error(error):
        raise recovered from None
    message = without_place(error)
    files.verify(listed, storage)  # A file that is being rewritten looks corrupt.
    if (better := with_real_names(reader.explain(message))) != message:
        raise QueryError(reworded(better)) from None
