"""A common table expression with several uses is computed once, in a stage of its own."""

from cutline_scheduler.planner.nodes import Project, Reference
from cutline_scheduler.planner.placed import Placed, Read
from cutline_scheduler.planner.placer import Placer
from cutline_scheduler.planner.waiting import Pending


async def place_reference(node: Reference, placer: Placer) -> Placed:
    if node.cte not in placer.shared:
        placer.shared[node.cte] = Pending(_store(node.cte, placer))
    stored = await placer.shared[node.cte].value()
    assert isinstance(stored.node, Read)
    used = [name for name in stored.node.columns if name in node.renames.values()] or stored.node.columns[:1]
    read = Placed(Read(stored.node.sent, stored.node.reading, tuple(used)), stored.rows)
    return read.then(Project(read.node, node.renames))


async def _store(cte: int, placer: Placer) -> Placed:
    return await placer.stored(await placer.place(placer.ctes[cte]))
