"""UNION ALL runs its branches as the tasks of one stage.

INTERSECT and EXCEPT are a semi and an anti join if each task can read the second side for itself. Otherwise they hash
every side on all its columns.
"""

from cutline_common.plan.stages import ReadMode
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.join_sides import direct_copy, joined
from cutline_scheduler.planner.distribute.waiting import together
from cutline_scheduler.planner.logical.nodes import SAME, Aggregate, Join, JoinCondition, JoinKind, SetOperation, rename
from cutline_scheduler.planner.physical.fragment import Fragment, Ready


async def distribute_set_operation(node: SetOperation, distributor: Distributor) -> Fragment:
    sides = await distributor.distribute_all(node.children)
    rows = sum(side.rows for side in sides)
    union = node.operator == "UNION ALL"
    if whole := (sides if union and all(side.whole for side in sides) else await distributor.small(*sides)):
        reason = next((side.serial_reason for side in whole if side.serial_reason), None)
        return Fragment(node.with_inputs([side.node for side in whole]), rows, serial_reason=reason)
    if union:
        # Every task would compute a whole side, so that goes through a stage of its own.
        shared = [
            distributor.plain(side).read(ReadMode.PART).keeping(node.columns) if side.whole else side for side in sides
        ]
        return Fragment(node.with_inputs([side.node for side in shared]), rows)
    if not node.operator.endswith("ALL"):
        if filtered := await _filtered_in_place(node, sides, distributor):
            return await distributor.distribute(Aggregate(Ready(filtered), node.columns, {}))
        sides = [side.then(Aggregate(side.node, node.columns, {})) for side in sides]
    exchanges = await together(*(distributor.hashed(side, node.columns, any_order=True) for side in sides))
    reads = [exchange.read(ReadMode.HASH) for exchange in exchanges]
    return Fragment(node.with_inputs([read.node for read in reads]), sides[0].rows, reads[0].properties)


async def _filtered_in_place(node: SetOperation, sides: list[Fragment], distributor: Distributor) -> Fragment | None:
    """The first side's rows that belong in the result, with their repeats."""
    (first, second, *others), names = sides, distributor.names
    # A set operation gives its sides one collation, which a join would not.
    if others or first.whole or any(names.collation(name) or names.type(name).members for name in node.columns):
        return None
    if not (copy := await direct_copy(second, first, distributor.broadcast_bytes, distributor)):
        return None
    renames = {names.copy(column): column for column in node.columns}
    same = tuple(JoinCondition(column, SAME, name) for name, column in renames.items())
    kind = JoinKind.SEMI if node.operator == "INTERSECT" else JoinKind.ANTI
    copy = copy.then(rename(copy.node, renames))
    return joined(Join(first.node, copy.node, kind, same), first, copy)
