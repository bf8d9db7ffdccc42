"""`SqlType`: one of DuckDB's types, taken apart once so that nobody has to read its name."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any

from cutline_common.sql.quoting import identifier

_INTEGER_BYTES = {"TINYINT": 1, "SMALLINT": 2, "INTEGER": 4, "BIGINT": 8, "HUGEINT": 16}
_INTEGER_BYTES |= {f"U{kind}": size for kind, size in _INTEGER_BYTES.items()}
_TIMESTAMPS = {"TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "TIMESTAMP WITH TIME ZONE"}
_DECODED_BYTES = {
    **_INTEGER_BYTES,
    **dict.fromkeys([*_TIMESTAMPS, "TIME", "TIME_NS", "TIME WITH TIME ZONE", "DOUBLE"], 8),
    **{"BOOLEAN": 1, "FLOAT": 4, "DATE": 4, "DECIMAL": 16, "UUID": 16, "INTERVAL": 16},
}
_ROUTABLE = _DECODED_BYTES.keys() - {"UHUGEINT", "UUID", "INTERVAL", "TIME WITH TIME ZONE"} | {"VARCHAR", "BLOB"}
# Arrow drops a time's offset, wraps long intervals, and has no such types as the others.
_BEYOND_ARROW = {"TIME WITH TIME ZONE", "INTERVAL", "BIT", "UHUGEINT", "BIGNUM", "ENUM", "UUID"}
_NESTED = {"LIST", "ARRAY", "MAP", "STRUCT", "TUPLE", "UNION"}


@dataclass(frozen=True)
class SqlType:
    sql: str  # As DuckDB spells it.
    kind: str = field(compare=False)  # With no parameters: DECIMAL, LIST, STRUCT and so on.
    members: tuple[tuple[str, "SqlType"], ...] = field(default=(), compare=False)  # Of a nested type, by name.
    length: int = field(default=0, compare=False)  # Of an ARRAY.
    scale: int = field(default=0, compare=False)  # Of a DECIMAL.
    precision: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return self.sql

    @staticmethod
    def of(type_: Any) -> "SqlType":
        """From a `DuckDBPyType`."""
        sql, kind = str(type_), type_.id.upper()
        if kind == "DECIMAL":
            return SqlType(sql, kind, **dict(type_.children))
        if kind not in _NESTED:
            return SqlType(sql, sql if kind in ("VARCHAR", "BLOB") else kind)  # JSON is a VARCHAR by another name.
        children = type_.children[kind == "UNION" :]  # A union's first child is its tag.
        length = children.pop()[1] if kind == "ARRAY" else 0
        return SqlType(sql, kind, tuple((name, SqlType.of(child)) for name, child in children), length)

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(sql: str) -> "SqlType":
        if sql in _PLAIN:
            return _PLAIN[sql]
        with _parser_lock:
            return SqlType.of(_parser().dtype(sql))

    @property
    def is_nested(self) -> bool:
        return self.kind in _NESTED

    @property
    def is_integer(self) -> bool:
        return self.kind in _INTEGER_BYTES

    @property
    def is_float(self) -> bool:
        return self.kind in ("FLOAT", "DOUBLE")

    @property
    def is_timestamp(self) -> bool:
        return self.kind in _TIMESTAMPS

    @property
    def decoded_bytes(self) -> int | None:
        """Of one value in Arrow, if all have the same size."""
        return _DECODED_BYTES.get(self.kind)

    @property
    def is_routable(self) -> bool:
        """Whether the key codec orders and compares its Arrow form as DuckDB orders and compares it."""
        return self.kind in _ROUTABLE

    @cached_property
    def survives_arrow(self) -> bool:
        """Whether it comes back from Arrow as itself, with no cast."""
        if self.kind in ("LIST", "ARRAY"):
            return self.members[0][1].survives_arrow
        return self.is_routable and self.kind != "HUGEINT"

    @cached_property
    def exchanged(self) -> "SqlType":
        """The type in which it crosses an exchange: one that Arrow holds whole, and that casts back exactly."""
        return self.mapped(lambda part: BLOB if part.kind == "UUID" else part).spelled

    @cached_property
    def spelled(self) -> "SqlType":
        """With text for each part that Arrow would change, as a result has it under `exact_types`."""
        return self.mapped(lambda part: VARCHAR if part.kind in _BEYOND_ARROW else part)

    @cached_property
    def given_to_python(self) -> "SqlType":
        """As a Python window function gets and returns it: text where Arrow has no type for it."""
        return self.mapped(lambda part: VARCHAR if part.kind in _BEYOND_ARROW - {"INTERVAL"} else part)

    def parts(self) -> Iterator["SqlType"]:
        """Itself, and every type inside it."""
        yield self
        for _, member in self.members:
            yield from member.parts()

    def holds(self, *kinds: str) -> bool:
        return any(part.kind in kinds for part in self.parts())

    def mapped(self, change: Callable[["SqlType"], "SqlType"]) -> "SqlType":
        """With every part changed, from the inside out."""
        members = tuple((name, member.mapped(change)) for name, member in self.members)
        return change(self if members == self.members else _nested(self.kind, members, self.length))

    def list(self) -> "SqlType":
        return _nested("LIST", (("child", self),), 0)


def _nested(kind: str, members: tuple[tuple[str, SqlType], ...], length: int) -> SqlType:
    if kind in ("LIST", "ARRAY"):
        return SqlType(f"{members[0][1]}[{length or ''}]", kind, members, length)
    named = kind in ("STRUCT", "UNION")
    items = (f"{identifier(name)} {member}" if named else member.sql for name, member in members)
    return SqlType.parse(f"{kind}({', '.join(items)})")


@cache
def _parser() -> Any:
    import duckdb  # The client loads it only when it must.

    return duckdb.connect(config={"threads": 1, "autoload_known_extensions": False, "enable_external_access": False})


_parser_lock = threading.Lock()
_PLAIN = {kind: SqlType(kind, kind) for kind in _DECODED_BYTES.keys() - {"DECIMAL"} | {"VARCHAR", "BLOB"}}
BOOLEAN, BIGINT, DOUBLE, VARCHAR, BLOB = (_PLAIN[kind] for kind in ("BOOLEAN", "BIGINT", "DOUBLE", "VARCHAR", "BLOB"))
