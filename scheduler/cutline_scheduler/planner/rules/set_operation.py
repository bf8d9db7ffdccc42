"""UNION ALL runs its branches as the tasks of one stage. INTERSECT and EXCEPT hash every side on all its columns."""

from cutline_common.program import Reading
from cutline_scheduler.planner.nodes import Aggregate, SetOperation
from cutline_scheduler.planner.placed import Placed
from cutline_scheduler.planner.placer import Placer


async def place_set_operation(node: SetOperation, placer: Placer) -> Placed:
    sides = await placer.place_all(node.children)
    rows = sum(side.rows for side in sides)
    union = node.operator == "UNION ALL"
    if whole := (sides if union and all(side.whole for side in sides) else await placer.small(*sides)):
        reason = next((side.serial_reason for side in whole if side.serial_reason), None)
        return Placed(node.with_inputs([side.node for side in whole]), rows, serial_reason=reason)
    if union:
        # Every task would compute a whole side, so that goes through a stage of its own.
        shared = [placer.plain(side).read(Reading.PART).keeping(node.columns) if side.whole else side for side in sides]
        return Placed(node.with_inputs([side.node for side in shared]), rows)
    if not node.operator.endswith("ALL"):
        sides = [side.then(Aggregate(side.node, node.columns, {})) for side in sides]
    reads = [placer.hashed(side, node.columns, any_order=True).read(Reading.HASH) for side in sides]
    return Placed(node.with_inputs([read.node for read in reads]), sides[0].rows, reads[0].hashed_on)
