"""How a DuckDB value crosses an exchange as Arrow, and how it becomes a key that can be routed."""

import re

import duckdb
from duckdb.sqltypes import DuckDBPyType

from cutline_common.key_types import routable
from cutline_common.quoting import identifier
from cutline_scheduler.planner.names import Names

_SURVIVES = re.compile(
    r"(BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)|VARCHAR|BLOB|DATE|TIME|TIME_NS"
    r"|TIMESTAMP(_S|_MS|_NS| WITH TIME ZONE)?)(\[\d*\])*"
)
# Arrow drops a time's offset, wraps long intervals, and has no such types as the others.
_AS_TEXT = {"time with time zone", "interval", "bit", "uhugeint", "bignum", "enum", "uuid"}
_COLLATION_FUNCTIONS = {"nocase": "lower", "noaccent": "strip_accents", "nfc": "nfc_normalize"}


def survives(type_: str) -> bool:
    """Whether the type comes back from Arrow as itself, with no cast."""
    return _SURVIVES.fullmatch(type_) is not None


def carrier(type_: str, connection: duckdb.DuckDBPyConnection) -> str:
    """A type that Arrow holds whole, and that casts back to `type_` exactly."""
    return type_ if survives(type_) else _carrier(connection.dtype(type_))


def _carrier(type_: DuckDBPyType) -> str:
    if type_.id in _AS_TEXT:
        return "VARCHAR"
    if type_.id not in ("list", "array", "map", "struct", "tuple", "union"):
        return str(type_)
    members = [(name, _carrier(child)) for name, child in type_.children if isinstance(child, DuckDBPyType)]
    match type_.id:
        case "list":
            return f"{members[0][1]}[]"
        case "array":
            return f"{members[0][1]}[{type_.children[1][1]}]"
        case "map" | "tuple":
            return f"{type_.id.upper()}({', '.join(child for _, child in members)})"
        case _:
            fields = members[1:] if type_.id == "union" else members  # A union's first child is its tag.
            if not fields:
                return str(type_)
            return f"{type_.id.upper()}({', '.join(f'{identifier(name)} {child}' for name, child in fields)})"


def range_key(column: str, names: Names) -> str:
    """An expression that the key codec orders as DuckDB orders the column."""
    type_ = names.type(column)
    if routable(type_):
        return column
    if type_.startswith("ENUM(") and type_.endswith(")"):
        return f"enum_code({column})"
    return f"CASE WHEN {column} IS NOT NULL THEN create_sort_key({column}, 'ASC NULLS LAST') END"


def hash_key(column: str, names: Names) -> str:
    """An expression that is equal byte for byte wherever the column's values are equal in SQL."""
    collation = names.collation(column)
    if collation is None or names.type(column) != "VARCHAR":
        return range_key(column, names)
    sql = column
    for part in sorted(collation.replace('"', "").lower().split(".")):
        sql = f"{_COLLATION_FUNCTIONS.get(part, f'collate_{part}')}({sql})"
    return sql
