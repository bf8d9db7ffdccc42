"""Notices for a file that can be read in two ways: how it was read, and how to say otherwise."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import duckdb

from cutline_common.errors import QueryError
from cutline_common.plan.scans import Format
from cutline_common.readers.text.calls import DATE_FORMATS, DELIMITER, SAMPLE_ROWS, TYPES, ReaderCall
from cutline_common.readers.text.exactness import sniffed
from cutline_common.readers.text.shape import Shape
from cutline_common.sql.quoting import identifier, literal
from cutline_common.sql.types import SqlType

_WORTH_A_LOOK = re.compile(rb"(?<![-/.\d])\d\d?[-/. ]\d\d?[-/. ]\d\d|\d\.\d{3}(?![\d.])|\d,\d+[\";\t|]|;\d+,\d")
_EITHER_WAY = r"(0?[1-9]|1[0-2])[-/. ](0?[1-9]|1[0-2])[-/. ]\d\d(\d\d)?([ T].*)?"
_GROUPED = r"-?(0|[1-9]\d{0,2}(\.\d{3})?)"
_KEY = re.compile(rb'"([^"\\]*)"\s*:')
_WITH_COMMAS = r"-?\d[\d.]*(,\d+)*(\.\d+)?"


def doubts(
    connection: duckdb.DuckDBPyConnection,
    call: ReaderCall,
    path: str,
    sampled: Sequence[str],
    shape: Shape,
    head: bytes,
) -> Iterator[str]:
    """`shape` and `head` are those of `path`, the first of the sampled files."""
    if shape.bare_row and not call.states("nullstr", "null"):
        yield (
            f"{path} has rows of bare delimiters, which were read as rows of NULLs. Leave them out with "
            "WHERE concat(*COLUMNS(*)) <> '', or state nullstr = '' to keep them."
        )
    if shape.total_row and not call.states("columns", *TYPES):
        yield (
            f"The last row of {path} looks like a total, and was read as data, so a sum counts it. Leave it out "
            "with WHERE, and state the first column in types to confirm that you know of it."
        )
    if shape.maybe_title and not call.states("header"):
        yield f"The first row of {path} was read as its header. State skip = 1 if it is a title, or header = true."
    if call.columns and call.format == Format.JSON:
        yield from _of_keys(call, path, head)
    elif call.columns and call.option("auto_detect", default=True):
        yield from _of_header(connection, call, path, sampled[0])
        if _WORTH_A_LOOK.search(head):
            types = {name: _family(SqlType.parse(type)) for name, type in call.columns.items()}
            yield from _of_values(connection, call, path, sampled, types)
    if not (shape.ragged or _WORTH_A_LOOK.search(head)) or call.states("columns"):
        return
    types = {name: type for name, type, *_ in connection.execute(f"DESCRIBE FROM {call.sql(sampled)}").fetchall()}
    if shape.ragged and not call.ignores_errors:
        yield from _of_rows(connection, call, path, sampled[0], shape, head, len(types))
    if not call.option("all_varchar"):
        yield from _of_values(connection, call, path, sampled, types)


def _family(type: SqlType) -> str:
    return "INTEGER" if type.is_integer else "DOUBLE" if type.is_float or type.kind == "DECIMAL" else type.sql


def _of_keys(call: ReaderCall, path: str, head: bytes) -> Iterator[str]:
    """A stated column is NULL where no key has exactly its name."""
    keys = {key.decode(errors="replace") for key in _KEY.findall(head)}
    unmatched = [name for name in call.columns if name not in keys]
    folded = {key.lower() for key in keys}
    doubtful = unmatched if keys.isdisjoint(call.columns) else [name for name in unmatched if name.lower() in folded]
    if keys and doubtful and call.option("records") in (True, "true"):
        yield f"No key in the first rows of {path} is spelled {identifier(doubtful[0])}, so that column is NULL there."


def _of_header(connection: duckdb.DuckDBPyConnection, call: ReaderCall, path: str, name: str) -> Iterator[str]:
    """Stated columns are filled by position, and DuckDB takes any first row that might be a header for one."""

    def first_row(**changes: Any) -> tuple[str | None, ...]:
        rows = call.sql([name], hive_partitioning=False, filename=False, **changes)
        return connection.execute(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {rows} LIMIT 1").fetchone() or ()

    texts = first_row(columns=dict.fromkeys(call.columns, "VARCHAR"), header=False)
    found, wanted = [(text or "").strip().lower() for text in texts], [each.lower() for each in call.columns]
    if found == wanted:
        return
    with suppress(duckdb.ConversionException):
        if first_row(header=False) == first_row():  # It was read as data.
            return
    if any(field in wanted and field != own for field, own in zip(found, wanted, strict=False)):
        yield (
            f"The header of {path} has ({', '.join(found)}), but its columns were read by position, as "
            f"({', '.join(wanted)}). List them in the file's order."
        )
    elif not (call.states("header") or set(found) & set(wanted)):
        yield f"The first row of {path} was read as its header. State header = false if it is data, or header = true."


def _of_rows(
    connection: duckdb.DuckDBPyConnection, call: ReaderCall, path: str, name: str, shape: Shape, head: bytes, width: int
) -> Iterator[str]:
    delimiter = literal(shape.delimiter.replace("\t", "\\t"))
    mend = f"state delim = {delimiter} with null_padding = true, or with ignore_errors = true to drop odd rows"
    if width == 1 and not call.states(*DELIMITER):
        yield f"{path} was read as one column, since its rows differ in their number of fields. To split them, {mend}."
    elif not call.states("skip", "comment") and (skipped := sniffed(connection, call, name)[2]):
        lines = head.splitlines()[:skipped]
        if any(line.count(shape.delimiter.encode()) >= min(shape.width, width - 1) - 1 > 0 for line in lines):
            raise QueryError(
                f"The first {skipped} line(s) of {path} would be skipped, since later rows have more fields. State "
                f"skip = {skipped} to confirm that, or else skip = 0, columns and null_padding = true."
            )


def _of_values(
    connection: duckdb.DuckDBPyConnection, call: ReaderCall, path: str, sampled: Sequence[str], types: dict[str, str]
) -> Iterator[str]:
    stated = call.option(*TYPES, default=())
    types = {
        name: type
        for at, (name, type) in enumerate(types.items())
        if name not in stated and (isinstance(stated, dict) or at >= len(stated))
    }
    if call.format == Format.CSV and not call.columns:
        sources = [call.sql([each], TYPES, all_varchar=True) for each in sampled]
    else:
        sources = [call.sql([each], columns=dict.fromkeys(types, "VARCHAR")) for each in sampled]
    rows = " UNION ALL BY NAME ".join(f"(FROM {source} LIMIT {SAMPLE_ROWS})" for source in sources[:10])
    tests: dict[str, tuple[str, str]] = {}
    if not call.states(*DATE_FORMATS):
        tests |= dict.fromkeys(["DATE", "TIMESTAMP"], (_EITHER_WAY, r"\d"))
    if call.format == Format.CSV and not call.states("decimal_separator", "thousands"):
        tests |= dict.fromkeys(["DOUBLE", "INTEGER"], (_GROUPED, r"\."))
        tests |= {} if call.columns else {"VARCHAR": (_WITH_COMMAS, ",")}
    tested = {name: tests[type] for name, type in types.items() if type in tests}
    if not tested:
        return
    examples = ", ".join(
        f"CASE WHEN bool_and(regexp_full_match(trim({column}), {literal(every)})) "
        f"THEN max({column}) FILTER (regexp_matches({column}, {literal(some)})) END"
        for name, (every, some) in tested.items()
        for column in [identifier(name)]
    )
    found = dict(zip(tested, connection.execute(f"SELECT {examples} FROM ({rows})").fetchall()[0], strict=True))
    settled = {types[name] for name, example in found.items() if not example}  # By a column that leaves no doubt.
    for name, example in found.items():
        type, start = types[name], f"In column {identifier(name)} of {path}, {example} was read"
        if not example or (type in settled and type not in ("VARCHAR", "INTEGER")):
            continue
        if type == "VARCHAR":
            yield f"{start} as text. For numbers, state decimal_separator = ',' or thousands = ','."
        elif type in ("DOUBLE", "INTEGER"):
            yield (
                f"{start} as a fraction. If the point separates thousands, state thousands = '.' and "
                "decimal_separator = ',', or else decimal_separator = '.'."
            )
        elif call.format == Format.JSON:
            yield f"{start} by a guess at the order of day and month. State {type.lower()}format, such as '%m-%d-%Y'."
        elif format := sniffed(connection, call, sampled[0])[type != "DATE"]:
            yield f"{start} {_either_format(str(format), f'{type.lower()}format')}."


def _either_format(format: str, option: str) -> str:
    first = {"%d": "day", "%m": "month"}.get(format[:2], "year")
    swapped = "%y" if first == "year" else "%m"
    other = re.sub(f"%d|{swapped}", lambda part: swapped if part[0] == "%d" else "%d", format)
    return f"{first} first. State {option} = {literal(other)} to change that, or {literal(format)} to confirm it"
