"""The columns of one query. Each has a name of its own, and a type that DuckDB is asked for only when needed."""

import re
from collections.abc import Iterable

import duckdb

from cutline_scheduler.planner.expressions import balanced, columns_in, is_column, quote_lookalikes, substitute
from cutline_scheduler.planner.membership import probed_lists

_COLLATION = re.compile(r'\bCOLLATE ((?:\w+|"[\w.]+")(?:\.\w+)*)(?: AS VARCHAR)?\)?$')
_PLAIN_CAST = re.compile(r"CAST\((.*) AS (BOOLEAN|INTEGER|BIGINT|HUGEINT|DOUBLE|DATE|VARCHAR|DECIMAL\(\d+, ?\d+\))\)")


class Names:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self.taken: set[str] = set()  # By the user: a lambda parameter of that name would hide the column.
        self._count = 0
        self._types: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._collations: dict[str, str] = {}
        self._labels: dict[str, str] = {}
        self._shapes: dict[str, str] = {}

    def typed(self, type_: str, label: str | None = None) -> str:
        """A new column of a known type."""
        name = self._new()
        self._types[name] = quote_lookalikes(type_)
        if label is not None:
            self._labels[name] = label
        return name

    def define(self, sql: str, *alternatives: str) -> str:
        """A new column for a scalar, aggregate or window expression, or for those of a union's branches."""
        name = self._new()
        self._definitions[name] = sql
        for expression in (sql, *alternatives):
            stated = _COLLATION.search(expression)
            collation = stated[1] if stated else self._collations.get(expression)
            if collation and collation != "C":
                self._collations[name] = collation
        return name

    def retype(self, name: str, type_: str) -> None:
        self._types[name] = type_

    def type(self, name: str) -> str:
        return self.types([name])[0]

    def types(self, names: Iterable[str]) -> list[str]:
        names = list(names)
        unknown = [name for name in names if name not in self._types]
        for name in unknown:
            self._types[name] = self.type_of(self._definitions[name])
        return [self._types[name] for name in names]

    def type_of(self, sql: str) -> str:
        if is_column(sql):
            return self.type(sql)
        if (cast := _PLAIN_CAST.fullmatch(sql)) and balanced(cast[1]) == cast[1]:
            return cast[2].replace(", ", ",")
        # Many expressions of a query differ only in their columns, and binding is most of planning's time.
        used = columns_in(sql)
        shape = substitute(sql, dict(zip(used, self.types(used), strict=True)))
        if shape not in self._shapes:
            self._shapes[shape] = quote_lookalikes(str(self.bind(sql).types[0]))
        return self._shapes[shape]

    def bind(self, sql: str) -> duckdb.DuckDBPyRelation:
        """The expression over one row of NULLs."""
        used = sorted(columns_in(sql))
        row = ", ".join(f"CAST(NULL AS {type_}) AS {name}" for name, type_ in zip(used, self.types(used), strict=True))
        lists = ", ".join(f"{name} AS (SELECT NULL AS item)" for name in probed_lists(sql))
        return self.connection.sql(f"{lists and 'WITH '}{lists} SELECT {sql} FROM (SELECT {row or 1})")

    def collation(self, name: str) -> str | None:
        return self._collations.get(name)

    def label(self, name: str) -> str:
        """What a person would call the column: its name in the file, or its expression."""
        return self._labels.get(name) or self._definitions.get(name, name)

    def _new(self) -> str:
        self._count += 1
        while f"c{self._count}_" in self.taken:
            self._count += 1
        return f"c{self._count}_"
