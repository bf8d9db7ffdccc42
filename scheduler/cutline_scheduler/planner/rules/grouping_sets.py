"""GROUPING SETS whose calls cannot be merged become a UNION ALL of plain aggregates over one stored input."""

from cutline_scheduler.planner.nodes import Aggregate, Node, Project, SetOperation
from cutline_scheduler.planner.placed import Placed, Ready
from cutline_scheduler.planner.placer import Placer


async def rewrite_grouping_sets(node: Aggregate, source: Placed, placer: Placer) -> Node:
    rows = Ready(await placer.stored(source))
    branches = []
    for members in node.sets or ():
        absent = {name: placer.names.null(name) for name in node.groups if name not in members}
        for name, arguments in node.groupings:
            bits = "".join("0" if argument in members else "1" for argument in arguments)
            absent[name] = f"CAST({int(bits, 2)} AS BIGINT)"
        plain = Aggregate(rows, members, node.calls)
        branches.append(Project(plain, {name: absent.get(name, name) for name in node.columns}))
    return SetOperation(tuple(branches))
