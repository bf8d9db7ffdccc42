"""What the first rows of a plain scan say about its groups."""

import math
from dataclasses import replace

from cutline_common.sql.expressions import Literal, compare, ref, refs
from cutline_common.sql.types import BIGINT
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.logical.calls import Call, WindowCall
from cutline_scheduler.planner.logical.nodes import Filter, Limit, Node, Project, Scan, Window
from cutline_scheduler.planner.physical.fragment import Fragment
from cutline_scheduler.plans import SAMPLE

SAMPLE_ROWS = 65_536
WORTH_SAMPLING_ROWS = 1_000_000  # Below this, a wrong guess costs less than finding out.
LIGHT_SHARE = 1 / 8  # Of a task's rows. Groups of no more unbalance a hash exchange by no more.


async def reduces(groups: tuple[str, ...], source: Fragment, distributor: Distributor) -> bool:
    """Whether a task has far fewer groups than rows. A plain scan is sampled to see; anything else is assumed to."""
    if not _is_sampled(source):
        return True
    repeated = await _rows_beyond(1, groups, source, distributor)
    # As with birthdays, n rows of g groups hold about n * n / 2g repeats.
    count = SAMPLE_ROWS**2 / (2 * repeated) if repeated else math.inf
    return repeated > SAMPLE_ROWS / 4 or count < source.rows / distributor.width / 2


async def has_light_groups(groups: tuple[str, ...], source: Fragment, distributor: Distributor) -> bool:
    """Whether a sample shows every group to be a small part of a task's rows. Without one, no."""
    most = int(SAMPLE_ROWS * LIGHT_SHARE / distributor.width)
    return _is_sampled(source) and not await _rows_beyond(most, groups, source, distributor)


def _is_sampled(source: Fragment) -> bool:
    return source.rows >= WORTH_SAMPLING_ROWS and all(isinstance(node, Scan | Project) for node in source.node.walk())


async def _rows_beyond(count: int, groups: tuple[str, ...], source: Fragment, distributor: Distributor) -> int:
    """How many rows of the sample follow the first so many of their group. The size of a stage is the answer."""
    sample = Limit(_first_split(source.keeping(groups).node), SAMPLE_ROWS)
    number = distributor.names.typed(BIGINT, "row of its group")
    numbered = Window(sample, {number: WindowCall(Call("row_number"), groups)})
    beyond = Project(Filter(numbered, (compare(ref(number), ">", Literal(str(count))),)), refs([number]))
    return (await distributor.measure(distributor.plain(Fragment(beyond, SAMPLE_ROWS), SAMPLE))).rows


def _first_split(node: Node) -> Node:
    if isinstance(node, Scan):
        return replace(node, whole=True, first_split=True)
    return node.with_inputs([_first_split(child) for child in node.inputs])
