"""Windows over windows with one PARTITION BY, as sessions need, share one hash exchange on it.

A task sorts its partitions, and runs each window and the expressions between them. Its rows stay clustered for a
GROUP BY above. If a partition is too large for one task, each window has a range exchange of its own instead.

A Python window function needs each partition whole, however large, so it is always a step of a chain.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from cutline_common.plan.stages import ReadMode
from cutline_common.sql.expressions import TRUE, Expr, ref
from cutline_common.sql.types import BOOLEAN
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.window import Calls, distribute_window
from cutline_scheduler.planner.distribute.rules.window_frames import Declined
from cutline_scheduler.planner.distribute.rules.window_steps import StepBuilder
from cutline_scheduler.planner.logical.in_lists import probed_lists
from cutline_scheduler.planner.logical.nodes import Filter, Node, Project, Unary, Window, extend, keep
from cutline_scheduler.planner.physical.fragment import Fragment, Ready


async def distribute_chain(node: Window, distributor: Distributor) -> Fragment:
    chain = _chain(node)
    python = any(map(_python_calls, chain))
    if len(chain) < 2 and not (python and _partition(node) and _may_be_step(node)):
        return await _distribute_alone(node, distributor)
    first = chain[0]
    assert isinstance(first, Window)
    source = await distributor.distribute(first.input)
    partition = tuple(sorted(_partition(first)))
    try:
        steps = None if not python and await distributor.small(source) else StepBuilder(chain, partition, distributor)
    except Declined:
        steps = None
    if steps is not None:
        exchange = await steps.exchange(source)
        if python or not (await distributor.measure(exchange)).hot:
            return steps.over(exchange)
        source = exchange.read(ReadMode.PART, source.node.columns)
    for each in chain:
        above = each.with_inputs([Ready(source)])
        source = await _distribute_alone(above, distributor) if isinstance(above, Window) else source.then(each)
    return source


async def _distribute_alone(node: Window, distributor: Distributor) -> Fragment:
    """The Python calls of each PARTITION BY are a chain of their own, and the other calls follow."""
    if not (python := _python_calls(node)):
        return await distribute_window(node, distributor)
    by_partition: defaultdict[tuple[str, ...], Calls] = defaultdict(dict)
    # Those with no order of their own go first, while the rows still have their input's.
    for name, window in sorted(python.items(), key=lambda item: len(item[1].order)):
        by_partition[tuple(sorted(set(window.partition)))][name] = window
    source = await distributor.distribute(node.input)
    for partition, calls in by_partition.items():
        reason = None
        if not partition:
            reason = f"{next(iter(calls.values())).call.function} has no PARTITION BY"
            partition = (distributor.names.typed(BOOLEAN, "one partition"),)
            source = source.then(extend(source.node, {partition[0]: TRUE}))
        chain = [Window(source.node, calls)]
        steps = StepBuilder(chain, partition, distributor)
        exchange = await steps.exchange(source)
        source = replace(steps.over(exchange), serial_reason=reason)
    others = {name: window for name, window in node.calls.items() if name not in python}
    return await distributor.distribute(keep(Window(Ready(source), others) if others else Ready(source), node.columns))


def _python_calls(node: Node) -> Calls:
    return {name: each for name, each in node.calls.items() if each.call.python} if isinstance(node, Window) else {}


def _partition(node: Window) -> frozenset[str]:
    """That of all its calls, or none."""
    partitions = {frozenset(window.partition) for window in node.calls.values()}
    return partitions.pop() if len(partitions) == 1 else frozenset()


def _chain(top: Window) -> list[Unary]:
    """The operators from the lowest window with the same partitions up to this one."""
    chain: list[Unary] = [top]
    length, keys, node = 1, set[Expr](map(ref, _partition(top))), top.input
    while keys and isinstance(node, Window | Project | Filter) and _may_be_step(top) and _may_be_step(node):
        chain.append(node)
        if isinstance(node, Window):
            # Each window computes its keys again, just beneath it.
            if _beneath(keys, node.input) != _beneath(map(ref, _partition(node)), node.input):
                break
            length, keys = len(chain), set(map(ref, _partition(node)))
        keys = _beneath(keys, node)
        node = node.input
    return chain[:length][::-1]


def _may_be_step(node: Node) -> bool:
    """A volatile expression must stay in a stage's own SQL, which tells whether a retry gives the same rows."""
    return not probed_lists(node.expressions) and not any(
        expr.volatile or expr.calls_python for expr in node.expressions
    )


def _beneath(keys: Iterable[Expr], node: Node) -> set[Expr]:
    """The keys in terms of a projection's input. Volatile ones stay as they are, and so equal nothing there."""
    outputs = node.outputs if isinstance(node, Project) else {}
    return {key.substitute({name: expr for name, expr in outputs.items() if not expr.volatile}) for key in keys}
