"""Joins. ASOF and range joins have rules of their own. For the rest, in order of preference:

1. Each task reads a small side for itself, so a star join is one stage.
2. Both sides are hashed on the keys already.
3. The build side is computed and measured. If it is small, it is broadcast.
4. Both sides are shuffled on the keys, the probe side filtered first by the build side's keys.

A side that keeps its unmatched rows is never copied, or each task would output them.
"""

from dataclasses import replace

from cutline_common.config.settings import MIB
from cutline_common.plan.stages import ReadMode
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.asof import distribute_asof
from cutline_scheduler.planner.distribute.rules.hash_join import aligned, hash_keys, shuffle_join
from cutline_scheduler.planner.distribute.rules.join_pruning import distribute_sides
from cutline_scheduler.planner.distribute.rules.join_sides import (
    COPIES_LEFT,
    COPIES_RIGHT,
    joined,
    mirrored,
    worth_copying,
)
from cutline_scheduler.planner.distribute.rules.mark_join import is_plain_in, rewrite_mark_join
from cutline_scheduler.planner.distribute.rules.paired_join import paired_join
from cutline_scheduler.planner.distribute.rules.range_join import distribute_range_join
from cutline_scheduler.planner.distribute.sizing import GUESSED_COLUMN_BYTES
from cutline_scheduler.planner.logical.nodes import Join, Scan
from cutline_scheduler.planner.physical.fragment import Fragment, Ready

# Past this, reading a side in every task costs more than a stage that reads it once.
DIRECT_BYTES = 16 * MIB
_WORTH_PAIRING_BYTES = 4 * MIB


async def distribute_join(node: Join, distributor: Distributor) -> Fragment:
    left, right = await distribute_sides(node, distributor)
    if node.asof:
        return await distribute_asof(node, left, right, distributor)
    if swept := await distribute_range_join(node, left, right, distributor):
        return swept
    if small := await distributor.small(left, right):
        return joined(node, *small)
    keys = hash_keys(node, distributor)
    shuffles = bool(keys) or is_plain_in(node, distributor)
    limit = distributor.settings.broadcast_bytes if shuffles else float("inf")

    if min(map(_scanned_bytes, (left, right))) > min(limit, _WORTH_PAIRING_BYTES) > 0 and (
        paired := paired_join(node, keys, left, right, distributor)
    ):
        return paired
    if node.kind in COPIES_RIGHT and (copy := await _direct(right, left, limit, distributor)):
        return joined(node, left, copy)
    if node.kind in COPIES_LEFT and (copy := await _direct(left, right, limit, distributor)):
        return joined(mirrored(node), right, copy)
    if keys and aligned(keys, left, right):
        return joined(node, left, right)
    if not shuffles:
        return _without_keys(node, left, right, distributor)

    unfiltered_rows = right.rows
    guess = right.rows * len(right.node.columns) * GUESSED_COLUMN_BYTES
    if node.kind in COPIES_RIGHT and limit and (guess <= 8 * limit or not keys):
        exchange = distributor.plain(right, "broadcast", any_order=True)
        size = await distributor.measure(exchange)
        if size.bytes_out <= limit and worth_copying(size.rows, left, distributor):
            return joined(node, left, replace(exchange.read(ReadMode.WHOLE), rows=size.rows))
        right = replace(exchange.read(ReadMode.PART), rows=size.rows)
    if keys:
        return await shuffle_join(node, keys, left, right, unfiltered_rows, distributor)
    sides = [Ready(left), Ready(await distributor.stored(right))]
    return await distributor.distribute(rewrite_mark_join(node.with_inputs(sides), distributor))


def _scanned_bytes(side: Fragment) -> int:
    return sum(leaf.work for leaf in side.leaves if isinstance(leaf, Scan) and not leaf.whole)


async def _direct(side: Fragment, other: Fragment, limit: float, distributor: Distributor) -> Fragment | None:
    if not limit or not worth_copying(side.rows, other, distributor):
        return None
    return await distributor.repeated(side, min(limit, DIRECT_BYTES))


def _without_keys(node: Join, left: Fragment, right: Fragment, distributor: Distributor) -> Fragment:
    """With no equality, every row of one side must meet every row of the other, whatever its size."""
    if node.kind in COPIES_LEFT and (node.kind not in COPIES_RIGHT or left.rows < right.rows):
        node, left, right = mirrored(node), right, left
    if node.kind not in COPIES_RIGHT:
        return distributor.serial(
            node, [left, right], "a FULL join with no equality keeps the unmatched rows of both sides"
        )
    return joined(node, left, distributor.plain(right, "broadcast", any_order=True).read(ReadMode.WHOLE))
