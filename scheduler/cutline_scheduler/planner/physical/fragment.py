"""What distribution rules pass to each other: the unfinished part of a stage, and the stages before it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from cutline_common.plan.stages import Hashed, Operator, Output, ReadMode
from cutline_common.sql.expressions import Expr, refs
from cutline_scheduler.planner.logical.in_lists import probed_lists
from cutline_scheduler.planner.logical.nodes import Filter, Node, Project, Scan, is_deterministic
from cutline_scheduler.planner.physical.properties import Properties, Requirement


@dataclass(frozen=True)
class StageOutput:
    """A stage that has been planned, as its consumers see it."""

    stage: int
    columns: tuple[str, ...]  # The rows' own. `output` names the key columns, which may be extra ones.
    output: Output
    rows: float
    keys: tuple[str, ...] = ()  # The rows' own columns that those keys were made from.

    def read(self, reading: ReadMode, columns: Iterable[str] | None = None) -> "Fragment":
        read = Read(self, reading, self.columns if columns is None else tuple(columns))
        by_hash = reading is ReadMode.HASH and isinstance(self.output, Hashed)
        return Fragment(read, self.rows, Properties.hashed(self.keys if by_hash else ()))

    def apply(
        self,
        operator: Operator,
        fetched: Iterable[str],
        made: Iterable[str],
        beside: Iterable["StageOutput"] = (),
        paired: "Read | None" = None,
    ) -> "Fragment":
        """Each task runs the operator on a range of the `fetched` columns, which yields the `made` ones.

        The operator may read each stage in `beside` whole, under that stage's `input_name`. `paired` is a second
        range input, which gets the same cuts.
        """
        return Fragment(
            Read(self, ReadMode.RANGE, tuple(fetched), operator, tuple(made), tuple(beside), paired), self.rows
        )

    @property
    def input_name(self) -> str:
        return f"stage{self.stage}"


@dataclass(frozen=True, eq=False)
class Read(Node):
    """A leaf that reads an earlier stage."""

    exchange: StageOutput
    reading: ReadMode
    fetched: tuple[str, ...]
    operator: Operator | None = None
    made: tuple[str, ...] | None = None
    beside: tuple[StageOutput, ...] = ()
    paired: "Read | None" = None
    splittable: bool = False  # A hot bucket may be shared among tasks.
    evaluates: tuple[Expr, ...] = ()  # The operator's volatile calls.

    @property
    def columns(self) -> tuple[str, ...]:
        return self.fetched if self.made is None else self.made

    @property
    def expressions(self) -> Iterable[Expr]:
        return self.evaluates


@dataclass(frozen=True)
class Fragment:
    """Operators that each task of a stage runs. The tasks' outputs, in order, make up the relation."""

    node: Node
    rows: float  # A guess, which errs high.
    properties: Properties = field(default_factory=Properties)
    serial_reason: str | None = None

    @cached_property
    def leaves(self) -> tuple[Node, ...]:
        return tuple(node for node in self.node.walk() if not node.inputs)

    @property
    def whole(self) -> bool:
        """Whether any task that runs it gets the entire relation. Alone in a stage, it is one task."""
        return not any(map(is_shared, self.leaves))

    def scanned(self, column: str) -> tuple[Scan, str] | None:
        """The shared scan that the column is a copy from, and its name there, if any part can be computed again."""
        node = self.node
        while isinstance(node, Filter | Project) and not probed_lists(node.expressions):
            if any(expr.calls_python for expr in node.expressions):
                return None
            if isinstance(node, Project):
                if column not in node.copies:
                    return None
                column = node.copies[column]
            node = node.input
        return (node, column) if isinstance(node, Scan) and not node.whole and is_deterministic(self.node) else None

    def then(self, node: Node) -> "Fragment":
        """Put an operator of one input on top. Its own input is replaced."""
        node = node.with_inputs([self.node])
        return replace(self, node=node, properties=self.properties.after(node))

    def keeping(self, columns: Iterable[str]) -> "Fragment":
        kept = refs(columns)
        return self if tuple(kept) == self.node.columns else self.then(Project(self.node, kept))

    def satisfies(self, requirement: Requirement) -> bool:
        return self.properties.satisfy(requirement)


@dataclass(frozen=True, eq=False)
class Ready(Node):
    """Stands for what is placed already, so that a rule can rewrite its operator and place the rewrite."""

    fragment: Fragment

    @property
    def columns(self) -> tuple[str, ...]:
        return self.fragment.node.columns


def is_shared(leaf: Node) -> bool:
    """Whether each task reads only its share of the leaf."""
    if isinstance(leaf, Scan):
        return not leaf.whole
    return isinstance(leaf, Read) and leaf.reading is not ReadMode.WHOLE


def read_whole(node: Node) -> Node:
    """The same operators, over all of each input."""
    if isinstance(node, Scan):
        return replace(node, whole=True, follows=None, cuts=None)
    if isinstance(node, Read):
        return replace(node, reading=ReadMode.WHOLE, splittable=False)
    return node.with_inputs([read_whole(child) for child in node.inputs])
