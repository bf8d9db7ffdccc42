"""Aggregate and window calls. Their arguments are columns or constants, and their keys are columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cutline_common.plan.functions import PythonFunction
from cutline_common.plan.ordering import SortField
from cutline_common.sql.expressions import Expr, Template, ref
from cutline_common.sql.quoting import identifier

# These give the same value whatever the order of their rows.
ORDER_BLIND = {"count", "count_star", "sum", "avg", "min", "max", "bool_and", "bool_or"}
# These show it.
SEES_ORDER = {
    *("list", "array_agg", "string_agg", "group_concat", "listagg", "first", "last", "arbitrary", "any_value", "mode"),
    *("json_group_array", "json_group_object"),
}
Parts = list[str | Expr]


@dataclass(frozen=True)
class SortKey:
    column: str
    field: SortField

    @property
    def sql(self) -> str:
        return self.column + self.direction

    @property
    def direction(self) -> str:
        return f" {'DESC' if self.field.descending else 'ASC'} NULLS {'FIRST' if self.field.nulls_first else 'LAST'}"


def order_by(keys: Sequence[SortKey]) -> str:
    return f" ORDER BY {', '.join(key.sql for key in keys)}" if keys else ""


@dataclass(frozen=True, eq=False)
class FunctionName(Expr):
    """A part of its own, so that EXPLAIN can leave its quotes out."""

    name: str

    def printed(self) -> str:
        return identifier(self.name)


@dataclass(frozen=True, eq=False)
class PythonName(FunctionName):
    """That of a Python window function. No SQL that a task runs may have one."""

    side_effects: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["volatile"] = self.side_effects


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Expr, ...] = ()
    distinct: bool = False
    filter: Expr | None = None
    order: tuple[SortKey, ...] = ()
    ignore_nulls: bool = False
    export_state: bool = False
    python: PythonFunction | None = None

    @cached_property
    def expr(self) -> Expr:
        name = PythonName(self.python.name, self.python.side_effects) if self.python else FunctionName(self.function)
        parts: Parts = [name, f"({'DISTINCT ' if self.distinct else ''}"]
        parts += _listed([[each] for each in self.arguments])
        parts += [*_order_by(self.order), " IGNORE NULLS)" if self.ignore_nulls else ")"]
        parts += [" FILTER (WHERE ", self.filter, ")"] if self.filter else []
        return _joined([*parts, " EXPORT_STATE" if self.export_state else ""])

    @property
    def columns(self) -> frozenset[str]:
        return self.expr.columns

    def with_arguments(self, *arguments: Expr) -> "Call":
        return replace(self, arguments=arguments)


@dataclass(frozen=True)
class FrameBound:
    """One end of a frame."""

    side: str  # "PRECEDING", "FOLLOWING" or "CURRENT ROW".
    offset: Expr | None = None  # A constant or a column. None is UNBOUNDED.

    @property
    def parts(self) -> Parts:
        return [self.side] if self.side == "CURRENT ROW" else [self.offset or "UNBOUNDED", f" {self.side}"]


@dataclass(frozen=True)
class FrameClause:
    unit: str = "RANGE"  # "ROWS", "RANGE" or "GROUPS".
    start: FrameBound = FrameBound("PRECEDING")
    end: FrameBound = FrameBound("CURRENT ROW")
    exclude: str | None = None  # "CURRENT ROW", "GROUP" or "TIES".

    @property
    def parts(self) -> Parts:
        exclude = f" EXCLUDE {self.exclude}" if self.exclude else ""
        return [f" {self.unit} BETWEEN ", *self.start.parts, " AND ", *self.end.parts, exclude]


@dataclass(frozen=True)
class WindowCall:
    call: Call
    partition: tuple[str, ...] = ()
    order: tuple[SortKey, ...] = ()
    frame: FrameClause = FrameClause()

    @cached_property
    def expr(self) -> Expr:
        partition = ["PARTITION BY ", *_listed([[ref(name)] for name in self.partition])] if self.partition else []
        return _joined([self.call.expr, " OVER (", *partition, *_order_by(self.order), *self.frame.parts, ")"])

    @property
    def columns(self) -> frozenset[str]:
        return self.expr.columns


def _order_by(keys: Sequence[SortKey]) -> Parts:
    return [" ORDER BY ", *_listed([[ref(key.column), key.direction] for key in keys])] if keys else []


def _listed(items: Sequence[Parts]) -> Parts:
    return [part for item in items for part in (", ", *item)][1:]


def _joined(parts: Parts) -> Template:
    pieces, operands = [""], []
    for part in parts:
        if isinstance(part, str):
            pieces[-1] += part
        else:
            operands.append(part)
            pieces.append("")
    return Template(tuple(operands), tuple(pieces))
