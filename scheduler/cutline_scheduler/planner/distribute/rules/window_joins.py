"""An aggregate over whole partitions needs no order. It is grouped, and joined back to the rows where they are.

Before: SELECT p, sum(v) OVER (PARTITION BY p) FROM t
After:  SELECT p, s FROM t JOIN (SELECT p AS q, sum(v) AS s FROM t GROUP BY p) ON p IS NOT DISTINCT FROM q
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cutline_common.sql.expressions import ref, refs
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.window_calls import POSITIONS, UNFRAMED
from cutline_scheduler.planner.logical.calls import SEES_ORDER, Call, FrameBound, SortKey, WindowCall
from cutline_scheduler.planner.logical.nodes import (
    SAME,
    Aggregate,
    Filter,
    Join,
    JoinCondition,
    JoinKind,
    Node,
    Project,
    Scan,
    is_deterministic,
)
from cutline_scheduler.planner.physical.fragment import Fragment, Read, Ready


def covers_partition(window: WindowCall) -> bool:
    """Whether it is an aggregate that has one value for all of a partition, whatever the window's order."""
    call, frame = window.call, window.frame

    def at_end(edge: FrameBound) -> bool:
        return edge.offset is None and (edge.side != "CURRENT ROW" or (frame.unit != "ROWS" and not window.order))

    if call.function in UNFRAMED | POSITIONS or (window.order and call.function in SEES_ORDER):
        return False
    return at_end(frame.start) and at_end(frame.end) and not frame.exclude


def is_cheap_to_repeat(source: Fragment) -> bool:
    """Whether it is a plain read, of which an aggregate would repeat only a few columns."""
    plain = all(
        isinstance(node, Scan | Project | Filter) or (isinstance(node, Read) and node.operator is None)
        for node in source.node.walk()
    )
    return plain and is_deterministic(source.node)


def grouped(
    source: Fragment, partition: Sequence[str], calls: Mapping[str, Call], distributor: Distributor
) -> Iterator[Aggregate]:
    """The aggregates, with group columns of their own. With no groups, each ORDER BY needs a sort of its own."""
    families: defaultdict[tuple[SortKey, ...], dict[str, Call]] = defaultdict(dict)
    for name, call in calls.items():
        families[() if partition else call.order][name] = call
    for family in families.values():
        groups = {distributor.names.copy(column): ref(column) for column in partition}
        used = set().union(*(call.columns for call in family.values()))
        arguments = refs(column for column in source.node.columns if column in used)
        yield Aggregate(Project(Ready(source), groups | arguments), tuple(groups), family, few_groups=True)


def joined_back(rows: Node, partition: Sequence[str], aggregate: Aggregate) -> Join:
    pairs = zip(partition, aggregate.groups, strict=True)
    return Join(rows, aggregate, JoinKind.INNER, tuple(JoinCondition(own, SAME, group) for own, group in pairs))
