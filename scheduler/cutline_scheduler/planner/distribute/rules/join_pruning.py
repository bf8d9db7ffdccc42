"""Rules out the files of a lake table by the keys of a join's small side, which may be a subquery's one value.

The small side is planned first. One task compares its keys with each file's range, and the planner waits to hear
which files hold a match. Only then is the other side planned, without the rest.
"""

from dataclasses import dataclass, replace

from cutline_common import ipc
from cutline_common.config.settings import MIB
from cutline_common.plan.stages import ReadMode
from cutline_common.sql.types import SqlType
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.join_sides import (
    DIRECT_BYTES,
    DROPS_LEFT,
    DROPS_RIGHT,
    hashes_alike,
    mirrored,
    picks_rows,
    traced,
    with_scans,
)
from cutline_scheduler.planner.distribute.waiting import together
from cutline_scheduler.planner.logical.nodes import (
    SAME,
    Constant,
    Join,
    JoinCondition,
    JoinKind,
    Node,
    Opaque,
    Scan,
    is_deterministic,
)
from cutline_scheduler.planner.physical.fragment import Fragment
from cutline_scheduler.plans import FOR_THE_PLANNER
from cutline_scheduler.sources.pruning import FileRanges

_LEAST_WORK = MIB  # A smaller table is read before another stage could start.
_FEW_KEYS = 10_000
_MOST_KEYS = 5_000_000
_ROWS_A_KEY = 10  # Of the table, for the keys to be worth sorting.
_PICKED_SHARE = 10  # Such a filter is taken to leave one row in so many.
_OPERATORS = ("=", SAME, "<", "<=", ">", ">=")


@dataclass(frozen=True)
class _Target:
    scan: Scan
    comparison: JoinCondition  # With the scan's column on the left.
    ranges: FileRanges


async def distribute_sides(node: Join, distributor: Distributor) -> list[Fragment]:
    """The left and the right."""
    lefts = _targets(node, distributor) if node.kind in DROPS_LEFT else []
    rights = _targets(_swapped(node), distributor) if node.kind in DROPS_RIGHT else []
    if not (lefts or rights):
        return await distributor.distribute_all(node.inputs)
    if _rows(lefts) >= _rows(rights):
        return await _pruned(node.left, node.right, lefts, distributor)
    return (await _pruned(node.right, node.left, rights, distributor))[::-1]


def _swapped(node: Join) -> Join:
    """Only its sides and comparisons are of use."""
    return mirrored(replace(node, kind=JoinKind.INNER))


def _rows(targets: list[_Target]) -> int:
    return max((each.scan.table.rows for each in targets), default=-1)


def _targets(node: Join, distributor: Distributor) -> list[_Target]:
    """The scans under the left side that the right one might prune."""
    targets = []
    for comparison in () if node.asof else node.comparisons:
        found = traced(node.left, comparison.left, distributor.names)
        if not found or comparison.operator not in _OPERATORS or not hashes_alike(comparison, distributor.names):
            continue
        scan, column, casts = found
        table, at = scan.table, scan.wanted[column]
        if not table.snapshot.knows_bounds or not isinstance(at, int) or distributor.names.collation(comparison.left):
            continue
        if table.work(scan.wanted.values()) > _LEAST_WORK and (ranges := table.ranges(at, casts)):
            targets.append(_Target(scan, comparison, ranges))
    # If its stage were lost and run again, the side must give the keys that the files were chosen by.
    return targets if targets and all(map(is_deterministic, (node.right, *distributor.ctes))) else []


async def _pruned(large: Node, small: Node, targets: list[_Target], distributor: Distributor) -> list[Fragment]:
    side = await distributor.distribute(small)
    most = min(_MOST_KEYS, max(_FEW_KEYS, _rows(targets) // _ROWS_A_KEY))
    few = side.rows <= most * (_PICKED_SHARE if picks_rows(side) else 1)
    keys = await distributor.repeated(side, DIRECT_BYTES) if few else None
    if few and not keys:
        exchange = distributor.plain(side)
        rows = (await distributor.measure(exchange)).rows
        side = replace(exchange.read(ReadMode.PART), rows=rows)
        if rows <= _MOST_KEYS:
            keys = exchange.read(ReadMode.WHOLE, dict.fromkeys(each.comparison.right for each in targets))
    if keys:
        tables = {each.scan: each.scan.table for each in targets}
        found = await together(*(_matching_files(each, keys, distributor) for each in targets))
        for each, files in zip(targets, found, strict=True):
            if files is not None:
                tables[each.scan] = tables[each.scan].narrowed({*files, *each.ranges.unknown})
        large = with_scans(large, {scan: replace(scan, table=table) for scan, table in tables.items()})
    return [await distributor.distribute(large), side]


async def _matching_files(target: _Target, keys: Fragment, distributor: Distributor) -> list[int] | None:
    """None if they are too many to be reported."""
    names, key, operator = distributor.names, target.comparison.right, target.comparison.operator
    file, low, high = names.typed(SqlType.parse("INTEGER"), "file"), *(names.typed(names.type(key)) for _ in "lh")
    rows = target.ranges.known.rename_columns([file, low, high])
    if operator in ("=", SAME):
        # Going down through the keys and the files' lows, the last key seen is the least that a file could hold.
        pieces = (
            f"SELECT {file} FROM (SELECT {file}, {high}, {low} AS place, NULL AS key FROM ",
            f" UNION ALL SELECT DISTINCT NULL, NULL, {key}, {key} FROM ",
            f") QUALIFY {file} IS NOT NULL AND (min(key) OVER (ORDER BY place DESC NULLS LAST, {file} NULLS FIRST "
            f"ROWS UNBOUNDED PRECEDING) <= {high}"
            + (f" OR bool_or({file} IS NULL AND key IS NULL) OVER ())" if operator == SAME else ")"),
        )
    else:
        bound, extreme = (low, "max") if "<" in operator else (high, "min")
        pieces = (f"SELECT {file} FROM ", f" WHERE {bound} {operator} (SELECT {extreme}({key}) FROM ", ")")
    children = (Constant((file, low, high), ipc.to_bytes(rows), len(rows)), keys.keeping([key]).node)
    matches = Opaque(children, pieces, (file,), "find the files that may match")
    measured = await distributor.measure(
        distributor.plain(Fragment(matches, len(rows)), FOR_THE_PLANNER, any_order=True)
    )
    if measured.inline is None:
        return None
    return [number for stream in measured.inline for number in ipc.to_table(stream).column(0).to_pylist()]
