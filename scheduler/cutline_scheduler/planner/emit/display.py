"""Expressions as people write them: with their names for columns, and without what only DuckDB needs."""

import re
from collections.abc import Iterable

from cutline_common.readable import printable
from cutline_common.sql.expressions import Cast, Expr, Function, Infix, IsNull, Literal, Template, ref
from cutline_scheduler.planner.emit.labels import Labels
from cutline_scheduler.planner.logical.calls import FunctionName, SortKey

WIDTH = 160
_LEVELS = 8  # Of expressions that are named inside other expressions.
_DEFAULTS = {
    " ASC NULLS LAST": "",
    " DESC NULLS LAST": " DESC",
    " RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW": "",
    "OVER ( ": "OVER (",
    "count_star()": "count(*)",
    ", 1, NULL) OVER (": ") OVER (",
    ", 1, NULL) OVER ( ": ") OVER (",
}
_STRING = "'[^']*'"
_STRING_OR_DEFAULT = re.compile("|".join([_STRING, *map(re.escape, sorted(_DEFAULTS, key=len, reverse=True))]))
_STRING_OR_COLUMN = re.compile(rf"{_STRING}|\b(c\d+_)\b")


class Display:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._shown: dict[tuple[str, int], Expr] = {}

    def expressions(self, expressions: Iterable[Expr], separator: str = ", ") -> str:
        shown = (self._plain(expr, _LEVELS) for expr in expressions)
        return _brief(separator.join(each.sql[1:-1] if _has_spare_brackets(each) else each.sql for each in shown))

    def columns(self, names: Iterable[str]) -> str:
        return self.expressions(map(ref, names))

    def definitions(self, columns: Iterable[tuple[str, Expr]]) -> str:
        """Columns where they are computed, each with its alias."""
        titled = ((self.expressions([expr]), self._labels.title(name)) for name, expr in columns)
        return ", ".join(f"{text} AS {title}" if title else text for text, title in titled)

    def keys(self, keys: Iterable[SortKey]) -> str:
        return _brief(", ".join(self.columns([key.column]) + key.direction for key in keys))

    def text(self, sql: str) -> str:
        """A piece of a stage's SQL, as DuckDB prints it."""
        return _brief(_STRING_OR_COLUMN.sub(lambda part: self.columns([part[1]]) if part[1] else part[0], sql))

    def _plain(self, expr: Expr, levels: int) -> Expr:
        return expr.mapped(_bare).substitute({name: self._label(name, levels) for name in expr.columns})

    def _label(self, name: str, levels: int) -> Expr:
        if (name, levels) not in self._shown:
            label = self._labels.column(name) if levels else "..."
            shown = Literal(label) if isinstance(label, str) else self._plain(label, levels - 1)
            self._shown[name, levels] = Literal(shown.sql[: 2 * WIDTH])
        return self._shown[name, levels]


def columns_in(sql: str) -> frozenset[str]:
    return frozenset(filter(None, _STRING_OR_COLUMN.findall(sql)))


def clipped(line: str) -> str:
    """One line, whatever its names and strings hold."""
    shown = printable(line[: WIDTH + 1])
    return shown if len(shown) <= WIDTH else f"{shown[: WIDTH - 3]}..."


def _brief(text: str) -> str:
    return _STRING_OR_DEFAULT.sub(lambda part: _DEFAULTS.get(part[0], part[0]), text)


def _bare(expr: Expr) -> Expr:
    match expr:
        case Cast(operand=Literal() as value):
            return value
        case FunctionName():
            return Literal(expr.name)
        case Function(is_python=True):
            return _bare(Function(expr.operands, expr.name.rpartition("@")[0]))
        case Function() if expr.name.isidentifier():
            keywords = [name and f"{name} := " for name in expr.keywords or [""] * len(expr.operands)]
            first, *rest = keywords or [""]
            pieces = (f"{expr.name}({first}", *(f", {keyword}" for keyword in rest), ")")
            return Template(expr.operands, pieces) if keywords else Literal(f"{expr.name}()")
        case Function(operands=(_, _)):
            return Infix(expr.operands, expr.name)
    return expr


def _has_spare_brackets(expr: Expr) -> bool:
    return isinstance(expr, IsNull) or (isinstance(expr, Infix) and expr.operator != "OR")
