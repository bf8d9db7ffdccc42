"""Rows that a client sends. A few stay in memory, and more become Parquet files in the temporary tables' folder."""

import secrets
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import duckdb
import msgspec
import pyarrow as pa

from cutline_common.config import limits
from cutline_common.config.settings import MIB
from cutline_common.errors import QueryError
from cutline_common.ipc import ENUM_LABELS
from cutline_common.readers.sandbox import open_sandboxed
from cutline_common.sql.quoting import identifier, literal
from cutline_common.sql.types import SqlType
from cutline_common.storage.schemes import filesystem_of
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.temporary import TemporaryFolders
from cutline_scheduler.sources.delta.types import declared_field, stored_type
from cutline_scheduler.sources.lake import readers
from cutline_scheduler.sources.lake.definition import Definition, TableColumn
from cutline_scheduler.sources.lake.table import FileLayout, LakeFile

ONE_USE_BYTES = 4 * MIB  # For a single statement, files are quicker than more rows than this in its plan.
_FILE_BYTES = 32 * MIB
_GROUP_ROWS = 122_880
_FILE_BATCHES = 4096
_WRITERS = 3  # While one waits for the disk or the store, the others encode.
# Dictionaries and compression would cost several times what the plain encoding does.
_OPTIONS = (
    "FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0, WRITE_BLOOM_FILTER false, "
    "GEOPARQUET_VERSION 'BOTH', USE_TMP_FILE false"
)
_TEXT = (pa.string(), pa.large_string())
_PLAIN = (*_TEXT, pa.binary(), pa.large_binary(), pa.bool_(), pa.float32(), pa.float64(), pa.date32())
# Parquet has these, though Delta does not.
_STORED_AS_THEY_ARE = {"TIMESTAMP_NS", "TIME", "UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT"}


@dataclass(eq=False)
class StoredUpload:
    """The one `Version` of a table that has no log."""

    location: str
    identity: str
    definition: Definition
    layout: FileLayout
    files: Sequence[LakeFile]
    remove: Callable[[], None]
    number: int = 0

    def bounds(self, column: str) -> Sequence[tuple[str, str] | None]:
        return [None] * len(self.files)

    def discard(self) -> None:
        """Its files go once no job reads them. It never waits."""

        once = threading.Lock()

        def released(location: str) -> None:
            if location == self.location and not readers.versions_in_use(location) and once.acquire(blocking=False):
                readers.ignore_releases(released)
                threading.Thread(target=self.remove, name="discarding", daemon=False).start()

        readers.on_release(released)
        released(self.location)


Received: TypeAlias = pa.Table | StoredUpload


def receive(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], room: int, folders: TemporaryFolders | None
) -> Received:
    """A table if it takes no more than `room` bytes. If `batches` raises, no file is left."""
    batches, first, size = iter(batches), deque[pa.RecordBatch](), 0
    for batch in batches:
        first.append(batch)
        if (size := size + batch.nbytes) > room:
            if folders:
                return _store(schema, chain((first.popleft() for _ in range(len(first))), batches), folders)
            limits.check_registered(size)
    return pa.Table.from_batches(first, schema)


def with_enums(cursor: duckdb.DuckDBPyConnection, view: str, schema: pa.Schema) -> str:
    """A query for the rows that were sent, and that the cursor knows by this name."""
    if not any(ENUM_LABELS in (field.metadata or {}) for field in schema):
        return f"FROM {identifier(view)}"
    casts = []
    for field, name in zip(schema, map(identifier, cursor.sql(f"FROM {identifier(view)}").columns), strict=True):
        if given := (field.metadata or {}).get(ENUM_LABELS):
            try:
                labels = msgspec.json.decode(given, type=list[str])
            except msgspec.DecodeError as error:
                raise QueryError(f"The labels of column {name} are not a JSON array of strings: {error}") from None
            casts.append(f"CAST({name} AS ENUM({', '.join(map(literal, labels))})) AS {name}")
    return f"SELECT * REPLACE ({', '.join(casts)}) FROM {identifier(view)}"


def _store(schema: pa.Schema, batches: Iterator[pa.RecordBatch], folders: TemporaryFolders) -> StoredUpload:
    id = f"upload-{secrets.token_hex(8)}"
    folder = folders.of(id).path
    folders.claim(id)
    try:
        with tempfile.TemporaryDirectory() as scratch, _Writer(schema, folder, scratch) as writer:
            files = writer.write(batches)
    except BaseException:
        folders.remove(id)
        raise
    return StoredUpload(folder, folder, writer.definition, writer.layout, files, lambda: folders.remove(id))


class _Writer:
    """DuckDB gives the columns their types, as it does those of a table in memory."""

    def __init__(self, schema: pa.Schema, folder: str, scratch: str) -> None:
        self._folder, self._scratch = folder, Path(scratch)
        self._filesystem = filesystem_of(folder)
        reached = Storage((scratch if self._filesystem.remote else folder,))
        self._duckdb = open_sandboxed(reached, {"threads": 1, "temp_directory": "", "async_threads": 0})
        self._duckdb.register("given", pa.RecordBatchReader.from_batches(schema, []))
        rows = with_enums(self._duckdb, "given", schema)
        described = self._duckdb.execute(f"CREATE TEMP TABLE typed AS {rows}; DESCRIBE typed").fetchall()
        self.definition = Definition("", tuple(TableColumn(name, type_) for name, type_, *_ in described))
        self.layout = FileLayout(tuple(declared_field(name, _stored(type_)) for name, type_, *_ in described))
        self._threads = ThreadPoolExecutor(_WRITERS, "uploading")

    def __enter__(self) -> "_Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown()
        self._duckdb.close()

    def write(self, batches: Iterator[pa.RecordBatch]) -> list[LakeFile]:
        with self._filesystem.explained(self._folder):
            self._filesystem.open_folder(self._folder)
        files = list[Future[LakeFile]]()
        for number, group in enumerate(_grouped(batches)):
            if number >= _WRITERS:
                files[number - _WRITERS].result()
            files.append(self._threads.submit(self._file, f"{number:08}.parquet", group))
        return [file.result() for file in files]

    def _file(self, name: str, batches: list[pa.RecordBatch]) -> LakeFile:
        filesystem, table = self._filesystem, pa.Table.from_batches(batches)
        place: AbstractContextManager[Path] = nullcontext(Path(self._folder, name))  # No restart needs it synced.
        if filesystem.remote:
            place = filesystem.staged(self._folder, name, self._scratch, lambda _: nullcontext())
        with filesystem.explained(self._folder), place as path:
            (self._as_it_is if all(map(_is_plain, table.schema)) else self._converted)(table, path)
            return LakeFile(f"{self._folder}/{name}", path.stat().st_size, len(table))

    def _as_it_is(self, table: pa.Table, path: Path) -> None:
        """In a third of DuckDB's time. The bounds of text would cost more than all the rest."""
        from pyarrow import parquet

        fields = self.layout.fields
        parquet.write_table(
            table.rename_columns([field.name for field in fields]),
            path,
            _GROUP_ROWS,
            compression="none",
            use_dictionary=False,
            write_statistics=[field.name for field in fields if SqlType.parse(field.type).decoded_bytes],
            store_schema=False,
        )

    def _converted(self, table: pa.Table, path: Path) -> None:
        fields = self.layout.fields
        items = ", ".join(f"CAST(#{at} AS {each.type}) AS {identifier(each.name)}" for at, each in enumerate(fields, 1))
        whole = ", ".join(f"{literal(each.name)}: 'NULL'" for each in fields if each.type == "VARIANT")
        options = f"{_OPTIONS}, SHREDDING {{{whole}}}" if whole else _OPTIONS
        with self._duckdb.cursor() as cursor:
            cursor.register("given", table.to_reader())
            cursor.execute(f"COPY (SELECT {items} FROM given) TO {literal(str(path))} ({options})")


def _is_plain(field: pa.Field) -> bool:
    """Whether DuckDB reads the same values from pyarrow's Parquet as from Arrow."""
    type_ = field.type
    if b"ARROW:extension:name" in (field.metadata or {}):
        return False
    if pa.types.is_dictionary(type_):
        return type_.value_type in _TEXT
    if pa.types.is_timestamp(type_):
        return type_.unit == "us" or type_ == pa.timestamp("ns")
    return pa.types.is_integer(type_) or pa.types.is_decimal128(type_) or type_ in _PLAIN


def _grouped(batches: Iterator[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += max(pa.ipc.get_record_batch_size(batch), _FILE_BYTES // _FILE_BATCHES)
        if size >= _FILE_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _stored(declared: str) -> SqlType:
    return SqlType.parse(declared) if declared in _STORED_AS_THEY_ARE else stored_type(declared)
