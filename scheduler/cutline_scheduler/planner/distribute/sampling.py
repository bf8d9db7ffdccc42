"""What the first rows of a scan say about its groups."""

import math
from dataclasses import replace
from typing import NamedTuple

from cutline_common import ipc
from cutline_common.sql.expressions import Literal, call, compare, ref
from cutline_common.sql.types import BIGINT, SqlType
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.logical.calls import Call
from cutline_scheduler.planner.logical.nodes import Aggregate, Filter, Limit, Node, Project, Scan
from cutline_scheduler.planner.physical.fragment import Fragment
from cutline_scheduler.plans import SAMPLE

SAMPLE_ROWS = 65_536
WORTH_SAMPLING_ROWS = 1_000_000  # Below this, a wrong guess costs less than finding out.
LIGHT_SHARE = 1 / 8  # Of a task's rows. Groups of no more unbalance a hash exchange by no more.
MOST_GROUPS_A_ROW = 1 / 3  # With more, hashing the rows twice costs more than moving them all.


class _Sample(NamedTuple):
    rows: int  # That passed the filters.
    largest: int  # The rows of its largest group.
    groups: int
    once: int  # The groups of one row.
    twice: int

    def groups_in(self, rows: float) -> float:
        """Chao's estimate, which rests on the rare groups, so that common ones do not sway it."""
        unseen = self.once**2 / (2 * (self.twice + 1))
        return self.groups - (unseen and unseen * math.expm1(-max(0, rows / self.rows - 1) * self.once / unseen))


async def reduces(
    groups: tuple[str, ...], source: Fragment, distributor: Distributor, groups_a_row: float = MOST_GROUPS_A_ROW
) -> bool:
    """Whether a task has far fewer groups than rows. A scan is sampled to see; anything else is assumed to."""
    if not (sample := await _sample(groups, source, distributor)):
        return True
    rows = source.rows / distributor.width * sample.rows / SAMPLE_ROWS
    return sample.groups_in(rows) <= rows * groups_a_row


async def has_light_groups(groups: tuple[str, ...], source: Fragment, distributor: Distributor) -> bool:
    """Whether a sample shows every group to be a small part of a task's rows. Without one, no."""
    sample = await _sample(groups, source, distributor)
    return sample is not None and sample.largest <= sample.rows * LIGHT_SHARE / distributor.width


async def _sample(groups: tuple[str, ...], source: Fragment, distributor: Distributor) -> _Sample | None:
    scanned = all(isinstance(node, Scan | Filter | Project) for node in source.node.walk())
    if source.rows < WORTH_SAMPLING_ROWS or not scanned or distributor.builder.calls_python(source.node):
        return None
    names = distributor.names
    key, size = names.typed(SqlType.parse("UBIGINT")), names.typed(BIGINT)
    hashes = Project(_first_rows(source.node), {key: call("hash", *map(ref, groups))})
    rare = (Call("count_star", filter=compare(ref(size), "=", Literal(times))) for times in "12")
    calls = {names.typed(SqlType.parse("HUGEINT")): Call("sum", (ref(size),))}
    calls |= {names.typed(BIGINT): each for each in (Call("max", (ref(size),)), Call("count_star"), *rare)}
    counts = Aggregate(Aggregate(hashes, (key,), {size: Call("count_star")}), (), calls)
    measured = await distributor.measure(distributor.plain(Fragment(counts, 1), SAMPLE))
    if not measured.inline:  # EXPLAIN runs nothing.
        return None
    sample = _Sample(*(int(column[0].as_py() or 0) for column in ipc.to_table(measured.inline[0]).columns))
    return sample if sample.rows else None


def _first_rows(node: Node) -> Node:
    if isinstance(node, Scan):
        return Limit(replace(node, whole=True, first_split=True), SAMPLE_ROWS)
    return node.with_inputs([_first_rows(child) for child in node.inputs])
