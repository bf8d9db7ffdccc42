"""GROUP BY and whole-table aggregates.

Where every call has a mergeable form, each task aggregates its own rows and only those partials are shuffled.
Otherwise the rows are, on the group key; with no key, they are gathered.
"""

from dataclasses import replace

from cutline_common.plan.stages import ReadMode
from cutline_common.sql.expressions import Cast, ref, refs
from cutline_common.sql.types import BIGINT
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.partials import HOLISTIC, PartialMerge, merge_of, merge_of_top, rounds
from cutline_scheduler.planner.distribute.rules.distinct_aggregate import rewrite_distinct
from cutline_scheduler.planner.distribute.rules.grouping_sets import rewrite_grouping_sets
from cutline_scheduler.planner.distribute.rules.holistic import is_plain_mode, rewrite_holistic, spreads
from cutline_scheduler.planner.distribute.rules.metadata import from_metadata
from cutline_scheduler.planner.distribute.rules.packed_groups import fits_one_task, packed, with_shared_quantiles
from cutline_scheduler.planner.distribute.rules.quantile import rewrite_quantiles
from cutline_scheduler.planner.distribute.rules.sorted_groups import with_whole_groups
from cutline_scheduler.planner.distribute.sampling import reduces
from cutline_scheduler.planner.logical.calls import ORDER_BLIND
from cutline_scheduler.planner.logical.nodes import Aggregate, Node, Project, Sort
from cutline_scheduler.planner.physical.fragment import Fragment, Ready
from cutline_scheduler.planner.physical.properties import Clustered

_GROUPING_ARGUMENTS = 63  # As many as GROUPING() takes.
_MOST_LISTS_A_ROW = 1 / 1000  # Short lists cost more to build than their rows do to move.


async def distribute_aggregate(node: Aggregate, distributor: Distributor) -> Fragment:
    source = await distributor.distribute(node.input)
    if node.sets is None and source.satisfies(Clustered(node.groups)):
        return source.then(node)
    if small := [source] if source.whole and not node.groups else await distributor.small(source):
        return replace(small[0].then(node), rows=source.rows if node.groups else 1)
    if whole_groups := with_whole_groups(node, source, distributor):
        return with_shared_quantiles(node, whole_groups, distributor.names)
    spread = distributor.settings.partitions or distributor.settings.split_bytes
    if not spread and (known := from_metadata(node, source)):
        return Fragment(known, 1)
    if node.sets is None and not node.groups and (rewritten := await rewrite_quantiles(node, source, distributor)):
        return await distributor.distribute(rewritten)
    names = distributor.names
    if node.sets is None and not node.groups and any(is_plain_mode(call, names) for call in node.calls.values()):
        return await distributor.distribute(rewrite_holistic(node, Ready(await distributor.stored(source)), names))

    merges = {name: merge for name, call in node.calls.items() if (merge := merge_of(call, names))}
    unmerged = [call for name, call in node.calls.items() if name not in merges]
    if node.sets is not None:
        repeats = len(set(map(frozenset, node.sets))) < len(node.sets)
        if unmerged or repeats or len(node.groups) > _GROUPING_ARGUMENTS:
            return await distributor.distribute(await rewrite_grouping_sets(node, source, distributor))
        return await _in_two_steps(node, source, merges, distributor)
    if any(call.distinct for call in unmerged) and (
        rewritten := await rewrite_distinct(node, source, merges, distributor)
    ):
        return await distributor.distribute(rewritten)
    merges |= {name: merge for name, call in node.calls.items() if (merge := merge_of_top(call, names))}
    unmerged = [call for name, call in node.calls.items() if name not in merges]
    if node.groups and any(spreads(call, names) for call in node.calls.values()):
        return await _by_size_of_groups(node, source, distributor)
    if node.groups:
        holistic = any(call.function in HOLISTIC for call in node.calls.values())
        if unmerged or holistic or not (node.few_groups or await reduces(node.groups, source, distributor)):
            return (await distributor.require(source, Clustered(node.groups))).then(node)
    elif in_order := [call for call in unmerged if call.order and rounds(call, names)]:
        return distributor.serial(
            node, [source], f"{in_order[0].function} rounds as it goes, in the order of its ORDER BY"
        )
    elif rewritten := _over_sorted_rows(node, source):
        return await distributor.distribute(rewritten)
    elif unmerged:
        return distributor.serial(
            node, [source], f"{unmerged[0].function} has no partial form, and there is no GROUP BY"
        )
    return await _in_two_steps(node, source, merges, distributor)


async def _by_size_of_groups(node: Aggregate, source: Fragment, distributor: Distributor) -> Fragment:
    """A hash exchange is the quickest way for small groups, and shows whether any group is more than a task's share."""
    may_pack = not distributor.settings.partitions and fits_one_task(node, source, distributor)
    if may_pack and await reduces(node.groups, source, distributor, _MOST_LISTS_A_ROW):
        return with_shared_quantiles(node, await packed(node, source, distributor), distributor.names)
    exchange = await distributor.hashed(source, node.groups)
    if not (await distributor.measure(exchange)).hot:
        return with_shared_quantiles(node, exchange.read(ReadMode.HASH), distributor.names)
    rewritten = rewrite_holistic(node, Ready(exchange.read(ReadMode.PART)), distributor.names)
    # Counted, the groups may prove few. A join would otherwise take them for its large side, and copy the other.
    return await distributor.stored(await distributor.distribute(rewritten))


def _over_sorted_rows(node: Aggregate, source: Fragment) -> Node | None:
    """Partials are merged in order, so calls that share one ORDER BY need only a sort beneath them."""
    orders = {call.order for call in node.calls.values() if call.function not in ORDER_BLIND or call.order}
    if len(orders) != 1 or orders == {()} or any(call.distinct for call in node.calls.values()):
        return None
    calls = {name: replace(call, order=()) for name, call in node.calls.items()}
    return Aggregate(Sort(Ready(source), orders.pop()), (), calls)


async def _in_two_steps(
    node: Aggregate, source: Fragment, merges: dict[str, PartialMerge], distributor: Distributor
) -> Fragment:
    groupings = node.groupings
    if node.sets is not None and node.groups:  # This tells a set's NULL from the data's.
        groupings = (*groupings, (distributor.names.typed(BIGINT, "grouping set"), node.groups))
    keys = (*node.groups, *(name for name, _ in groupings))
    calls = {merge.partial_name: merge.partial for merge in merges.values()}
    partial = source.then(replace(node, calls=calls, groupings=groupings))
    if node.sets and node.groups and all(call.function in ORDER_BLIND for call in node.calls.values()):
        partial = _rolled_up(source.then(Aggregate(node, node.groups, calls)), partial.node, merges, distributor)
    if node.groups:
        exchange = await distributor.hashed(partial, keys if node.sets else node.groups, any_order=True)
        partials = exchange.read(ReadMode.HASH)
    else:
        partials = replace(distributor.plain(replace(partial, rows=distributor.width)).read(ReadMode.WHOLE), rows=1)
    combined = partials.then(Aggregate(partials.node, keys, {m.combined_name: m.combine for m in merges.values()}))
    return combined.then(
        Project(node, {name: merges[name].finish if name in merges else ref(name) for name in node.columns})
    )


def _rolled_up(finest: Fragment, by_sets: Node, merges: dict[str, PartialMerge], distributor: Distributor) -> Fragment:
    """The partials of each grouping set, made from those of the finest groups instead of from the rows."""
    assert isinstance(by_sets, Aggregate)
    calls, outputs = {}, refs(by_sets.columns)
    for merge in merges.values():
        name = merge.partial_name
        calls[name] = merge.combine if merge.is_plain else merge.combine.with_arguments(ref(name))
        if merge.is_plain:
            outputs[name] = Cast(ref(name), distributor.names.type(name))
    return finest.then(replace(by_sets, calls=calls)).then(Project(by_sets, outputs))
