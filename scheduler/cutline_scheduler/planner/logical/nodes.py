"""The operator graph. Nodes are immutable, and know their columns by names that are unique in the query."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from cutline_common.sql.expressions import ColumnRef, Expr, Infix, compare, ref, refs
from cutline_scheduler.planner.logical.calls import Call, SortKey, WindowCall
from cutline_scheduler.planner.logical.in_lists import probed_lists
from cutline_scheduler.sources import Table
from cutline_scheduler.sources.keyed_scans import KeyedScan


@dataclass(frozen=True, eq=False)
class Node:
    @property
    def columns(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def inputs(self) -> tuple["Node", ...]:
        return ()

    def with_inputs(self, inputs: Sequence["Node"]) -> Self:
        return self

    @property
    def expressions(self) -> Iterable[Expr]:
        """All that the operator evaluates, its keys included. A column that it only passes on is not among them."""
        return ()

    def walk(self) -> Iterator["Node"]:
        stack: list[Node] = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.inputs))


@dataclass(frozen=True, eq=False)
class Unary(Node):
    input: Node

    @property
    def columns(self) -> tuple[str, ...]:
        return self.input.columns

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return replace(self, input=inputs[0])


@dataclass(frozen=True, eq=False)
class Many(Node):
    children: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.children

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return replace(self, children=tuple(inputs))


@dataclass(frozen=True)
class Follows:
    """A task reads the part of a scan whose `key` could equal the column `leader` in its split of another."""

    leader: str
    key: str
    least_tasks: int  # For the join's hash table to fit.


@dataclass(frozen=True)
class KeyCuts:
    """A task reads the rows of a scan whose `key` is from one of these values up to the next."""

    key: str
    values: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Scan(Node):
    table: Table
    label: str
    wanted: Mapping[str, int | str]  # Each column's position in the table, or its virtual name.
    conditions: tuple[Expr, ...] = ()  # Those of the filter above, which may rule files out.
    whole: bool = False  # Every task reads all of it.
    first_split: bool = False  # With `whole`: a sample is enough.
    follows: Follows | None = None
    cuts: KeyCuts | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.wanted)

    @property
    def pruning(self) -> list[Expr]:
        """The conditions by which files may be left out."""
        return [each for each in self.conditions if not (each.volatile or each.calls_python or probed_lists([each]))]

    @property
    def work(self) -> int:
        """The bytes to decode."""
        return self.table.work([place for place in self.wanted.values() if isinstance(place, int)])

    def keyed(self, key: str) -> KeyedScan:
        return KeyedScan(self.table, self.wanted, self.pruning, key)


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """Rows that travel with the plan."""

    names: tuple[str, ...]
    ipc: bytes
    rows: int

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names


@dataclass(frozen=True, eq=False)
class Reference(Node):
    """One use of a common table expression."""

    cte: int
    renames: Mapping[str, str]  # Each column's name in the expression's body.

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.renames)

    @property
    def expressions(self) -> Iterable[Expr]:
        return map(ref, self.renames.values())


@dataclass(frozen=True, eq=False)
class Opaque(Many):
    """SQL that the planner does not look into: `pieces`, with a child between each two."""

    pieces: tuple[str, ...]
    names: tuple[str, ...]
    label: str
    serial_reason: str | None = None  # Without one, it has no child or treats each row of its child alone.
    repeatable: bool = True
    sees_batches: bool = False  # Its rows depend on how its child's are batched, which an exchange would change.
    rows: int = 1  # About how many it makes, if it has no child.
    evaluates: tuple[Expr, ...] = ()  # The expressions that are printed in `pieces`.

    @property
    def expressions(self) -> Iterable[Expr]:
        return self.evaluates

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    conditions: tuple[Expr, ...]

    @property
    def expressions(self) -> Iterable[Expr]:
        return self.conditions


@dataclass(frozen=True, eq=False)
class Project(Unary):
    outputs: Mapping[str, Expr]

    @property
    def expressions(self) -> Iterable[Expr]:
        return (expr for name, expr in self.outputs.items() if expr.sql != name)

    @property
    def copies(self) -> dict[str, str]:
        """The outputs that are columns of the input, each with its name there."""
        return {name: expr.name for name, expr in self.outputs.items() if isinstance(expr, ColumnRef)}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.outputs)


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    groups: tuple[str, ...]
    calls: Mapping[str, Call]
    sets: tuple[tuple[str, ...], ...] | None = None  # GROUPING SETS.
    groupings: tuple[tuple[str, tuple[str, ...]], ...] = ()  # The name and arguments of each GROUPING().
    few_groups: bool = False  # Known to be far fewer than its rows.

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.groups, *(name for name, _ in self.groupings), *self.calls)

    @property
    def expressions(self) -> Iterable[Expr]:
        return (*map(ref, self.groups), *(call.expr for call in self.calls.values()))


@dataclass(frozen=True, eq=False)
class Distinct(Unary):
    """The first row, by `order`, for each value of `keys`."""

    keys: tuple[str, ...]
    order: tuple[SortKey, ...] = ()

    @property
    def expressions(self) -> Iterable[Expr]:
        return map(ref, (*self.keys, *(key.column for key in self.order)))


@dataclass(frozen=True, eq=False)
class Window(Unary):
    calls: Mapping[str, WindowCall]

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.input.columns, *self.calls)

    @property
    def expressions(self) -> Iterable[Expr]:
        return (call.expr for call in self.calls.values())


@dataclass(frozen=True, eq=False)
class Sort(Unary):
    keys: tuple[SortKey, ...]

    @property
    def expressions(self) -> Iterable[Expr]:
        return (ref(key.column) for key in self.keys)


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    limit: int | None
    offset: int = 0


class JoinKind(StrEnum):
    INNER = "INNER"
    LEFT = "LEFT"
    RIGHT = "RIGHT"
    FULL = "FULL"
    SEMI = "SEMI"
    ANTI = "ANTI"
    RIGHT_SEMI = "RIGHT_SEMI"
    RIGHT_ANTI = "RIGHT_ANTI"
    MARK = "MARK"  # Each left row, with whether it has a match.
    SINGLE = "SINGLE"  # LEFT, but a second match is an error.


MARKER = "__mark_join_marker"  # What DuckDB calls the column that a MARK join adds.
SAME = "IS NOT DISTINCT FROM"


@dataclass(frozen=True)
class JoinCondition:
    """A join condition between a column of each side."""

    left: str
    operator: str
    right: str

    @property
    def expr(self) -> Infix:
        return compare(ref(self.left), self.operator, ref(self.right))


@dataclass(frozen=True, eq=False)
class Join(Node):
    """The right side is the one that a hash table is built on."""

    left: Node
    right: Node
    kind: JoinKind
    comparisons: tuple[JoinCondition, ...] = ()
    residual: tuple[Expr, ...] = ()  # The other conditions.
    marker: str | None = None  # The column that a MARK join adds.
    asof: bool = False
    cooled: bool = False  # It comes from the rewrite for a hot key, and must not be rewritten again.

    @property
    def columns(self) -> tuple[str, ...]:
        match self.kind:
            case JoinKind.SEMI | JoinKind.ANTI:
                return self.left.columns
            case JoinKind.RIGHT_SEMI | JoinKind.RIGHT_ANTI:
                return self.right.columns
        return (*self.left.columns, self.marker) if self.marker else (*self.left.columns, *self.right.columns)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """Its conditions."""
        return (*(comparison.expr for comparison in self.comparisons), *self.residual)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.left, self.right)

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        return replace(self, left=inputs[0], right=inputs[1])


@dataclass(frozen=True, eq=False)
class SetOperation(Many):
    """Its children have the same columns, in the same order. A plain UNION is a Distinct over UNION ALL."""

    operator: str = "UNION ALL"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.children[0].columns


@dataclass(frozen=True)
class Graph:
    root: Node
    ctes: tuple[Node, ...]  # Each may refer to those before it.
    result: tuple[str, ...]  # The root's columns, as the query lists them. One may appear twice.
    titles: tuple[str, ...]

    def walk(self) -> Iterator[Node]:
        return (node for tree in (self.root, *self.ctes) for node in tree.walk())

    @property
    def depth(self) -> int:
        """The most operators between the result and a source."""
        of_ctes: list[int] = []
        for tree in (*self.ctes, self.root):
            depths: dict[Node, int] = {}
            for node in reversed(list(tree.walk())):
                below = [of_ctes[node.cte]] if isinstance(node, Reference) else [depths[each] for each in node.inputs]
                depths[node] = 1 + max(below, default=0)
            of_ctes.append(depths[tree])
        return of_ctes[-1]

    def reached(self) -> Iterator[Node]:
        """The operators that the result depends on."""
        used: set[int] = set()
        for index, tree in reversed([*enumerate(self.ctes), (None, self.root)]):
            for node in tree.walk() if index is None or index in used else ():
                if isinstance(node, Reference):
                    used.add(node.cte)
                yield node


def keep(node: Node, columns: Iterable[str]) -> Node:
    """The node with just these columns, in this order."""
    kept = tuple(dict.fromkeys(columns))
    if kept == node.columns:
        return node
    if isinstance(node, Project):
        return Project(node.input, {name: node.outputs[name] for name in kept})
    return Project(node, refs(kept))


def extend(node: Node, outputs: Mapping[str, Expr]) -> Node:
    """The node with some computed columns beside its own."""
    return Project(node, {**refs(node.columns), **outputs}) if outputs else node


def rename(node: Node, sources: Mapping[str, str]) -> Project:
    """The node's columns under other names. `sources` has the old name for each new one."""
    return Project(node, {name: ref(source) for name, source in sources.items()})


def is_deterministic(root: Node) -> bool:
    """Whether the operators give the same rows each time."""
    return not any(
        (isinstance(node, Opaque) and not node.repeatable) or any(expr.volatile for expr in node.expressions)
        for node in root.walk()
    )
