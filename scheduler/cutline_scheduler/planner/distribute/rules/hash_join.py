"""A join whose sides are shuffled on their equality keys."""

from dataclasses import replace

from cutline_common.plan.stages import ReadMode
from cutline_common.sql.expressions import not_null, ref
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.hot_join import rewrite_hot_join
from cutline_scheduler.planner.distribute.rules.join_sides import (
    COPIES_LEFT,
    COPIES_RIGHT,
    DROPS_LEFT,
    DROPS_RIGHT,
    hashes_alike,
    joined,
    keeps_all_rows,
    worth_copying,
)
from cutline_scheduler.planner.logical.nodes import SAME, Filter, Join, JoinCondition, JoinKind
from cutline_scheduler.planner.physical.fragment import Fragment, Read, Ready, StageOutput
from cutline_scheduler.planner.physical.properties import Clustered, Properties
from cutline_scheduler.plans import StageStats

# A side with fewer rows is not worth spreading, however lopsided it is.
_HOT_ROWS = 1000
_ROWS_A_FILTERING_KEY = 50  # With so few keys for its rows, even a whole table may rule many out.


def hash_keys(node: Join, distributor: Distributor) -> list[JoinCondition]:
    # In a MARK join, `=` against a NULL is not a plain miss, so rows that differ in such a key must still meet.
    operators = (SAME,) if node.kind is JoinKind.MARK else (SAME, "=")
    return [c for c in node.comparisons if c.operator in operators and hashes_alike(c, distributor.names)]


def aligned(keys: list[JoinCondition], left: Fragment, right: Fragment) -> bool:
    hashes = left.properties.hashed_on, right.properties.hashed_on
    if not hashes[0] or len(hashes[0]) != len(hashes[1]):
        return False
    pairs = zip(*hashes, strict=True)
    return all(any(key.left in ours and key.right in theirs for key in keys) for ours, theirs in pairs)


async def shuffle_join(
    node: Join,
    keys: list[JoinCondition],
    left: Fragment,
    right: Fragment,
    unfiltered_rows: float,
    distributor: Distributor,
) -> Fragment:
    in_place = left.satisfies(Clustered(tuple(key.left for key in keys)))
    hashed_on = left.properties.hashed_on
    routing = [next(key for key in keys if key.left in same) for same in hashed_on] if in_place else keys
    side_by_side = not in_place and _cannot_spare_the_probe(node, left, right, distributor)
    if node.kind in DROPS_RIGHT:
        right = _without_nulls(right, [key.right for key in keys if key.operator == "="])
    build = await distributor.hashed(right, [key.right for key in routing])
    probe = await _probe(node, keys, routing, left, distributor) if side_by_side else None
    built = await distributor.measure(build)
    build = replace(build, rows=built.rows)
    if probe is None:
        if in_place and not _is_hot(built):
            return joined(node, left, build.read(ReadMode.HASH))
        small = distributor.broadcast_bytes > 0 and built.bytes_out <= distributor.broadcast_bytes
        if node.kind in COPIES_RIGHT and small and worth_copying(built.rows, left, distributor):
            return joined(node, left, build.read(ReadMode.WHOLE))
        if node.kind in DROPS_LEFT and _filters(keys, build, built, left, unfiltered_rows, distributor):
            key_set = build.read(ReadMode.WHOLE, dict.fromkeys(key.right for key in keys))
            left = joined(Join(left.node, key_set.node, JoinKind.SEMI, tuple(keys)), left, key_set)
        probe = await _probe(node, keys, routing, left, distributor)
    probed = await distributor.measure(probe)
    probe = replace(probe, rows=probed.rows)

    splits_left, splits_right = node.kind in COPIES_RIGHT, node.kind in COPIES_LEFT
    hot_left, hot_right = _is_hot(probed), _is_hot(built)
    stuck_left = hot_left and not splits_left and probed.rows * distributor.width > built.rows
    stuck_right = hot_right and not splits_right and built.rows * distributor.width > probed.rows
    if (stuck_left or stuck_right) and not node.cooled and node.kind is not JoinKind.SINGLE:
        stored = node.with_inputs([Ready(probe.read(ReadMode.PART)), Ready(build.read(ReadMode.PART))])
        return await distributor.distribute(rewrite_hot_join(stored, distributor.names))
    striped = (hot_left and splits_left, hot_right and splits_right)
    result = joined(node, _read(probe, striped[0]), _read(build, striped[1]))
    return replace(result, properties=Properties()) if any(striped) else result


def _cannot_spare_the_probe(node: Join, left: Fragment, right: Fragment, distributor: Distributor) -> bool:
    """Whether the build side is sure to be neither broadcast nor a filter, so that the other need not wait for it."""
    copies = node.kind in COPIES_RIGHT and distributor.broadcast_bytes > 0
    filters = node.kind in DROPS_LEFT and distributor.settings.key_filter_bytes > 0
    if keeps_all_rows(right):
        copies = copies and worth_copying(right.rows, left, distributor)
        filters = filters and right.rows * _ROWS_A_FILTERING_KEY <= left.rows
    return not (copies or filters)


async def _probe(
    node: Join, keys: list[JoinCondition], routing: list[JoinCondition], left: Fragment, distributor: Distributor
) -> StageOutput:
    if node.kind in DROPS_LEFT:
        left = _without_nulls(left, [key.left for key in keys if key.operator == "="])
    return await distributor.hashed(left, [key.left for key in routing])


def _is_hot(size: StageStats) -> bool:
    return size.hot and size.rows >= _HOT_ROWS


def _read(exchange: StageOutput, splittable: bool) -> Fragment:
    return replace(
        exchange.read(ReadMode.HASH), node=Read(exchange, ReadMode.HASH, exchange.columns, splittable=splittable)
    )


def _without_nulls(side: Fragment, columns: list[str]) -> Fragment:
    return side.then(Filter(side.node, tuple(not_null(ref(column)) for column in columns))) if columns else side


def _filters(
    keys: list[JoinCondition],
    build: StageOutput,
    built: StageStats,
    left: Fragment,
    unfiltered_rows: float,
    distributor: Distributor,
) -> bool:
    """Whether the build side's keys are few, and likely to rule out much of the probe side."""
    limit = distributor.settings.key_filter_bytes
    key_bytes = built.bytes_out * len(keys) / len(build.columns)
    selective = built.rows * 2 <= unfiltered_rows or built.rows * _ROWS_A_FILTERING_KEY <= left.rows
    return limit > 0 and key_bytes <= limit and selective and built.rows * distributor.width <= left.rows
