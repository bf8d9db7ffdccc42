"""The columns of one query. Each has a name of its own, and a type that DuckDB is asked for only when needed."""

import threading
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import duckdb
from cachetools import LRUCache

from cutline_common.plan.functions import PythonFunction
from cutline_common.sql.expressions import NULL, Cast, Collate, ColumnRef, Expr, Literal, ref
from cutline_common.sql.tokens import digest
from cutline_common.sql.types import VARCHAR, SqlType
from cutline_scheduler.planner.logical.in_lists import probed_lists

BINARY = "C"  # The collation that is none.

# Expressions that differ only in their columns have one type, in any query. Their macros have been expanded.
_types_of_shapes: LRUCache[bytes, SqlType] = LRUCache(4096)
_lock = threading.Lock()


class Names:
    def __init__(self, connection: duckdb.DuckDBPyConnection, functions: Mapping[str, PythonFunction] = {}) -> None:
        self.connection = connection
        self.functions = functions  # The session's, by the names of their stand-ins.
        self._count = 0
        self._types: dict[str, SqlType] = {}
        self._definitions: dict[str, Expr] = {}
        self._collations: dict[str, str] = {}
        self._labels: dict[str, str | Expr] = {}
        self.steps: dict[str, str] = {}  # Of each column that is a step towards an aggregate, which step.

    def fork(self, connection: duckdb.DuckDBPyConnection) -> "Names":
        """The same columns. Those that either gets from now on are its own."""
        other = copy(self)
        vars(other).update({name: value.copy() for name, value in vars(self).items() if isinstance(value, dict)})
        other.connection = connection
        return other

    def typed(self, type_: SqlType, label: str | None = None) -> str:
        """A new column of a known type."""
        name = self._new()
        self._types[name] = type_
        if label is not None:
            self._labels[name] = label
        return name

    def of_relation(self, relation: duckdb.DuckDBPyRelation) -> tuple[str, ...]:
        """A new column for each of the relation's."""
        pairs = zip(relation.types, relation.columns, strict=True)
        return tuple(self.typed(SqlType.of(type_), title) for type_, title in pairs)

    def define(self, expr: Expr, *alternatives: Expr) -> str:
        """A new column for a scalar, aggregate or window expression, or for those of a union's branches."""
        name = self._new()
        self._definitions[name] = expr
        for each in (expr, *alternatives):
            if collation := self.collation_of(each):
                self._collations[name] = collation
        return name

    def copy(self, *columns: str) -> str:
        """A new name for a column, or for one of each branch of a union."""
        return self.define(*map(ref, columns))

    def retype(self, name: str, type_: SqlType) -> None:
        self._types[name] = type_

    def type(self, name: str) -> SqlType:
        if name not in self._types:
            self._types[name] = self.type_of(self._definitions[name])
        return self._types[name]

    def types(self, names: Iterable[str]) -> list[SqlType]:
        return [self.type(name) for name in names]

    def type_of(self, expr: Expr) -> SqlType:
        if isinstance(expr, ColumnRef):
            return self.type(expr.name)
        if isinstance(expr, Cast) and not expr.type.is_nested:  # A result's nested NULL type may become INTEGER.
            return expr.type
        shape = expr.substitute({name: Literal(self.type(name).sql) for name in expr.columns})
        key = digest(shape.sql)
        with _lock:
            type_ = _types_of_shapes.get(key)
        if type_ is None:
            type_ = SqlType.of(self.bind(expr).types[0])
            with _lock:
                _types_of_shapes[key] = type_
        return type_

    def bind(self, expr: Expr) -> duckdb.DuckDBPyRelation:
        """The expression over one row of NULLs."""
        lists = ", ".join(f"{each.name} AS (SELECT NULL AS item)" for each in probed_lists([expr]))
        return self.connection.sql(f"{lists and 'WITH '}{lists} SELECT {expr} FROM {self.null_row(expr)}")

    def evaluate(self, constant: Expr) -> Any:
        return self.connection.execute(f"SELECT {constant}").fetchall()[0][0]

    def null(self, name: str) -> Expr:
        return Cast(NULL, self.type(name))

    def null_row(self, expr: Expr) -> str:
        """A subquery that gives a NULL for each column of the expression."""
        row = ", ".join(f"{self.null(name)} AS {name}" for name in sorted(expr.columns))
        return f"(SELECT {row or 1})"

    def collation(self, name: str) -> str | None:
        return self._collations.get(name)

    def collation_of(self, expr: Expr) -> str | None:
        match expr:
            case ColumnRef():
                return self._collations.get(expr.name)
            case Collate() if expr.collation != BINARY:
                return expr.collation
            case Cast(operand=Collate()) if expr.type == VARCHAR:
                return self.collation_of(expr.operand)
        return None

    def mark_steps(self, partial: str, final: str, aggregate: Expr) -> None:
        """People know both steps of an aggregate by the aggregate."""
        self.steps |= {partial: "Partial", final: "Final"}
        self._labels |= {partial: aggregate, final: aggregate}

    def label(self, name: str) -> str | Expr:
        """What a person would call the column: its name in the file, or its expression."""
        return self._labels.get(name) or self._definitions.get(name, name)

    def _new(self) -> str:
        self._count += 1
        return f"c{self._count}_"


class Computed:
    """Gives expressions columns of their own, to be added to an operator's input."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._columns: dict[Expr, str] = {}
        self.outputs: dict[str, Expr] = {}

    def column(self, expr: Expr, *, fresh: bool = False) -> str:
        if isinstance(expr, ColumnRef) and not fresh:
            return expr.name
        if fresh or expr not in self._columns or expr.volatile:
            self._columns[expr] = self._names.define(expr)
            self.outputs[self._columns[expr]] = expr
        return self._columns[expr]

    def argument(self, expr: Expr) -> Expr:
        return expr if expr.is_constant else ref(self.column(expr))
