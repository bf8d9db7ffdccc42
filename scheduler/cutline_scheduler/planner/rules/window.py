"""Window functions."""

from cutline_scheduler.planner.nodes import Window
from cutline_scheduler.planner.placed import Placed
from cutline_scheduler.planner.placer import Placer


async def place_window(node: Window, placer: Placer) -> Placed:
    source = await placer.place(node.input)
    if small := await placer.small(source):
        return small[0].then(node)
    return placer.serial(node, [source], "this window is not distributed")
