"""COPY ... TO (FORMAT delta). The table keeps its history, since other engines are meant to read it."""

import os
from collections.abc import Collection, Sequence
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold, identifier, literal
from cutline_common.storage import files
from cutline_scheduler.commit.target import Target
from cutline_scheduler.sources.delta import delta_table
from cutline_scheduler.sources.lake.binding import pinned
from cutline_scheduler.sources.lake.definition import Definition, TableColumn, TransformedColumn
from cutline_scheduler.sources.lake.table import Version, WrittenFile
from cutline_scheduler.sources.provider import Mode
from cutline_scheduler.statements import dml, queries
from cutline_scheduler.statements.clauses import distinct_titles
from cutline_scheduler.statements.copy_options import Options
from cutline_scheduler.statements.dml.staging import StagedRows
from cutline_scheduler.statements.lake.files import partition_of
from cutline_scheduler.statements.statement import Answer, Statement
from cutline_scheduler.statements.table_scopes import TableHandle
from cutline_scheduler.statements.table_write import TableWrite


def copy_to_delta(
    statement: Statement, rows: str, target: Target, mode: Mode, options: Options, result: pa.Schema
) -> Answer:
    storage = statement.session.catalog.storage
    handle = TableHandle(os.path.basename(target.path), delta_table(target.path, storage))
    before = handle.table.version()
    reads = mode is not Mode.APPEND or not before or bool(before.definition.keys)
    with TableWrite(statement, handle, reads=reads) as write, StagedRows(statement) as staging:
        given = _described(statement, handle.name, rows, options)
        file_bytes = options.size("FILE_SIZE_BYTES")
        if others := options.rest(()):
            raise QueryError(f"COPY's option {next(iter(others))} is not supported with FORMAT delta.")
        version = write.version
        if not version:
            if files.listing(target.path, storage, f"write {target.path}") and target.names(storage):
                raise QueryError(f"{target.path} is not empty, and is not a Delta table. Write to another folder")
            return write.rows(rows, definition=given, result=result, file_bytes=file_bytes)
        if mode is Mode.CREATE:
            raise QueryError(
                f"{target.path} is not empty. Say OVERWRITE, OVERWRITE_PARTITIONS or APPEND to write there"
            )
        definition = _definition(version.definition, given, mode, target.path)
        rows = dml.checked(definition, _fitted(rows, given, definition))
        if definition.keys:
            rows = staging.store(rows, definition.columns)  # The rows that are checked must be those that are written.
            dml.check_keys(statement, definition, _afterwards(rows, version, mode))
        old = [file.path for file in version.files] if mode is Mode.OVERWRITE else []
        removed = partial(_in_partitions, version) if mode is Mode.OVERWRITE_PARTITIONS else old
        answer = write.rows(rows, definition=definition, removed=removed, result=result, file_bytes=file_bytes)
        return staging.hand_over(answer)


def _described(statement: Statement, name: str, rows: str, options: Options) -> Definition:
    query = queries.plan(statement.with_sql(rows))
    titles = distinct_titles(statement, query.schema.names)
    types = query.names.types(query.graph.result)
    return Definition(
        name,
        tuple(TableColumn(title, type_.sql) for title, type_ in zip(titles, types, strict=True)),
        partitioned_by=tuple(TransformedColumn(titles[at]) for at in options.columns("PARTITION_BY", titles)),
        keeps_history=True,
    )


def _definition(old: Definition, given: Definition, mode: Mode, path: str) -> Definition:
    """OVERWRITE may bring other columns or partitions. Without PARTITION_BY, the table's own apply."""
    theirs, ours = ([fold(level.column) for level in each.partitioned_by] for each in (old, given))
    old_types, types = ({fold(column.name): column.type for column in each.columns} for each in (old, given))
    constrained = old.keys or old.checks or any(column.not_null for column in old.columns)
    if mode is Mode.OVERWRITE:
        if old_types == types or (constrained and old_types.keys() == types.keys()):
            return replace(old, partitioned_by=given.partitioned_by) if ours and ours != theirs else old
        if not constrained:
            kept = old.partitioned_by if types.keys() >= set(theirs) else ()
            return replace(given, partitioned_by=given.partitioned_by or kept, keeps_history=old.keeps_history)
    if old_types.keys() != types.keys():
        names = (", ".join(column.name for column in each.columns) for each in (old, given))
        raise QueryError("{} has the columns ({}), and this write ({}).".format(path, *names))
    if ours and ours != theirs:
        raise QueryError(f"{path} is partitioned by ({', '.join(theirs)}), and this write by ({', '.join(ours)}).")
    return old


def _fitted(rows: str, given: Definition, definition: Definition) -> str:
    """Columns are matched by name. A value that the table's type would change is an error."""
    sources = {fold(column.name): (f"c{at}", column.type) for at, column in enumerate(given.columns)}
    items = []
    for column in definition.columns:
        value, type_ = sources[fold(column.name)]
        if type_ != column.type:
            cast = f"CAST({value} AS {column.type})"
            problem = literal(f"Column {column.name} is {column.type} in the table, which would change a {type_} value")
            same = f"TRY_CAST({cast} AS {type_}) IS NOT DISTINCT FROM {value}"
            value = f"CASE WHEN {same} THEN {cast} ELSE error({problem}) END"
        items.append(f"{value} AS {identifier(column.name)}")
    return f"SELECT {', '.join(items)} FROM ({rows}) AS given({', '.join(name for name, _ in sources.values())})"


def _afterwards(rows: str, version: Version, mode: Mode) -> str:
    """The table's rows as they will be."""
    if mode is Mode.OVERWRITE:
        return rows
    kept = f"SELECT kept.* FROM {pinned(version)} AS kept"
    if mode is Mode.OVERWRITE_PARTITIONS:
        keys = (identifier(level.column) for level in version.definition.partitioned_by)
        same = " AND ".join(f"kept.{key} IS NOT DISTINCT FROM given.{key}" for key in keys)
        kept += f" ANTI JOIN ({rows}) AS given ON {same}"
    return f"({rows}) UNION ALL {kept}"


def _in_partitions(version: Version, added: Sequence[WrittenFile]) -> Collection[str]:
    def comparable(values: Sequence[object]) -> tuple[object, ...]:
        return tuple(value if value == value else "nan" for value in values)

    written = {comparable(file.partition) for file in added}
    return [file.path for file in version.files if comparable(partition_of(file, version)) in written]
