"""COPY (query) TO and COPY table TO."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.plan.scans import Format
from cutline_common.sql.quoting import identifier, literal
from cutline_common.storage.paths import format_of
from cutline_scheduler.commit.layout import WriteLayout
from cutline_scheduler.commit.target import Target, is_within
from cutline_scheduler.sources.provider import Destination, Mode
from cutline_scheduler.sources.registry import writer_of
from cutline_scheduler.statements import dml, queries
from cutline_scheduler.statements.clauses import Clauses, distinct_titles, numbered
from cutline_scheduler.statements.copy_delta import copy_to_delta
from cutline_scheduler.statements.copy_options import Options, read_path
from cutline_scheduler.statements.statement import Answer, Rows, Statement, Work
from cutline_scheduler.statements.write_job import COUNT, COUNT_AND_FILES, WriteJob

_FILE_NAME = re.compile(r"[^/]\.[A-Za-z]\w*$")
_MODES = {mode.name: mode for mode in Mode if mode is not Mode.CREATE}


def copy(statement: Statement) -> Answer:
    reader = Clauses(numbered(statement.sql))
    reader.expect("COPY")
    source = _read_source(reader)
    if reader.expect("TO", "FROM") == "FROM":
        return dml.copy_from(statement)
    statement.session.refuse_if_read_only("write files")
    query_sql = queries.resolve_pivots(statement.with_sql(source)).sql
    tail = reader.rest()
    if reader.sees("STDOUT"):
        raise QueryError("COPY ... TO STDOUT is not supported. Use `cutline sql --format csv`.")
    path = read_path(reader, statement)
    options = Options(reader, statement)
    format = str(options.value("FORMAT") or "").lower()
    target = _target(statement, path, options, format)
    mode, catalog = _mode(target, options), statement.session.catalog
    order = ", ".join(options.items("ORDER_BY"))
    rows = f"FROM ({query_sql}) ORDER BY {order}" if order else query_sql
    result = COUNT_AND_FILES if options.flag("RETURN_FILES") else COUNT
    sql = f"COPY ({query_sql}) TO {tail}"
    if format == "delta":
        return copy_to_delta(statement.with_sql(sql), rows, target, mode, options, result)
    if statement.session.transaction:
        raise QueryError("COPY to plain files cannot be part of a transaction, since it could not be rolled back.")

    usual = format_of(target.path) or (Format.CSV if target.is_file else Format.PARQUET)
    provider = writer_of(format or usual.value.lower())
    destination = provider.destination(target, mode, catalog.journal, catalog.storage)
    query = queries.plan(statement.with_sql(rows))
    layout = _layout(destination, options, distinct_titles(statement, query.schema.names))
    types = [type_.sql for type_ in query.names.types(query.graph.result)]
    _check_options(statement, layout.stored_types(types), layout, target)
    statement.notices.extend(destination.prepare(layout, types, statement.session.cursor))
    job = WriteJob(query, destination.begin(layout), result)
    return Work(sql, job, result, job)


def explain(statement: Statement) -> Rows:
    reader = Clauses(statement.sql)
    reader.expect("EXPLAIN")
    inner = Clauses(sql := reader.rest())
    inner.expect("COPY")
    _read_source(inner)
    if inner.take("FROM") or statement.session.transaction:
        raise QueryError("EXPLAIN COPY is supported only for COPY ... TO, outside a transaction.")
    work = copy(statement.with_sql(sql))
    assert isinstance(work, Work) and isinstance(work.plan, WriteJob)
    work.plan.abort()
    text = work.plan.query.explain(statement.cluster.capacity())
    return Rows(pa.table([["distributed_plan"], [text]], schema=queries.EXPLANATION))


def _read_source(reader: Clauses) -> str:
    if reader.take("FROM DATABASE"):
        raise QueryError("COPY FROM DATABASE is not supported. Use COPY for each table.")
    if reader.take("("):
        sql = reader.until()
        reader.expect(")")
    else:
        table = ".".join(map(identifier, reader.names(".")))
        columns = "*"
        if reader.take("("):
            columns = ", ".join(map(identifier, reader.names(",")))
            reader.expect(")")
        sql = f"SELECT {columns} FROM {table}"
    return sql


def _target(statement: Statement, path: str, options: Options, format: str) -> Target:
    catalog = statement.session.catalog
    many = options.flag("PER_THREAD_OUTPUT") or "PARTITION_BY" in options or "FILE_SIZE_BYTES" in options
    is_file = (
        not many
        and format != "delta"
        and bool(_FILE_NAME.search(path))
        and not os.path.isdir(catalog.storage.check(path))
    )
    target = Target.at(path, catalog.storage, is_file=is_file)
    tables = catalog.table_folder and catalog.table_folder.path
    if tables and is_within(target.path, tables):
        raise QueryError(f"Cannot COPY to {path}: {tables} holds the tables. Use INSERT or CREATE TABLE.")
    if tables and is_within(tables, target.path) and catalog.tables:
        raise QueryError(f"Cannot COPY to {path}: the tables are inside it, in {tables}.")
    return target


def _mode(target: Target, options: Options) -> Mode:
    asked = [mode for name, mode in _MODES.items() if options.flag(name)]
    if options.flag("OVERWRITE_OR_IGNORE"):
        if not target.is_file:
            raise QueryError(
                "OVERWRITE_OR_IGNORE would mix old files with new ones. Say OVERWRITE, OVERWRITE_PARTITIONS or APPEND."
            )
        asked.append(Mode.OVERWRITE)
    if len(set(asked)) > 1:
        raise QueryError("Say only one of OVERWRITE, OVERWRITE_PARTITIONS and APPEND.")
    if Mode.OVERWRITE_PARTITIONS in asked and "PARTITION_BY" not in options:
        raise QueryError("OVERWRITE_PARTITIONS needs PARTITION_BY. OVERWRITE replaces everything.")
    if Mode.APPEND in asked and target.is_file:
        raise QueryError(f"APPEND adds files to a folder, and {target.path} is named like one file.")
    return asked[0] if asked else Mode.CREATE


def _layout(destination: Destination, options: Options, titles: tuple[str, ...]) -> WriteLayout:
    """This takes the last of the options."""
    for name in "USE_TMP_FILE", "PRESERVE_ORDER":  # Files are always staged, and rows always keep their order.
        options.flag(name)
    own = destination.layout(titles, options.value)
    layout = replace(
        own,
        partition_by=options.columns("PARTITION_BY", titles),
        with_partition_columns=options.flag("WRITE_PARTITION_COLUMNS"),
        file_bytes=options.size("FILE_SIZE_BYTES"),
        keep_empty=options.flag("WRITE_EMPTY_FILE", True),
        options={**own.options, **options.rest(titles)},
    )
    if not layout.written:
        raise QueryError("PARTITION_BY leaves no column to write. Say WRITE_PARTITION_COLUMNS.")
    return layout


def _check_options(statement: Statement, types: Mapping[str, str], layout: WriteLayout, target: Target) -> None:
    """Have DuckDB bind the COPY that tasks will run, so that a mistake is reported before the query runs."""
    row = ", ".join(f"CAST(NULL AS {type_}) AS {identifier(name)}" for name, type_ in types.items())
    listed = "".join(f", {name} {value}" for name, value in layout.options.items())
    path = literal(f"{target.home}/unwritten")
    statement.session.cursor.execute(
        f"EXPLAIN COPY (SELECT {row}) TO {path} (FORMAT {layout.format}, USE_TMP_FILE false{listed})"
    )
