"""COPY table FROM: an INSERT from one of the readers, which is told the table's columns."""

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import literal
from cutline_common.storage.paths import format_of
from cutline_scheduler.sources.lake.definition import TableColumn
from cutline_scheduler.statements.clauses import Clauses, numbered, titles_of
from cutline_scheduler.statements.copy_options import Options, read_path
from cutline_scheduler.statements.dml import columns
from cutline_scheduler.statements.dml.insert import adding, append, whole_rows
from cutline_scheduler.statements.dml.rewrite import base_of
from cutline_scheduler.statements.statement import Answer, Statement
from cutline_scheduler.statements.table_scopes import find_table, read_table_name

_ARGUMENTS = {
    "DELIMITER": "delim",
    "SEPARATOR": "sep",
    "DATE_FORMAT": "dateformat",
    "TIMESTAMP_FORMAT": "timestampformat",
}


def copy_from(statement: Statement) -> Answer:
    reader = Clauses(numbered(statement.sql))
    reader.expect("COPY")
    handle = find_table(statement, read_table_name(reader))
    names = reader.bracketed_names() if reader.sees("(") else None
    reader.expect("FROM")
    if reader.sees("STDIN"):
        raise QueryError("COPY ... FROM STDIN is not supported. Name a file, or register a table from the client.")
    path = read_path(reader, statement)
    options = Options(reader, statement)
    with adding(statement, handle) as write:
        definition = base_of(write, handle).definition
        filled = columns.listed(definition, names)
        given = f"FROM {_reader(path, options, filled)}"
        if (count := len(titles_of(statement, given))) != len(filled):
            raise QueryError(f"Conversion Error: {path} has {count} columns, and COPY is to fill {len(filled)}.")
        return append(statement, write, handle, whole_rows(definition, filled, given))


def _reader(path: str, options: Options, filled: list[TableColumn]) -> str:
    format_ = str(options.value("FORMAT") or format_of(path) or "csv").lower()
    if format_ not in ("csv", "json", "ndjson", "jsonl", "parquet"):
        raise QueryError(f"COPY ... FROM reads CSV, JSON and Parquet, not {format_}.")
    arguments = {"hive_partitioning": "false"}  # As in DuckDB's COPY, a folder's name gives no column a value.
    if format_ != "parquet":
        types = ", ".join(f"{literal(column.name)}: {literal(column.type)}" for column in filled)
        arguments |= {"columns": f"{{{types}}}", "auto_detect": str(options.flag("AUTO_DETECT", format_ == "csv"))}
    if format_ == "csv":
        if nulls := options.items("NULL") or options.items("NULLSTR"):
            arguments["nullstr"] = nulls[0] if len(nulls) == 1 else f"[{', '.join(nulls)}]"
        if forced := options.columns("FORCE_NOT_NULL", [column.name for column in filled]):
            arguments["force_not_null"] = f"[{', '.join(literal(filled[at].name) for at in forced)}]"
    elif format_ != "parquet":
        arguments["format"] = "'auto'"
        if "ARRAY" in options:
            arguments["format"] = "'array'" if options.flag("ARRAY") else "'newline_delimited'"
        format_, arguments["records"] = "json", "true"
    arguments |= {_ARGUMENTS.get(name, name.lower()): value for name, value in options.rest(()).items()}
    return f"read_{format_}({', '.join([literal(path), *(f'{name} = {value}' for name, value in arguments.items())])})"
