"""ORDER BY is a range exchange. Nothing depends on peers, so a heavy value is split by the tie order."""

from cutline_common.program import Reading
from cutline_scheduler.planner.nodes import Sort
from cutline_scheduler.planner.placed import Placed
from cutline_scheduler.planner.placer import Placer


async def place_sort(node: Sort, placer: Placer) -> Placed:
    source = await placer.place(node.input)
    if source.sorted_on[: len(node.keys)] == node.keys:
        return source
    if small := await placer.small(source):
        return small[0].then(node)
    return placer.ranged(source, node.keys, peers_matter=False).read(Reading.RANGE)
