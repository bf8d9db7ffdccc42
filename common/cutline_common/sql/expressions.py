"""Expression trees. The planner makes them once, from DuckDB's syntax tree, and prints them for tasks to run.

Only what some rule looks into has a class of its own. Anything else is a `Template`: text around its operands.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

from cutline_common.sql.quoting import identifier, literal
from cutline_common.sql.types import SqlType

_NO_COLUMNS: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Expr:
    """Two expressions are equal if they print alike."""

    sql: str = field(init=False)
    columns: frozenset[str] = field(init=False)
    volatile: bool = field(init=False)  # It may give another value each time.

    def __post_init__(self) -> None:
        columns, volatile = _NO_COLUMNS, False
        for child in self.children:
            columns = columns | child.columns if columns else child.columns
            volatile = volatile or child.volatile
        vars(self).update(sql=self.printed(), columns=columns, volatile=volatile)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.sql == other.sql

    def __hash__(self) -> int:
        return hash(self.sql)

    def __str__(self) -> str:
        return self.sql

    def printed(self) -> str:
        raise NotImplementedError

    @property
    def children(self) -> Sequence["Expr"]:
        return ()

    def with_children(self, children: Sequence["Expr"]) -> "Expr":
        return self

    @property
    def is_constant(self) -> bool:
        """Whether the planner may evaluate it."""
        return not self.columns and not self.volatile and not self.calls_python

    @property
    def calls_python(self) -> bool:
        """Only a stage's own SQL can: not the scheduler, a scan or an operator."""
        return any(isinstance(each, Function) and each.is_python for each in self.walk())

    def walk(self) -> Iterator["Expr"]:
        pending: list[Expr] = [self]
        while pending:
            yield (expr := pending.pop())
            pending += reversed(expr.children)

    def mapped(self, change: Callable[["Expr"], "Expr"]) -> "Expr":
        """With every part changed, from the inside out."""
        children = self.children
        return change(self.with_children([child.mapped(change) for child in children]) if children else self)

    def substitute(self, replacements: Mapping[str, "Expr"]) -> "Expr":
        if self.columns.isdisjoint(replacements):
            return self
        return self.with_children([child.substitute(replacements) for child in self.children])


@dataclass(frozen=True, eq=False)
class ColumnRef(Expr):
    name: str  # A bare identifier.

    def __post_init__(self) -> None:
        vars(self).update(sql=self.name, columns=frozenset((self.name,)), volatile=False)

    def substitute(self, replacements: Mapping[str, Expr]) -> Expr:
        return replacements.get(self.name, self)


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    spelling: str
    string: str | None = None  # Its value, if it is a string.

    def printed(self) -> str:
        return self.spelling


@dataclass(frozen=True, eq=False)
class OneOperand(Expr):
    operand: Expr

    @property
    def children(self) -> Sequence[Expr]:
        return (self.operand,)

    def with_children(self, children: Sequence[Expr]) -> Self:
        return replace(self, operand=children[0])


@dataclass(frozen=True, eq=False)
class Cast(OneOperand):
    type: SqlType
    or_null: bool = False

    def printed(self) -> str:
        return f"{'TRY_CAST' if self.or_null else 'CAST'}({self.operand.sql} AS {self.type.sql})"


@dataclass(frozen=True, eq=False)
class Collate(OneOperand):
    collation: str  # Several are joined by dots.

    def printed(self) -> str:
        return f"({self.operand.sql} COLLATE {identifier(self.collation)})"


@dataclass(frozen=True, eq=False)
class IsNull(OneOperand):
    negated: bool = False

    def printed(self) -> str:
        return f"({self.operand.sql} IS {'NOT NULL' if self.negated else 'NULL'})"


@dataclass(frozen=True, eq=False)
class ManyOperands(Expr):
    operands: tuple[Expr, ...]

    @property
    def children(self) -> Sequence[Expr]:
        return self.operands

    def with_children(self, children: Sequence[Expr]) -> Self:
        return replace(self, operands=tuple(children))


@dataclass(frozen=True, eq=False)
class Function(ManyOperands):
    """A call of a scalar function. Arithmetic is too: its name is then the operator."""

    name: str
    keywords: tuple[str, ...] = ()  # If any argument is named: a name or "" for each.
    is_volatile: bool = False  # As `duckdb_functions()` says.
    is_python: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["volatile"] |= self.is_volatile

    def printed(self) -> str:
        return f"{identifier(self.name)}({self.arguments_sql})"

    @property
    def arguments_sql(self) -> str:
        named = zip(self.keywords or [""] * len(self.operands), self.operands, strict=True)
        return ", ".join([f"{identifier(name)} := {each.sql}" if name else each.sql for name, each in named])


@dataclass(frozen=True, eq=False)
class Infix(ManyOperands):
    """A comparison of two operands, or AND or OR of any number."""

    operator: str

    def printed(self) -> str:
        return f"({f' {self.operator} '.join([each.sql for each in self.operands])})"


@dataclass(frozen=True, eq=False)
class InRange(ManyOperands):
    """The value, the lower bound and the upper."""

    def printed(self) -> str:
        return "({} BETWEEN {} AND {})".format(*self.operands)


@dataclass(frozen=True, eq=False)
class InList(ManyOperands):
    """The value, then the items."""

    def printed(self) -> str:
        return f"({self.operands[0].sql} IN ({', '.join([each.sql for each in self.operands[1:]])}))"


@dataclass(frozen=True, eq=False)
class Template(ManyOperands):
    pieces: tuple[str, ...]  # With an operand between each two.

    def printed(self) -> str:
        return (
            "".join([piece + each.sql for piece, each in zip(self.pieces, self.operands, strict=False)])
            + self.pieces[-1]
        )


NULL, TRUE, FALSE = Literal("NULL"), Literal("true"), Literal("false")
# Each comparison, as it is when its operands change places.
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
MIRRORED |= {operator: operator for operator in ("=", "<>", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")}


@lru_cache(maxsize=4096)
def ref(name: str) -> ColumnRef:
    return ColumnRef(name)


def refs(names: Iterable[str]) -> dict[str, Expr]:
    """Each column under its own name."""
    return {name: ref(name) for name in names}


def string(text: str) -> Literal:
    return Literal(literal(text), text)


def call(name: str, *arguments: Expr) -> Function:
    return Function(arguments, name)


def compare(left: Expr, operator: str, right: Expr) -> Infix:
    return Infix((left, right), operator)


def not_null(operand: Expr) -> IsNull:
    return IsNull(operand, negated=True)


def all_of(conditions: Iterable[Expr]) -> Expr:
    first, *rest = tuple(conditions) or (TRUE,)
    return Infix((first, *rest), "AND") if rest else first


def when(condition: Expr, value: Expr) -> Template:
    return template("CASE WHEN {} THEN {} END", condition, value)


def template(text: str, *operands: Expr) -> Template:
    """`text` is the planner's own, with `{}` for each operand. It brings its brackets, if it needs any."""
    return Template(operands, tuple(text.split("{}")))


def columns_in(expressions: Iterable[Expr]) -> set[str]:
    return set().union(*(each.columns for each in expressions))


def literal_of(expr: Expr) -> Literal | None:
    """DuckDB exports a constant as a cast of a literal."""
    inner = expr.operand if isinstance(expr, Cast) else expr
    return inner if isinstance(inner, Literal) else None
