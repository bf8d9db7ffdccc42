"""ORDER BY is a range exchange, unless the rows have that order already."""

from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.logical.nodes import Filter, Project, Sort, Window
from cutline_scheduler.planner.physical.fragment import Fragment
from cutline_scheduler.planner.physical.properties import Ordered


async def distribute_sort(node: Sort, distributor: Distributor) -> Fragment:
    below = node.input
    while isinstance(below, Project | Filter | Window):
        distributor.sorted_later.update(below.calls if isinstance(below, Window) else ())
        below = below.input
    source = await distributor.distribute(node.input)
    if source.satisfies(Ordered(node.keys)):
        return source
    if small := await distributor.small(source):
        return small[0].then(node)
    return await distributor.require(source, Ordered(node.keys))
