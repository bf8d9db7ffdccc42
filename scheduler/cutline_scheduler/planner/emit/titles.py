"""What a stage does, in a few words."""

import re
from collections.abc import Iterator

from cutline_common.plan.stages import Plain, ReadMode, Stage
from cutline_scheduler.planner.logical import nodes
from cutline_scheduler.planner.physical.fragment import Read
from cutline_scheduler.plans import FOR_THE_PLANNER

_STEPS: dict[type, str] = {
    nodes.Aggregate: "aggregate",
    nodes.Distinct: "distinct",
    nodes.Join: "join",
    nodes.Limit: "limit",
    nodes.Opaque: "query",
    nodes.Sort: "sort",
    nodes.Window: "window",
}
_OPERATORS = {
    "Asof": "asof join",
    "Slice": "limit",
    "WindowChain": "window",
    "Windows": "window",
}


def stage_title(stage: Stage, tree: nodes.Node) -> str:
    """Its steps in the order in which rows pass them, such as "scan trades, join, aggregate"."""
    if stage.merges:
        return "merge runs"
    if stage.output == Plain(FOR_THE_PLANNER):
        return "sample for the planner"
    steps = dict.fromkeys([*_steps(tree), *(["write"] if stage.write else [])])
    return ", ".join(steps) or "compute"


def _steps(node: nodes.Node) -> Iterator[str]:
    for child in node.inputs:
        yield from _steps(child)
    if isinstance(node, nodes.Scan):
        yield f"scan {node.label.rstrip('/').rpartition('/')[2]}"
    elif isinstance(node, Read) and node.operator:
        name = type(node.operator).__name__
        yield _OPERATORS.get(name) or re.sub("(?<=.)(?=[A-Z])", " ", name).lower()
    elif isinstance(node, Read) and node.reading is ReadMode.RANGE:
        yield "sort"
    elif step := _STEPS.get(type(node)):
        yield step
