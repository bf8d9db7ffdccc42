"""DISTINCT aggregates become two plain ones, so that a few large groups still spread over the cluster.

Before: SELECT g, count(DISTINCT x), sum(y) FROM t GROUP BY g
After:  SELECT g, count(x), sum(s) FROM (SELECT g, x, sum(y) AS s FROM t GROUP BY g, x) GROUP BY g

With no GROUP BY, calls that are distinct on different columns are aggregated apart, and their rows joined.
"""

from collections import defaultdict
from dataclasses import replace

from cutline_common.sql.expressions import ref, refs
from cutline_common.sql.types import BOOLEAN
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.partials import PartialMerge
from cutline_scheduler.planner.logical.calls import ORDER_BLIND, Call
from cutline_scheduler.planner.logical.nodes import Aggregate, Join, JoinKind, Node, Project, keep
from cutline_scheduler.planner.physical.fragment import Fragment, Ready


async def rewrite_distinct(
    node: Aggregate, source: Fragment, merges: dict[str, PartialMerge], distributor: Distributor
) -> Node | None:
    families: defaultdict[tuple[str, ...], dict[str, Call]] = defaultdict(dict)
    others = {}
    for name, call in node.calls.items():
        on = tuple(sorted(replace(call, filter=None, order=()).columns))
        if not call.distinct:
            others[name] = call
        elif not on or not {key.column for key in call.order} <= set(on):
            return None
        else:
            families[on][name] = call
    # The other calls can share the two levels if they merge twice over, and do not see the order that is lost.
    riding = all(name in merges and merges[name].is_plain and others[name].function in ORDER_BLIND for name in others)
    if node.groups and (len(families) > 1 or not riding):
        return None  # One shuffle on the groups is cheaper than several and a join.
    rows = Ready(source if len(families) == 1 and riding else await distributor.stored(source))
    riders = {name: merges[name] for name in others} if riding else {}
    result: Node | None = None if riding else Aggregate(rows, (), others)
    for on, calls in families.items():
        part = _two_levels(rows, node.groups, on, calls, riders, distributor)
        result, riders = part if result is None else Join(result, part, JoinKind.INNER), {}
    assert result is not None
    return keep(result, node.columns)


def _two_levels(
    rows: Node,
    groups: tuple[str, ...],
    on: tuple[str, ...],
    calls: dict[str, Call],
    riders: dict[str, PartialMerge],
    distributor: Distributor,
) -> Node:
    inner = {merge.partial_name: merge.partial for merge in riders.values()}
    outer = {merge.combined_name: merge.combine for merge in riders.values()}
    for name, call in calls.items():
        passed = None
        if call.filter:
            passed = distributor.names.typed(BOOLEAN, "passed the filter")
            inner[passed] = Call("bool_or", (call.filter,))
        outer[name] = replace(call, distinct=False, filter=ref(passed) if passed else None)
    both = Aggregate(Aggregate(rows, tuple(dict.fromkeys((*groups, *on))), inner), groups, outer)
    return Project(both, refs((*groups, *calls)) | {name: m.finish for name, m in riders.items()})
