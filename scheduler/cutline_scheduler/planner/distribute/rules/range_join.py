"""A join on two opposite inequalities: a point in an interval, an overlap, or a band.

Both sides are ranged on (equality keys, start) under the same cuts. `docs/internals/joins.md` has the stages.
"""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from cutline_common.plan.ordering import SortField
from cutline_common.plan.range_joins import CrossingIntervals, CrossingMatches, IntervalSide, RangeJoin
from cutline_common.plan.stages import Ranged, ReadMode
from cutline_common.sql.expressions import Cast, Expr, Literal, all_of, columns_in, compare, not_null, ref
from cutline_common.sql.types import BIGINT
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.join_sides import COPIES_LEFT, COPIES_RIGHT, mirrored
from cutline_scheduler.planner.distribute.rules.range_bands import from_own_times
from cutline_scheduler.planner.distribute.rules.range_conditions import Overlap, overlap_of, with_bands
from cutline_scheduler.planner.distribute.waiting import together
from cutline_scheduler.planner.logical.calls import Call, SortKey
from cutline_scheduler.planner.logical.in_lists import probed_lists
from cutline_scheduler.planner.logical.names import Computed, Names
from cutline_scheduler.planner.logical.nodes import Aggregate, Filter, Join, JoinKind, Node, Opaque, extend
from cutline_scheduler.planner.physical.exchange_types import hash_key, range_key, restored
from cutline_scheduler.planner.physical.fragment import Fragment, Read, Ready, StageOutput

# For each kind, the `IntervalSide.alone` of its left and its right side.
_ALONE: dict[JoinKind, tuple[bool | None, bool | None]] = {
    JoinKind.INNER: (None, None),
    JoinKind.LEFT: (False, None),
    JoinKind.RIGHT: (None, False),
    JoinKind.FULL: (False, False),
    JoinKind.SEMI: (True, None),
    JoinKind.ANTI: (False, None),
    JoinKind.RIGHT_SEMI: (None, True),
    JoinKind.RIGHT_ANTI: (None, False),
}
_WITH_PAIRS = (JoinKind.INNER, JoinKind.LEFT, JoinKind.RIGHT, JoinKind.FULL)
# Trying a row against so few others is quicker than sorting it.
_FEW_CANDIDATES = 32
_ONE_TASK_PAIRS = 10**8  # Small inputs with no more than this are left to DuckDB, however it joins them.
_COPIED_ROWS = 500_000


async def distribute_range_join(
    node: Join, left: Fragment, right: Fragment, distributor: Distributor
) -> Fragment | None:
    """None if it is no range join, or if another way is quicker."""
    names = distributor.names
    if node.kind not in _ALONE:
        return None
    join = node.with_inputs([Ready(left), Ready(right)])
    if not overlap_of(join, names):
        join = with_bands(join, names)
    if not (overlap := overlap_of(join, names)):
        return None
    # Only in an inner join can the stage's own SQL test the pairs.
    if node.kind is not JoinKind.INNER and (
        probed_lists(overlap.residual)
        or any(each.volatile or each.calls_python or each.is_constant for each in overlap.residual)
    ):
        return None
    if await _has_few_candidates(node.kind, overlap, left, right, distributor):
        return None
    if overlap.before.left == overlap.after.left:
        join = mirrored(join)
        overlap = overlap_of(join, names) or overlap
    join, overlap = await from_own_times(join, overlap, distributor)
    return (await _swept(join, overlap, distributor)).keeping(node.columns)


async def _has_few_candidates(
    kind: JoinKind, overlap: Overlap, left: Fragment, right: Fragment, distributor: Distributor
) -> bool:
    """Whether a side is small enough to copy, and has few rows for each equality key."""
    if await distributor.small(left, right) and (
        await _rows(left, distributor) * await _rows(right, distributor) <= _ONE_TASK_PAIRS
    ):
        return True
    limit = distributor.settings.broadcast_bytes
    sides = [(right, [key.right for key in overlap.keys])] if kind in COPIES_RIGHT else []
    sides += [(left, [key.left for key in overlap.keys])] if kind in COPIES_LEFT else []
    if not limit or not sides:
        return False
    side, keys = min(sides, key=lambda each: each[0].rows)
    if side.rows <= _FEW_CANDIDATES:
        return True
    lopsided = side.rows <= min(_COPIED_ROWS, max(left.rows, right.rows) / 4)
    if not keys or not lopsided or not (copy := await distributor.repeated(side, limit)):
        return False
    count = distributor.names.typed(BIGINT, "rows of the key")
    counts = Aggregate(copy.node, tuple(dict.fromkeys(keys)), {count: Call("count_star")})
    crowded = Filter(counts, (compare(ref(count), ">", Literal(str(_FEW_CANDIDATES))),))
    return not (await distributor.measure(distributor.plain(Fragment(crowded, 0).keeping([count])))).rows


async def _rows(side: Fragment, distributor: Distributor) -> float:
    """A closer guess, if its rows come from one stage, which has been measured."""
    (leaf, *others), inner = side.leaves, side.node.walk()
    if others or not isinstance(leaf, Read) or any(isinstance(node, Opaque) for node in inner):
        return side.rows
    return min(side.rows, (await distributor.measure(leaf.exchange)).rows)


async def _swept(node: Join, overlap: Overlap, distributor: Distributor) -> Fragment:
    names = distributor.names
    described = [_side(node, place, overlap, names) for place in (0, 1)]
    sides = [side for _, side in described]
    fragments = await distributor.distribute_all(rows for rows, _ in described)
    # Files that are sorted by time stay where they are, and each task matches the keys.
    in_order = any(distributor.lies_in_order(rows, side.start) for rows, side in zip(fragments, sides, strict=True))
    routed = 0 if in_order else len(overlap.keys)
    exchanges = await together(*(_ranged(*each, routed, distributor) for each in zip(fragments, sides, strict=True)))

    def applied(
        operator: RangeJoin | CrossingIntervals | CrossingMatches,
        made: Sequence[str],
        beside: Sequence[StageOutput] = (),
        place: int = 0,
    ) -> Fragment:
        """Every stage reads both exchanges, so that all have the same cuts."""
        ours, theirs = exchanges[place], exchanges[1 - place]
        return ours.apply(operator, ours.columns, made, beside, Read(theirs, ReadMode.RANGE, theirs.columns))

    beside = []
    for place, side in enumerate(sides):
        if side.start != side.end:
            made = (*exchanges[place].columns, names.typed(BIGINT, "number of the interval"))
            crossing = applied(CrossingIntervals(side, place), made, place=place)
            beside.append(_sorted(crossing, (*side.keys[:routed], side.end), distributor))
            sides[place] = msgspec.structs.replace(side, crossing=beside[-1].input_name)

    # A key that is compared by its hash must be compared again.
    residual = (*overlap.residual, *(key.expr for key in overlap.keys if not names.type(key.left).is_routable))
    join = RangeJoin((sides[0], sides[1]), node.kind in _WITH_PAIRS)
    if residual and node.kind is not JoinKind.INNER:
        used = sorted(columns_in(residual))
        predicate = all_of(residual).substitute({name: restored(name, names) for name in used})
        join, residual = msgspec.structs.replace(join, predicate=predicate.sql, predicate_columns=tuple(used)), ()
    if any(side.crossing and side.alone is not None for side in sides):
        numbers = (names.typed(BIGINT, "number of a matched interval"),)
        beside.append(_sorted(applied(CrossingMatches(join), numbers, beside), numbers, distributor))
        join = msgspec.structs.replace(join, matched=beside[-1].input_name)
    result = replace(applied(join, node.columns, beside), rows=max(each.rows for each in fragments))
    return result.then(Filter(result.node, residual)) if residual else result


def _side(node: Join, place: int, overlap: Overlap, names: Names) -> tuple[Node, IntervalSide]:
    """One input with the columns that the sweep compares, and which those are."""
    rows, computed = node.inputs[place], Computed(names)
    starting, ending = (overlap.after, overlap.before) if place else (overlap.before, overlap.after)
    *keys, start, end = (each.right if place else each.left for each in (*overlap.keys, starting, ending))

    def time(column: str) -> Expr:
        return range_key(column, names) if names.type(column) == overlap.type else Cast(ref(column), overlap.type)

    start, end = computed.column(time(start)), computed.column(time(end))
    required = (*(name for name, key in zip(keys, overlap.keys, strict=True) if key.operator == "="), start, end)
    hashed = tuple(computed.column(hash_key(key, names)) for key in keys)
    side = IntervalSide(hashed, start, end, required, "=" not in ending.operator, _ALONE[node.kind][place])
    return extend(rows, computed.outputs), side


async def _ranged(rows: Fragment, side: IntervalSide, routed: int, distributor: Distributor) -> StageOutput:
    if side.alone is not False:  # Or NULLs, which are all peers, might crowd one range.
        rows = rows.then(Filter(rows.node, tuple(not_null(ref(name)) for name in dict.fromkeys(side.required))))
    keys = [SortKey(name, SortField()) for name in (*side.keys[:routed], side.start)]
    return await distributor.ranged(rows, keys, peers_matter=True)


def _sorted(rows: Fragment, keys: tuple[str, ...], distributor: Distributor) -> StageOutput:
    """A stage that is never merged, since its readers tell its tasks apart."""
    output = Ranged(keys, (SortField(),) * len(keys), True)
    stage = distributor.builder.add(rows.node, output, None, any_order=False)
    return StageOutput(stage, rows.node.columns, output, 0, keys)
