"""A hot key on a side that cannot be split, because the other side needs to know whether any of it matched.

An inner join can split either side. So the pairs come from an inner join, and whether a row has a match is
looked up among the distinct values that did, which are few for a hot key.
"""

from dataclasses import replace

from cutline_scheduler.planner.expressions import columns_in
from cutline_scheduler.planner.names import Names
from cutline_scheduler.planner.nodes import (
    SAME,
    Aggregate,
    Comparison,
    Join,
    JoinKind,
    Node,
    Project,
    SetOperation,
    keep,
)
from cutline_scheduler.planner.rules.join_sides import mirrored


def rewrite_hot_join(node: Join, names: Names) -> Node:
    node = replace(node, cooled=True)
    match node.kind:
        case JoinKind.MARK:
            return replace(node, right=_distinct(node.right, node))
        case JoinKind.SEMI | JoinKind.ANTI:
            return _lookup(node, names)
        case JoinKind.RIGHT_SEMI | JoinKind.RIGHT_ANTI:
            return _lookup(mirrored(node), names)
    branches = [keep(replace(node, kind=JoinKind.INNER), node.columns)]
    for kinds, side in (((JoinKind.LEFT, JoinKind.FULL), node), ((JoinKind.RIGHT, JoinKind.FULL), mirrored(node))):
        if node.kind in kinds:
            nulls = {name: f"CAST(NULL AS {names.type(name)})" for name in side.right.columns}
            unmatched = _lookup(replace(side, kind=JoinKind.ANTI), names)
            branches.append(Project(unmatched, {name: nulls.get(name, name) for name in node.columns}))
    return SetOperation(tuple(branches))


def _lookup(node: Join, names: Names) -> Node:
    """The SEMI or ANTI join, against a right side with no heavy key."""
    if not node.residual and all(comparison.operator in ("=", SAME) for comparison in node.comparisons):
        return replace(node, right=_distinct(node.right, node))
    asked = _distinct(node.left, node)
    pairs = replace(node, left=asked, kind=JoinKind.INNER)
    renames = {names.define(column): column for column in asked.columns}
    matched = Project(Aggregate(keep(pairs, asked.columns), asked.columns, {}), renames)
    same = tuple(Comparison(column, SAME, name) for name, column in renames.items())
    return Join(node.left, matched, node.kind, same, cooled=True)


def _distinct(side: Node, join: Join) -> Node:
    """The side's distinct values of what the join's conditions read."""
    used = columns_in(*join.conditions)
    columns = tuple(name for name in side.columns if name in used)
    return Aggregate(keep(side, columns), columns, {})
