"""Window functions. Each call takes the first of these ways that suits it:

1. Its partitions are each in one task already: DuckDB runs it there.
2. It aggregates whole partitions, and they are few: an aggregate is joined back.
3. It can cross a cut: a range exchange, or a hash exchange if its partitions are known to be small.
4. It has a PARTITION BY: a hash exchange, and DuckDB runs it on whole partitions.
5. One task.
"""

from collections import defaultdict
from collections.abc import Mapping

from cutline_common.plan import windows
from cutline_common.plan.stages import ReadMode
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.window_calls import Translator
from cutline_scheduler.planner.distribute.rules.window_frames import Declined
from cutline_scheduler.planner.distribute.rules.window_joins import (
    covers_partition,
    grouped,
    is_cheap_to_repeat,
    joined_back,
)
from cutline_scheduler.planner.distribute.rules.window_ranges import over_ranges
from cutline_scheduler.planner.distribute.rules.window_steps import StepBuilder
from cutline_scheduler.planner.distribute.sampling import has_light_groups, reduces
from cutline_scheduler.planner.distribute.waiting import together
from cutline_scheduler.planner.logical.calls import SortKey, WindowCall
from cutline_scheduler.planner.logical.nodes import Node, Window, keep
from cutline_scheduler.planner.physical.fragment import Fragment, Ready
from cutline_scheduler.planner.physical.properties import Clustered

Partition = tuple[str, ...]
Calls = dict[str, WindowCall]


async def distribute_window(node: Window, distributor: Distributor, top: windows.Top | None = None) -> Fragment:
    """`top` says that only the leading rows of each partition are wanted, and that all calls share their keys."""
    source = await distributor.distribute(node.input)
    if small := await distributor.small(source):
        return small[0].then(node)
    if all(source.satisfies(Clustered(window.partition)) for window in node.calls.values()):
        return source.then(node)

    plan = _Strategies(source, distributor)
    await plan.choose(node.calls)
    if plan.joined and not is_cheap_to_repeat(source):
        source = await distributor.stored(source)
    fragment, tried = source, set[Partition]()
    # Those with no order of their own go first, while the rows still have their input's.
    for (partition, order), calls in sorted(plan.ranged.items(), key=lambda item: (len(item[0][1]), len(item[0][0]))):
        if not top and partition not in tried:
            tried.add(partition)
            names = [call.name for keys, each in plan.ranged.items() if keys[0] == partition for call in each]
            shared = {name: node.calls[name] for name in names}
            fragment = await _over_buckets(fragment, partition, shared, source, distributor)
        if calls[0].name not in fragment.node.columns:
            fragment = await over_ranges(
                fragment, partition, order, calls, plan.translator.computed.outputs, distributor, top
            )
    for partition, hashed in plan.hashed.items():
        fragment = (await distributor.require(fragment, Clustered(partition))).then(Window(fragment.node, hashed))
    rows: Node = Ready(fragment)
    for partition, whole in plan.joined.items():
        for aggregate in grouped(source, partition, {name: window.call for name, window in whole.items()}, distributor):
            rows = joined_back(rows, partition, aggregate)
    fragment = await distributor.distribute(rows)
    if plan.serial:
        fragment = distributor.serial(Window(fragment.node, plan.serial), [fragment], plan.reason)
    return await distributor.distribute(keep(Ready(fragment), node.columns))


async def _over_buckets(
    rows: Fragment, partition: Partition, calls: Calls, source: Fragment, distributor: Distributor
) -> Fragment:
    """The rows with the calls' columns if a hash exchange suits them, and otherwise without.

    It sorts them once and not twice, and needs no halos or carries. But it leaves them in no order.
    """
    if not partition or distributor.sorted_later & calls.keys() or distributor.lies_in_order(rows, partition[0]):
        return rows
    if not await has_light_groups(partition, source, distributor):
        return rows
    steps = StepBuilder([Window(rows.node, calls)], partition, distributor)
    exchange = await steps.exchange(rows)
    if (await distributor.measure(exchange)).hot:  # The sample misled.
        return exchange.read(ReadMode.PART, rows.node.columns)
    return steps.over(exchange)


class _Strategies:
    """The calls of one Window operator, by the way that they take and the keys that they share."""

    def __init__(self, source: Fragment, distributor: Distributor) -> None:
        self._source, self._distributor = source, distributor
        self.translator = Translator(distributor)
        self.ranged: defaultdict[tuple[Partition, tuple[SortKey, ...]], list[windows.WindowFunction]] = defaultdict(
            list
        )
        self.joined: dict[Partition, Calls] = {}
        self.hashed: defaultdict[Partition, Calls] = defaultdict(dict)
        self.serial: Calls = {}
        self.reason = ""

    async def choose(self, calls: Mapping[str, WindowCall]) -> None:
        whole: defaultdict[Partition, Calls] = defaultdict(dict)
        for name, window in calls.items():
            if covers_partition(window):
                whole[_partition(window)][name] = WindowCall(window.call, window.partition)
            else:
                self._add(name, window)
        await together(*(self._add_whole(partition, calls) for partition, calls in whole.items()))
        self.joined = {partition: self.joined[partition] for partition in whole if partition in self.joined}

    def _add(self, name: str, window: WindowCall) -> None:
        try:
            order, call = self.translator.translate(name, window)
        except Declined as why:
            if window.partition:
                self.hashed[_partition(window)][name] = window
            else:
                self.serial[name] = window
                self.reason = self.reason or f"{window.call.function} has no PARTITION BY, and {why}"
        else:
            self.ranged[_partition(window), order].append(call)

    async def _add_whole(self, partition: Partition, calls: Calls) -> None:
        kernels = [kernel for name, window in calls.items() if (kernel := self.translator.whole(name, window.call))]
        by_kernels = len(kernels) == len(calls)
        sorted_anyway = next((keys for keys in self.ranged if keys[0] == partition), None)
        if by_kernels and sorted_anyway:
            self.ranged[sorted_anyway] += kernels
        elif not partition or await self._worth_joining(partition, by_kernels):
            self.joined[partition] = calls
        elif by_kernels:
            self.ranged[partition, ()] += kernels
        else:
            self.hashed[partition] |= calls

    async def _worth_joining(self, partition: Partition, by_kernels: bool) -> bool:
        """Rows that would have to be stored may as well be ranged, which minds neither skew nor many partitions."""
        if by_kernels and not is_cheap_to_repeat(self._source):
            return False
        return await reduces(partition, self._source, self._distributor)


def _partition(window: WindowCall) -> Partition:
    return tuple(sorted(set(window.partition)))
