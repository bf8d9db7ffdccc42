"""SET and RESET, of settings and of variables."""

import difflib
import math
from dataclasses import asdict, replace
from typing import Any

import duckdb

from cutline_common.config import limits
from cutline_common.config.settings import Settings
from cutline_common.config.sizes import parse_bytes
from cutline_common.errors import CutlineError, ErrorKind, QueryError
from cutline_common.sql.quoting import fold, identifier, literal
from cutline_common.sql.tokens import tokens
from cutline_common.sql.types import SqlType
from cutline_scheduler.catalog.names import MAIN
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.planner.bind.constants import constant
from cutline_scheduler.statements import queries
from cutline_scheduler.statements.ddl.schemas import use_schema
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.token_reader import TRUTH, TokenReader

_DEFAULTS = asdict(Settings())
_ORDERINGS = {"default_order": "ASC", "default_null_order": "NULLS_LAST"}
_ALIASES = {"null_order": "default_null_order", "search_path": "schema"}
_SIZES = {name for name in _DEFAULTS if name.endswith("_bytes")}
_STARTS_SUBQUERY = {"SELECT", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "SUMMARIZE", "DESCRIBE"}

# DuckDB settings that change how fast an answer comes, and never what it is.
TUNING = (
    "allocator_background_threads",
    "allocator_flush_threshold",
    "checkpoint_threshold",
    "disabled_optimizers",
    "enable_external_file_cache",
    "enable_http_metadata_cache",
    "enable_object_cache",
    "enable_progress_bar",
    "enable_progress_bar_print",
    "explain_output",
    "external_threads",
    "max_memory",
    "max_temp_directory_size",
    "memory_limit",
    "parquet_metadata_cache",
    "partitioned_write_flush_threshold",
    "partitioned_write_max_open_files",
    "perfect_ht_threshold",
    "prefer_range_joins",
    "preserve_insertion_order",
    "progress_bar_time",
    "streaming_buffer_size",
    "temp_directory",
    "threads",
    "wal_autocheckpoint",
    "worker_threads",
)


def read_assignment(sql: str) -> tuple[str, TokenReader | None]:
    """The setting, and a reader at its value unless it is reset."""
    reader = TokenReader(sql)
    resets = reader.expect("SET", "RESET") == "RESET"
    everywhere = reader.take("SESSION", "LOCAL", "GLOBAL") == "GLOBAL"
    zone = reader.take("TIME ZONE")
    name = "timezone" if zone else fold(reader.name())
    name = _ALIASES.get(name, name)
    if name in TUNING:
        return name, None
    if name not in (*_DEFAULTS, *_ORDERINGS, "schema"):
        raise _unknown(name)
    if everywhere:
        raise QueryError(f"GLOBAL is not supported: {name} belongs to a connection. Use SET {name}.")
    if not (resets or zone or (name == "schema" and (token := reader.peek()) and token.string)):
        reader.expect("=", "TO")
    if resets or reader.take("DEFAULT") or (zone and reader.take("LOCAL")):
        reader.end()
        return name, None
    return name, reader


def assign(statement: Statement) -> None:
    name, reader = read_assignment(statement.sql)
    if name in TUNING:
        statement.notices.append(f"{name} is ignored: executors tune DuckDB from their --slots and --memory.")
        return
    if not reader:
        _reset(statement.session, name)
        return
    text = reader.rest()
    if not text.isdecimal():
        cast = f"SELECT CAST({_evaluate(statement, reader)} AS VARCHAR)"
        [(text,)] = statement.session.cursor.execute(cast).fetchall()
    if text is None:
        raise QueryError(f"{name} cannot be NULL. RESET {name} restores its default.")
    _set(statement.session, name, text)


def assign_variable(statement: Statement) -> None:
    session, reader = statement.session, TokenReader(statement.sql)
    resets = reader.expect("SET VARIABLE", "RESET VARIABLE") == "RESET VARIABLE"
    name = reader.name()
    if resets:
        reader.end()
        session.cursor.execute(f"RESET VARIABLE {identifier(name)}")
        session.assignments.pop(f"VARIABLE {fold(name)}", None)
        return
    reader.expect("=", "TO")
    assignment = f"SET VARIABLE {identifier(name)} = {_evaluate(statement, reader)}"
    limits.check_size("The variable's value", len(assignment.encode()), limits.SQL_BYTES, "Use a view instead.")
    session.cursor.execute(assignment)
    session.assignments[f"VARIABLE {fold(name)}"] = assignment


def _evaluate(statement: Statement, reader: TokenReader) -> str:
    """The rest of the statement, as a constant in SQL. A subquery or a Python function in it runs on the cluster."""
    token = reader.peek()
    if token and token.name and not reader.peek(1) and _is_text(token.key):
        return literal(token.name)
    cursor, expression = statement.session.cursor, reader.rest()
    query = statement.with_sql(f"SELECT ({expression}\n) AS value")
    has_subquery = any(token.key in _STARTS_SUBQUERY for token in tokens(expression))
    if not has_subquery and not statement.session.functions_named(expression):
        return constant(cursor, *queries.admit(query))
    query = queries.resolve_pivots(query)
    sql, values = queries.admit(query)
    type_ = cursor.execute(f"DESCRIBE {sql}", values).fetchall()[0][1]
    carried = query.with_sql(f"SELECT CAST(value AS {SqlType.parse(type_).exchanged}) AS value FROM ({query.sql})")
    cursor.register("the row being set", statement.cluster.collect(queries.select(carried)))
    try:
        return constant(cursor, f'SELECT CAST(value AS {type_}) FROM "the row being set"')
    finally:
        cursor.unregister("the row being set")


def _is_text(word: str) -> bool:
    """A lone word stands for itself, as in SET default_order = desc."""
    return word not in ("NULL", "TRUE", "FALSE", "LOCALTIME", "LOCALTIMESTAMP") and not word.startswith("CURRENT_")


def _reset(session: SessionState, name: str) -> None:
    _set(session, name, MAIN if name == "schema" else _ORDERINGS.get(name) or str(_DEFAULTS[name]))


def _set(session: SessionState, name: str, text: str) -> None:
    if name == "schema":
        if any(token.text == "," for token in tokens(text)):
            raise QueryError("A search path of several schemas is not supported. After the first comes main.")
        use_schema(session, TokenReader(text or MAIN))
        return
    if name in _ORDERINGS or name == "timezone":
        assignment = f"SET SESSION {name} = {literal(text)}"
        session.cursor.execute(assignment)
        if name in _ORDERINGS:
            session.assignments[name] = assignment
            return
        [(text,)] = session.cursor.execute("SELECT system.main.current_setting('TimeZone')").fetchall()
    changes: dict[str, Any] = {name: _parse(name, text)}
    session.settings = replace(session.settings, **changes)


def _parse(name: str, text: str) -> object:
    kind = type(_DEFAULTS[name])
    if kind is str:
        return text
    if kind is bool:
        truth = TRUTH.get(text.lower())
        if truth is None:
            raise QueryError(f"{name} must be true or false, not {text!r}.")
        return truth
    wanted = "a number of bytes or a size such as '64MB'" if name in _SIZES else "a number"
    try:
        if name in _SIZES and text.upper().endswith("B"):
            number: float = parse_bytes(text)
        else:
            number = int(text) if text.isdecimal() else float(text)
    except (ValueError, CutlineError):
        raise QueryError(f"{name} must be {wanted}, not {text!r}.") from None
    if not 0 <= number < 2**63:
        raise QueryError(f"{name} must be at least 0 and less than 2^63, not {text}.")
    if kind is int and number != math.floor(number):
        raise QueryError(f"{name} must be a whole number, not {text}.")
    if name == "partitions" and number > limits.PARTITIONS:
        raise QueryError(f"partitions is limited to {limits.PARTITIONS}, and {text} is more.", ErrorKind.RESOURCE)
    return kind(number)


def _unknown(name: str) -> QueryError:
    with duckdb.connect(config={"threads": 1}) as engine:
        is_duckdbs = engine.execute("FROM duckdb_settings() WHERE lower(name) = $1", [name]).fetchall()
    if is_duckdbs:
        return QueryError(
            f"SET {name} is not supported: SQL cannot change the engine. SHOW SETTINGS lists what can be set."
        )
    close = difflib.get_close_matches(name, [*_DEFAULTS, *_ORDERINGS], n=1)
    advice = f"Did you mean {close[0]}?" if close else "SHOW SETTINGS lists them."
    return QueryError(f"There is no setting named {name}. {advice}")
