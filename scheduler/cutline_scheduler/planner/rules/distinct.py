"""DISTINCT ON: each task keeps its best row for a key, and then the task that owns the key picks among those."""

from cutline_common.program import Reading
from cutline_scheduler.planner.nodes import Distinct
from cutline_scheduler.planner.placed import Placed
from cutline_scheduler.planner.placer import Placer


async def place_distinct(node: Distinct, placer: Placer) -> Placed:
    source = await placer.place(node.input)
    if source.is_grouped_by(node.keys):
        return source.then(node)
    if small := await placer.small(source):
        return small[0].then(node)
    return placer.hashed(source.then(node), node.keys, any_order=True).read(Reading.HASH).then(node)
