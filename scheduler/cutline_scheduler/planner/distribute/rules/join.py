"""Joins. ASOF and range joins have rules of their own. For the rest, in order of preference:

1. Both sides are hashed on the keys already.
2. Both sides' files lie in the order of a key, and each task reads the same range of both.
3. Each task reads a small side for itself, so a star join is one stage.
4. The build side is computed and measured. If it is small, it is broadcast.
5. Both sides are shuffled on the keys, the probe side filtered first by the build side's keys.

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
    direct_copy,
    joined,
    keeps_all_rows,
    mirrored,
    picks_rows,
    worth_copying,
)
from cutline_scheduler.planner.distribute.rules.mark_join import is_plain_in, rewrite_mark_join
from cutline_scheduler.planner.distribute.rules.paired_join import paired_join
from cutline_scheduler.planner.distribute.rules.range_join import distribute_range_join
from cutline_scheduler.planner.distribute.sizing import GUESSED_COLUMN_BYTES
from cutline_scheduler.planner.logical.nodes import Filter, Join, JoinKind, Scan
from cutline_scheduler.planner.physical.fragment import Fragment, Ready

_WORTH_PAIRING_BYTES = 4 * MIB
_MOST_GUESSED_BYTES = 512 * MIB
_FAR_LIGHTER = 4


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
    limit = distributor.broadcast_bytes if shuffles else float("inf")

    if keys and aligned(keys, left, right):
        return joined(node, left, right)
    worth_pairing = limit and min(map(_scanned_bytes, (left, right))) > min(limit, _WORTH_PAIRING_BYTES)
    if worth_pairing and (paired := paired_join(node, keys, left, right, distributor)):
        return paired
    if node.kind in COPIES_RIGHT and (copy := await direct_copy(right, left, limit, distributor)):
        return joined(node, left, copy)
    if node.kind in COPIES_LEFT and (copy := await direct_copy(left, right, limit, distributor)):
        # DuckDB chose the side to hash, knowing the filters. That stands unless it is plainly the larger.
        stands = keys and (right.rows <= left.rows or any(isinstance(each, Filter) for each in right.node.walk()))
        return joined(node, copy, right) if stands else joined(mirrored(node), right, copy)
    if not shuffles:
        return _without_keys(node, left, right, distributor)

    if node.kind is JoinKind.INNER and _is_far_lighter(left, right) and _may_be_copied(left, right, distributor):
        node, left, right = mirrored(node), right, left
        keys = hash_keys(node, distributor)
    unfiltered_rows = right.rows
    if node.kind in COPIES_RIGHT and limit and (_may_be_copied(right, left, distributor) or not keys):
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


def _guessed_bytes(side: Fragment) -> float:
    return side.rows * len(side.node.columns) * GUESSED_COLUMN_BYTES


def _is_far_lighter(side: Fragment, other: Fragment) -> bool:
    """Whether it is one filtered table, narrow enough to be the better one to move though it may have more rows."""
    return picks_rows(side) and _guessed_bytes(side) * _FAR_LIGHTER <= _guessed_bytes(other)


def _may_be_copied(side: Fragment, other: Fragment, distributor: Distributor) -> bool:
    """Whether that is likely enough to store it unhashed, which costs another pass if it proves too large."""
    limit = distributor.broadcast_bytes
    if keeps_all_rows(side):
        return _guessed_bytes(side) <= limit and worth_copying(side.rows, other, distributor)
    return _guessed_bytes(side) <= min(8 * limit, _MOST_GUESSED_BYTES)


def _without_keys(node: Join, left: Fragment, right: Fragment, distributor: Distributor) -> Fragment:
    """With no equality, every row of one side must meet every row of the other, whatever its size."""
    if node.kind in COPIES_LEFT and (node.kind not in COPIES_RIGHT or left.rows < right.rows):
        node, left, right = mirrored(node), right, left
    if node.kind not in COPIES_RIGHT:
        return distributor.serial(
            node, [left, right], "a FULL join with no equality keeps the unmatched rows of both sides"
        )
    return joined(node, left, distributor.plain(right, "broadcast", any_order=True).read(ReadMode.WHOLE))
