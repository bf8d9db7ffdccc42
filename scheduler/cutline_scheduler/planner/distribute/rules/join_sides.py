"""What each kind of join allows to be done with its sides."""

from dataclasses import replace

from cutline_common.sql.expressions import MIRRORED, Cast, ColumnRef
from cutline_common.sql.types import SqlType
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    JoinCondition,
    JoinKind,
    Node,
    Project,
    Scan,
)
from cutline_scheduler.planner.physical.fragment import Fragment
from cutline_scheduler.planner.physical.properties import Properties

_MIRRORS = {
    JoinKind.INNER: JoinKind.INNER,
    JoinKind.FULL: JoinKind.FULL,
    JoinKind.LEFT: JoinKind.RIGHT,
    JoinKind.SEMI: JoinKind.RIGHT_SEMI,
    JoinKind.ANTI: JoinKind.RIGHT_ANTI,
}
_MIRRORS |= {mirror: kind for kind, mirror in _MIRRORS.items()}

# The kinds in which several tasks may each have a copy of that side's rows, while the other side's are split.
COPIES_RIGHT = {JoinKind.INNER, JoinKind.LEFT, JoinKind.SEMI, JoinKind.ANTI, JoinKind.MARK, JoinKind.SINGLE}
COPIES_LEFT = {JoinKind.INNER, JoinKind.RIGHT, JoinKind.RIGHT_SEMI, JoinKind.RIGHT_ANTI}
# The kinds in which a row of that side with no match has no effect.
DROPS_LEFT = COPIES_LEFT | {JoinKind.SEMI}
DROPS_RIGHT = (COPIES_RIGHT - {JoinKind.MARK}) | {JoinKind.RIGHT_SEMI}

_FEW_ROWS = 100_000


def mirrored(node: Join) -> Join:
    """The same join with its sides swapped."""
    comparisons = tuple(JoinCondition(c.right, MIRRORED[c.operator], c.left) for c in node.comparisons)
    return replace(node, left=node.right, right=node.left, kind=_MIRRORS[node.kind], comparisons=comparisons)


def hashes_alike(comparison: JoinCondition, names: Names) -> bool:
    left, right = comparison.left, comparison.right
    return names.type(left) == names.type(right) and names.collation(left) == names.collation(right)


def worth_copying(rows: float, other: Fragment, distributor: Distributor) -> bool:
    """Whether a copy in every task is less work than shuffling both sides."""
    return rows <= _FEW_ROWS or rows * distributor.width <= 2 * other.rows


def joined(node: Join, left: Fragment, right: Fragment) -> Fragment:
    """The join of two sides that are in the right tasks."""
    result = node.with_inputs([left.node, right.node])
    lefts, rights = left.properties.hashed_on, right.properties.hashed_on
    hashed_on = lefts if node.kind in COPIES_RIGHT else rights if node.kind in COPIES_LEFT else ()
    if node.kind is JoinKind.INNER and lefts and rights:
        hashed_on = tuple(ours | theirs for ours, theirs in zip(lefts, rights, strict=True))
    if node.kind in (JoinKind.RIGHT_SEMI, JoinKind.RIGHT_ANTI):
        rows = right.rows
    elif node.kind in (JoinKind.INNER, JoinKind.LEFT, JoinKind.RIGHT, JoinKind.FULL):
        rows = max(left.rows, right.rows) if node.expressions else left.rows * right.rows
    else:
        rows = left.rows
    return Fragment(result, rows, Properties(hashed_on), left.serial_reason or right.serial_reason)


def traced(node: Node, column: str, names: Names) -> tuple[Scan, str, tuple[SqlType, ...]] | None:
    """The scan whose rows of some values of a column make only the node's of those values, and the casts between."""
    casts: tuple[SqlType, ...] = ()
    while not isinstance(node, Scan):
        match node:
            case Filter():
                node = node.input
            case Aggregate(sets=None) if column in node.groups:
                node = node.input
            case Join() if column in node.left.columns and node.kind in COPIES_RIGHT:
                node = node.left
            case Join(asof=False) if column in node.right.columns and node.kind in COPIES_LEFT:
                node = node.right
            case Project():
                match node.outputs[column]:
                    case ColumnRef(name=name):
                        pass
                    case Cast(operand=ColumnRef(name=name)) if _keeps_order(names.type(name), names.type(column)):
                        casts = (names.type(column), *casts)
                    case _:
                        return None
                node, column = node.input, name
            case _:
                return None
    return node, column, casts


def _keeps_order(source: SqlType, target: SqlType) -> bool:
    exact = all(type_.is_integer or type_.kind == "DECIMAL" for type_ in (source, target))
    return exact or source == target or (source.kind, target.kind) == ("DATE", "TIMESTAMP")


def with_scans(node: Node, scans: dict[Scan, Scan]) -> Node:
    if isinstance(node, Scan):
        return scans.get(node, node)
    inputs = [with_scans(each, scans) for each in node.inputs]
    return node if inputs == list(node.inputs) else node.with_inputs(inputs)
