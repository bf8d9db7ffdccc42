"""What each kind of join allows to be done with its sides."""

from dataclasses import replace
from math import isfinite

from cutline_common.config.settings import MIB
from cutline_common.sql.expressions import MIRRORED, Cast, ColumnRef, Infix, InList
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

# Past this, reading a side in every task costs more than a stage that reads it once.
DIRECT_BYTES = 16 * MIB
_FEW_TASKS = 3  # So many can each decode a table in the time that it takes to store it and send it to them.
_FEW_ROWS = 100_000
_SHUFFLE_COST = 2  # Of a row, in the time to hash it.


def mirrored(node: Join) -> Join:
    """The same join with its sides swapped."""
    comparisons = tuple(JoinCondition(c.right, MIRRORED[c.operator], c.left) for c in node.comparisons)
    return replace(node, left=node.right, right=node.left, kind=_MIRRORS[node.kind], comparisons=comparisons)


def hashes_alike(comparison: JoinCondition, names: Names) -> bool:
    left, right = comparison.left, comparison.right
    return names.type(left) == names.type(right) and names.collation(left) == names.collation(right)


def worth_copying(rows: float, other: Fragment, distributor: Distributor) -> bool:
    """Whether a copy in every task is less work than shuffling both sides."""
    return rows <= _FEW_ROWS or rows * (distributor.width - 1) <= _SHUFFLE_COST * (rows + other.rows)


async def direct_copy(side: Fragment, other: Fragment, limit: float, distributor: Distributor) -> Fragment | None:
    """The side as each task computes it for itself, if that is the cheapest way to give it to them all."""
    if not limit or not worth_copying(side.rows, other, distributor):
        return None
    no_dearer = distributor.width <= _FEW_TASKS and keeps_all_rows(side) and side.rows <= other.rows
    return await distributor.repeated(side, limit if no_dearer and isfinite(limit) else min(limit, DIRECT_BYTES))


def keeps_all_rows(side: Fragment) -> bool:
    """Whether it is all the rows of a table, so that its size is known."""
    return all(isinstance(node, Scan | Project) for node in side.node.walk())


def picks_rows(side: Fragment) -> bool:
    """Whether it is one table, of which a filter picks some values. A guess at its rows takes no account of that."""
    conditions = (each for node in side.node.walk() if isinstance(node, Filter) for each in node.conditions)
    return len(side.leaves) == 1 and any(
        isinstance(each, InList) or (isinstance(each, Infix) and each.operator == "=") for each in conditions
    )


def joined(node: Join, left: Fragment, right: Fragment) -> Fragment:
    """The join of two sides that are in the right tasks."""
    result = node.with_inputs([left.node, right.node])
    lefts, rights = left.properties.hashed_on, right.properties.hashed_on
    hashed_on = (lefts if node.kind in COPIES_RIGHT else ()) or (rights if node.kind in COPIES_LEFT else ())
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
