"""Refuses a value that its column's guessed type would change.

DuckDB guesses types from the first rows, and then casts: a later 0.4 becomes 0, 007 becomes 7, and a date loses its
time. So such a column is read as text, and looked at before it is cast.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import duckdb
from duckdb.sqltypes import DuckDBPyType

from cutline_common.errors import QueryError
from cutline_common.plan.records import Column
from cutline_common.plan.scans import Format
from cutline_common.readers.text.calls import DATE_FORMATS, TYPES, ReaderCall, as_literal
from cutline_common.sql.quoting import identifier, literal

# Each starts with a cheap test that nearly every good value fails.
_ZEROS = "({v} >= '00' AND {v} < '0:')"
_FRACTION = """CASE WHEN contains({v}, '.') OR contains({v}, '-') THEN CASE WHEN regexp_matches({v}, '[.eE]')
    THEN TRY_CAST({v} AS DOUBLE) % 1 <> 0 OR regexp_matches({v}, '\\.\\d*[1-9]\\d*$') END END"""
_HUGE = """CASE WHEN strlen({v}) > 15 THEN CASE WHEN NOT contains({v}, '.') AND regexp_full_match({v}, ' *-?\\d+ *')
    THEN TRY_CAST({v} AS HUGEINT) <> TRY_CAST(TRY_CAST({v} AS DOUBLE) AS HUGEINT) END END"""
_TIME = "CASE WHEN strlen({v}) > 10 THEN TRY_CAST({v} AS TIMESTAMP) <> TRY_CAST({v} AS DATE) END"
_OFFSET = """CASE WHEN {v} LIKE '%:%-%' OR contains({v}, '+')
    THEN strlen({v}) > 19 AND regexp_matches({v}, ':[\\d.]+ ?[-+][0:]*[1-9][\\d:]* *$') END"""
_CHANGES = {
    Format.CSV: {
        "BIGINT": f"{_ZEROS} OR {_FRACTION}",
        "HUGEINT": f"{_ZEROS} OR {_FRACTION}",
        "DOUBLE": f"{_ZEROS} OR {_HUGE}",
        "DATE": _TIME,
        "TIMESTAMP": _OFFSET,
        "TIME": "contains({v}, '-') OR contains({v}, '+')",
    },
    Format.JSON: {
        **dict.fromkeys(["BIGINT", "UBIGINT", "HUGEINT"], f"{_ZEROS} OR {_FRACTION} OR {{v}} IN ('true', 'false')"),
        "DOUBLE": f"{_ZEROS} OR {_HUGE}",
        "BOOLEAN": "TRY_CAST({v} AS DOUBLE) NOT IN (0, 1)",
    },
}
FILE_COLUMN = "cutline file"
_FILE = identifier(FILE_COLUMN)
MARK = "was guessed from the first rows"
_NOT_INLINE = (*TYPES, "union_by_name", "schema", "thousands", "decimal_separator", "names", "column_names")


def guessed(
    connection: duckdb.DuckDBPyConnection, columns: Sequence[Column], call: ReaderCall, first: str
) -> tuple[Column, ...]:
    """The columns whose types the user did not state, and might change a value. A date format lets nothing extra by."""
    if call.states("columns", "schema", "auto_type_candidates") or not call.option("auto_detect", default=True):
        return ()
    stated = call.option(*TYPES, default=())
    names = {name.lower() for name in stated} if isinstance(stated, dict) else set()
    found = [column for column in columns[0 if names else len(stated) :] if column.name.lower() not in names]
    found = [column for column in found if _changes("v", duckdb.sqltype(column.type), call)]
    dated = [column for column in found if column.type in ("DATE", "TIMESTAMP")]
    if dated and (call.states(*DATE_FORMATS) or not _has_iso_dates(connection, call, first)):
        return tuple(column for column in found if column not in dated)
    return tuple(found)


def _has_iso_dates(connection: duckdb.DuckDBPyConnection, call: ReaderCall, path: str) -> bool:
    return all(format is None or format.startswith("%Y-%m-%d") for format in sniffed(connection, call, path)[:2])


def sniffed(connection: duckdb.DuckDBPyConnection, call: ReaderCall, path: str) -> tuple[str | None, str | None, int]:
    """The formats of dates and of timestamps that DuckDB finds in a CSV file, and the rows that it skips."""
    of_table = ("union_by_name", "files_to_sniff", "filename", "hive_partitioning", "hive_types", "allow_empty")
    types = {"types": list(call.columns.values())} if call.columns else {}  # The sniffer refuses stated columns.
    whole = call.sql([path], without=(*of_table, "columns"), **types)
    arguments = whole.partition("(")[2].replace(f"[{literal(path)}]", literal(path), 1)
    with suppress(duckdb.InvalidInputException, duckdb.BinderException):
        return connection.execute(
            f"SELECT DateFormat, TimestampFormat, SkipRows FROM sniff_csv({arguments}"
        ).fetchall()[0]
    return "", "", 0


def can_cast_inline(call: ReaderCall, columns: Sequence[Column]) -> bool:
    """Whether a cast of the text gives just what the reader would. If not, `check` takes a pass of its own."""
    flat = all(column.type in _CHANGES[call.format] for column in columns)
    return flat and not call.ignores_errors and not call.states(*_NOT_INLINE)


def exact_cast(column: Column, call: ReaderCall) -> str:
    """A column that was read as text, as its type."""
    value = identifier(column.name)
    changes = _changes(value, duckdb.sqltype(column.type), call)
    return f"CAST(CASE WHEN {changes} THEN error({literal(MARK)}) ELSE {value} END AS {column.type})"


def check(
    connection: duckdb.DuckDBPyConnection,
    call: ReaderCall,
    paths: Sequence[str],
    columns: Sequence[Column],
    source: str = "",
) -> None:
    """Fail if these files hold a value that its column's type would change. `source` reads them as text."""
    if not (columns and paths):
        return
    source = source or _as_text(call, paths, columns)
    with suppress(duckdb.InvalidInputException, duckdb.ConversionException):  # The reader proper will say it better.
        present = {row[0].lower() for row in connection.execute(f"DESCRIBE FROM {source}").fetchall()}
        columns = [column for column in columns if column.name.lower() in present]
        cases = [
            f"WHEN {_changes(name, duckdb.sqltype(column.type), call)} THEN [{at}::VARCHAR, {name}::VARCHAR, {_FILE}]"
            for at, column in enumerate(columns)
            for name in [identifier(column.name)]
        ]
        query = f"SELECT CASE {' '.join(cases)} END AS found FROM {source}"
        for ((at, value, path),) in (
            connection.execute(f"FROM ({query}) WHERE found NOTNULL LIMIT 1").fetchall() if cases else ()
        ):
            raise _refusal(columns[int(at)], value, path, call)


def json_fields(columns: Sequence[Column], call: ReaderCall) -> tuple[Column, ...]:
    """The columns that were guessed from objects' keys. Where objects are not taken apart, json is the only one."""
    if call.format is not Format.JSON or call.states("columns", "schema"):
        return ()
    return () if [column.name for column in columns] == ["json"] else tuple(columns)


def check_keys(
    connection: duckdb.DuckDBPyConnection, call: ReaderCall, paths: Sequence[str], names: Sequence[str]
) -> None:
    """Fail if a JSON object has a key that is no column. DuckDB does so only for a lone file."""
    known = as_literal(["", *(name.lower() for name in names)])
    kept = {name: call.options[name] for name in ("format", "compression", "maximum_object_size") if call.states(name)}
    source = ReaderCall("read_json_objects").sql(paths, filename=FILE_COLUMN, hive_partitioning=False, **kept)
    unknown = f"list_filter(keys, lambda key: lower(key) NOT IN {known})[1]"
    exact = as_literal(list(names))
    new = f"CASE WHEN keys = {exact} THEN NULL WHEN NOT list_has_all({exact}, keys) THEN {unknown} END"  # Cheap first.
    with suppress(duckdb.InvalidInputException):
        objects = f"SELECT json_keys(json) AS keys, {_FILE} FROM {source}"
        query = f"SELECT {new} AS key, {_FILE} FROM ({objects}) WHERE key NOTNULL LIMIT 1"
        for key, path in connection.execute(query).fetchall():
            raise QueryError(
                f"An object in {path} has unknown key {identifier(key)}, which the sampled rows lack. Write "
                f"{call.function}(..., sample_size = -1, union_by_name = true), or name the columns that you want"
            )


def _refusal(column: Column, value: str, path: str, call: ReaderCall) -> QueryError:
    advice = "sample_size = -1"
    if call.format == Format.CSV:
        wider = (
            "DOUBLE" if "INT" in column.type and "." in value else "TIMESTAMP" if column.type == "DATE" else "VARCHAR"
        )
        advice = f"types = {{{literal(column.name)}: '{wider}'}}"
    elif column.type == "DOUBLE":
        advice = f"columns = {{{literal(column.name)}: 'VARCHAR', ...}}"
    return QueryError(
        f"Column {identifier(column.name)} of {path} holds {value[:80]}, which its type would change: {column.type} "
        f"{MARK}. Write {call.function}(..., {advice})"
    )


def _as_text(call: ReaderCall, paths: Iterable[str], columns: Sequence[Column]) -> str:
    without = (*TYPES, "hive_types", "hive_types_autocast", "union_by_name", "maximum_sample_files")
    common = {"filename": FILE_COLUMN, "hive_partitioning": False}
    if call.format == Format.CSV:
        return call.sql(paths, without, all_varchar=True, union_by_name=True, **common)
    types = {column.name: str(_text_type(duckdb.sqltype(column.type))) for column in columns}
    return call.sql(paths, (*without, "auto_detect"), columns=types, **common)


def _text_type(type: DuckDBPyType) -> DuckDBPyType:
    if type.id == "struct":
        return duckdb.struct_type({name: _text_type(child) for name, child in _children(type)})
    if type.id in ("list", "map"):
        inner = _text_type(_children(type)[-1][1])
        return duckdb.list_type(inner) if type.id == "list" else duckdb.map_type(duckdb.sqltypes.VARCHAR, inner)
    return duckdb.sqltypes.VARCHAR


def _children(type: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    return [(name, child) for name, child in type.children if isinstance(child, DuckDBPyType)]


def _changes(value: str, type: DuckDBPyType, call: ReaderCall) -> str | None:
    """A condition that is true if the type would change this text, or some text nested in it."""
    if type.id == "struct":
        fields = (_changes(f"({value}).{identifier(name)}", child, call) for name, child in _children(type))
        return " OR ".join(filter(None, fields)) or None
    if type.id in ("list", "map"):
        inner = _changes("item", _children(type)[-1][1], call)
        items = value if type.id == "list" else f"map_values({value})"
        return inner and f"list_bool_or(list_transform({items}, lambda item: {inner}))"
    if "INT" in str(type) or str(type) == "DOUBLE":
        for option, plain in (("thousands", ""), ("decimal_separator", ".")):
            if sign := call.option(option):
                value = f"replace({value}, {literal(sign)}, '{plain}')"
    condition = _CHANGES[call.format].get(str(type))
    return condition and f"({condition.format(v=value)})"
