"""Leaves out the files and row groups that hold no row for a filter. Tasks apply it too, so in doubt one stays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import duckdb
import msgspec
import pyarrow as pa

from cutline_common.plan.records import Column
from cutline_common.readers.sandbox import side_cursor
from cutline_common.sql.expressions import (
    MIRRORED,
    ColumnRef,
    Expr,
    Infix,
    InList,
    InRange,
    all_of,
    compare,
    literal_of,
    ref,
)
from cutline_common.sql.quoting import literal
from cutline_common.sql.types import SqlType
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources.snapshot import Bounds, ColumnFilters, DataFile, TableSnapshot

TEXT_ROWS = "SELECT unnest(from_json(?, '[[\"VARCHAR\"]]')) AS cells"
_UNORDERED = ("UUID", "INTERVAL", "TIME WITH TIME ZONE")  # Parquet orders these otherwise than SQL does.

BoundsOf = Callable[[Column, Sequence[int]], Sequence[Bounds | None]]


def by_partition(
    files: Sequence[DataFile],
    columns: Mapping[Column, str | None],
    conditions: Sequence[Expr],
    zone: str,
    storage: Storage,
) -> Sequence[int]:
    """The files that may meet the conditions. Each column stands for a partition column, or with None the path."""
    known = {column.name for column in columns}
    conditions = [each for each in conditions if each.columns and each.columns <= known]
    if not conditions:
        return range(len(files))
    keys, doubtful = list(columns.values()), []
    alike: dict[tuple[str | None, ...], list[int]] = {}
    for index, each in enumerate(files):
        try:
            values = tuple([each.file.path if key is None else each.partition[key] for key in keys])
        except KeyError:
            doubtful.append(index)
        else:
            alike.setdefault(values, []).append(index)
    rows, groups = [[str(at), *values] for at, values in enumerate(alike)], list(alike.values())
    typed = ", ".join(f"CAST(cells[{at}] AS {column.type}) AS {column.name}" for at, column in enumerate(columns, 2))
    query = f"SELECT file FROM (SELECT cells[1]::BIGINT AS file, {typed} FROM ({TEXT_ROWS})) WHERE {all_of(conditions)}"
    kept = _select(query, rows, zone, storage)
    return range(len(files)) if kept is None else sorted([*(index for at in kept for index in groups[at]), *doubtful])


def distinct_partitions(
    files: Sequence[DataFile], columns: Mapping[Column, str], zone: str, storage: Storage
) -> pa.Table | None:
    """The values of the partition columns in files that have rows, as exchanged. None if that is not known."""
    if any(each.rows is None for each in files):
        return None
    filled = (each for each in files if (each.rows or 0) > len(each.deleted_rows))
    rows = list(dict.fromkeys(tuple(each.partition[key] for key in columns.values()) for each in filled))
    typed = ", ".join(
        f"CAST(CAST(cells[{at}] AS {column.type}) AS {SqlType.parse(column.type).exchanged}) AS {column.name}"
        for at, column in enumerate(columns, 1)
    )
    return over_texts(f"SELECT {typed} FROM ({TEXT_ROWS})", rows, zone, storage)


def by_statistics(
    bounds_of: BoundsOf, indexes: Sequence[int], filters: ColumnFilters, storage: Storage
) -> Sequence[int]:
    """Those of `indexes`, which are files or row groups, whose bounds allow the filters."""
    for column, conditions in filters:
        indexes = _allowed(bounds_of, indexes, column, conditions, storage)
    return indexes


def _allowed(
    bounds_of: BoundsOf, indexes: Sequence[int], column: Column, conditions: Sequence[Expr], storage: Storage
) -> Sequence[int]:
    type_ = SqlType.parse(column.type)
    tests = [test for condition in conditions if (test := _on_bounds(condition))] if _is_ordered(type_) else []
    if not tests or not indexes:
        return indexes
    unstated = [("nan", "nan")] if type_.is_float else []  # Writers leave it out of the statistics.
    rows, doubtful = [], []
    for index, bounds in zip(indexes, bounds_of(column, indexes), strict=True):
        if bounds is None or (
            type_.is_float and any("nan" in (least + greatest).lower() for least, greatest in bounds)
        ):
            doubtful.append(index)
        else:
            rows += [[str(index), *pair] for pair in (*bounds, *unstated)]
    if not rows:
        return doubtful
    typed = f"CAST(cells[2] AS {column.type}) AS low, CAST(cells[3] AS {column.type}) AS high"
    query = (
        f"SELECT DISTINCT file FROM (SELECT cells[1]::BIGINT AS file, {typed} FROM ({TEXT_ROWS})) WHERE {all_of(tests)}"
    )
    kept = _select(query, rows, "UTC", storage)
    return indexes if kept is None else sorted([*kept, *doubtful])


class FileRanges(NamedTuple):
    known: pa.Table  # A file's place, and its least and greatest value. Both are NULL if all its values are.
    unknown: Sequence[int]


def file_ranges(
    snapshot: TableSnapshot, column: Column, casts: Sequence[SqlType], zone: str, storage: Storage
) -> FileRanges | None:
    """None unless some two files lie apart."""
    indexes, types = range(len(snapshot.files)), [SqlType.parse(column.type), *casts]
    if len(indexes) < 2 or not _is_ordered(types[0]) or types[0].is_float:
        return None
    rows: list[tuple[str, str | None, str | None]]
    if column.name in snapshot.partition_columns:
        values = ((index, snapshot.files[index].partition) for index in indexes)
        rows = [(str(index), of[column.name], of[column.name]) for index, of in values if column.name in of]
    else:
        stated, zone = zip(indexes, snapshot.bounds(column, indexes), strict=True), "UTC"
        rows = [(str(index), *pair) for index, bounds in stated for pair in bounds or ()]
    cast = "TRY_CAST(" * len(types) + "cells[{}]" + "".join(f" AS {type_})" for type_ in types)
    query = f"""
        SELECT file, CAST(low AS {types[-1].exchanged}), CAST(high AS {types[-1].exchanged}) FROM (
            SELECT cells[1]::INTEGER AS file, {cast.format(2)} AS low, {cast.format(3)} AS high FROM ({TEXT_ROWS})
            WHERE cells[2] IS NULL OR (low IS NOT NULL AND high IS NOT NULL)
        ) QUALIFY max(low) OVER () > min(high) OVER ()
    """
    known = over_texts(query, rows, zone, storage)
    return FileRanges(known, sorted(set(indexes).difference(known.column(0).to_pylist()))) if known else None


def _is_ordered(type_: SqlType) -> bool:
    return type_.kind == "VARCHAR" or bool(type_.decoded_bytes and type_.kind not in _UNORDERED)


def _on_bounds(condition: Expr) -> Expr | None:
    """A test of `low` and `high` that holds if the condition does for a value between them. NULL never meets it."""
    match condition:
        case Infix(operator="AND"):
            known = [test for each in condition.operands if (test := _on_bounds(each))]
            return all_of(known) if known else None
        case Infix(operator="OR"):
            tests = tuple(filter(None, map(_on_bounds, condition.operands)))
            return Infix(tests, "OR") if len(tests) == len(condition.operands) else None
        case InRange(operands=(value, lower, upper)):
            return _on_bounds(all_of([compare(value, ">=", lower), compare(value, "<=", upper)]))
        case InList(operands=(value, *items)):
            return _on_bounds(Infix(tuple(compare(value, "=", item) for item in items), "OR"))
        case Infix(operator="=", operands=(ColumnRef() as value, constant)):
            return _on_bounds(InRange((value, constant, constant)))
        case Infix(operator="<" | "<=" | ">" | ">=", operands=(ColumnRef(), constant)) if literal_of(constant):
            return compare(ref("low" if "<" in condition.operator else "high"), condition.operator, constant)
        case Infix(operands=(constant, ColumnRef() as value)) if literal_of(constant):
            return _on_bounds(compare(value, MIRRORED[condition.operator], constant))
    return None


def _select(query: str, rows: Sequence[Sequence[str | None]], zone: str, storage: Storage) -> list[int] | None:
    with _cursor(zone, storage) as cursor:
        return [index for (index,) in cursor.execute(query, [msgspec.json.encode(rows).decode()]).fetchall()]
    return None


def over_texts(query: str, rows: Sequence[Sequence[str | None]], zone: str, storage: Storage) -> pa.Table | None:
    with _cursor(zone, storage) as cursor:
        return cursor.sql(query, params=[msgspec.json.encode(rows).decode()]).to_arrow_table()
    return None


@contextmanager
def _cursor(zone: str, storage: Storage) -> Iterator[duckdb.DuckDBPyConnection]:
    """A query that fails ends the block: whether that is an error is for the task to find, on real rows."""
    with side_cursor(storage) as cursor, suppress(duckdb.DataError, duckdb.InvalidInputException):
        cursor.execute(f"SET SESSION TimeZone = {literal(zone)}")
        yield cursor
