"""Joins. In order of preference:

1. Each task reads a small side for itself, so a star join is one stage.
2. Both sides are hashed on the keys already.
3. The build side is computed and measured. If it is small, it is broadcast.
4. Both sides are shuffled on the keys, the probe side filtered first by the build side's keys.

A side that keeps its unmatched rows is never copied, or each task would output them.
"""

from dataclasses import replace

from cutline_common.program import Reading
from cutline_common.settings import MIB
from cutline_scheduler.planner.nodes import Join
from cutline_scheduler.planner.placed import Placed, Ready
from cutline_scheduler.planner.placer import GUESSED_COLUMN_BYTES, Placer
from cutline_scheduler.planner.rules.asof import place_asof
from cutline_scheduler.planner.rules.hash_join import aligned, hash_keys, shuffle_join
from cutline_scheduler.planner.rules.join_sides import COPIES_LEFT, COPIES_RIGHT, joined, mirrored, worth_copying
from cutline_scheduler.planner.rules.mark_join import is_plain_in, rewrite_mark_join

# Past this, reading a side in every task costs more than a stage that reads it once.
DIRECT_BYTES = 16 * MIB


async def place_join(node: Join, placer: Placer) -> Placed:
    left, right = await placer.place_all(node.inputs)
    if node.asof:
        return await place_asof(node, left, right, placer)
    if small := await placer.small(left, right):
        return joined(node, *small)
    keys = hash_keys(node, placer)
    shuffles = bool(keys) or is_plain_in(node, placer)
    limit = placer.settings.broadcast_bytes if shuffles else float("inf")

    if node.kind in COPIES_RIGHT and (copy := await _direct(right, left, limit, placer)):
        return joined(node, left, copy)
    if node.kind in COPIES_LEFT and (copy := await _direct(left, right, limit, placer)):
        return joined(mirrored(node), right, copy)
    if keys and aligned(keys, left, right):
        return joined(node, left, right)
    if not shuffles:
        return _without_keys(node, left, right, placer)

    unfiltered_rows = right.rows
    guess = right.rows * len(right.node.columns) * GUESSED_COLUMN_BYTES
    if node.kind in COPIES_RIGHT and limit and (guess <= 8 * limit or not keys):
        sent = placer.plain(right, "broadcast", any_order=True)
        size = await placer.measure(sent)
        if size.bytes_out <= limit and worth_copying(size.rows, left, placer):
            return joined(node, left, replace(sent.read(Reading.WHOLE), rows=size.rows))
        right = replace(sent.read(Reading.PART), rows=size.rows)
    if keys:
        return await shuffle_join(node, keys, left, right, unfiltered_rows, placer)
    sides = [Ready(left), Ready(await placer.stored(right))]
    return await placer.place(rewrite_mark_join(node.with_inputs(sides), placer))


async def _direct(side: Placed, other: Placed, limit: float, placer: Placer) -> Placed | None:
    if not limit or not worth_copying(side.rows, other, placer):
        return None
    return await placer.repeated(side, min(limit, DIRECT_BYTES))


def _without_keys(node: Join, left: Placed, right: Placed, placer: Placer) -> Placed:
    """With no equality, every row of one side must meet every row of the other, whatever its size."""
    if node.kind in COPIES_LEFT and (node.kind not in COPIES_RIGHT or left.rows < right.rows):
        node, left, right = mirrored(node), right, left
    if node.kind not in COPIES_RIGHT:
        return placer.serial(node, [left, right], "a FULL join with no equality keeps the unmatched rows of both sides")
    return joined(node, left, placer.plain(right, "broadcast", any_order=True).read(Reading.WHOLE))
