"""GROUP BY over files that lie in about the order of a key, or of the time that a key rounds down.

Each task takes a range of that column, cut between two groups. So it has its groups whole, and nothing is shuffled.
"""

from contextlib import suppress
from dataclasses import replace

import duckdb

from cutline_common.plan.scans import Split
from cutline_common.sql.expressions import Cast, ColumnRef, Expr, Function, Literal, ref, template
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.join_sides import traced, with_scans
from cutline_scheduler.planner.logical.calls import SEES_ORDER
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Aggregate, Filter, KeyCuts, Project, Scan
from cutline_scheduler.planner.physical.fragment import Fragment
from cutline_scheduler.planner.physical.scan_splits import scan_splits
from cutline_scheduler.sources.keyed_scans import TIME_TYPES

_MOST_GROWTH = 1.15  # Of the largest split.
_ROUNDING = ("date_trunc", "datetrunc", "time_bucket")
_MICROS_A_DAY = 86_400_000_000


def with_whole_groups(node: Aggregate, source: Fragment, distributor: Distributor) -> Fragment | None:
    """The same rows, split anew. None unless the statistics show that the tasks would stay about as even."""
    if node.sets is not None or distributor.settings.partitions or not distributor.settings.read_in_place:
        return None
    groups: list[Expr] = list(map(ref, node.groups))
    below = source.node
    while isinstance(below, Filter | Project):
        groups = [group.substitute(below.outputs) for group in groups] if isinstance(below, Project) else groups
        below = below.input
    for group in groups:
        column = _ordering_column(group, distributor.names)
        if not column or not (found := traced(below, column, distributor.names)):
            continue
        scan, key, casts = found
        if casts or scan.whole or scan.follows or scan.cuts:
            continue
        if cuts := _even_cuts(node, source, scan, key, group.substitute({column: ref(key)}), distributor):
            return replace(source, node=with_scans(source.node, {scan: replace(scan, cuts=KeyCuts(key, cuts))}))
    return None


def _loses_order(node: Aggregate, splits: tuple[Split, ...]) -> bool:
    """DuckDB feeds a task's files to an aggregate in any order, whereas a shuffle keeps that of the rows."""
    shows = any(call.function in SEES_ORDER and not call.order for call in node.calls.values())
    return shows and any(len(split.parts) > 1 for split in splits)


def _ordering_column(group: Expr, names: Names) -> str | None:
    """The column whose greater values never give the expression a lesser one."""
    match group:
        case ColumnRef(name=name):
            return name
        case Cast(operand=ColumnRef(name=name)) if group.type.kind in TIME_TYPES:
            pass
        case Function(operands=(unit, ColumnRef(name=name))) if group.name in _ROUNDING and unit.is_constant:
            pass
        case _:
            return None
    return name if names.type(name).kind in TIME_TYPES else None


def _even_cuts(
    node: Aggregate, source: Fragment, scan: Scan, key: str, group: Expr, distributor: Distributor
) -> tuple[int, ...]:
    keyed = scan.keyed(key)
    if not keyed.lies_in_order:
        return ()
    scans = [leaf for leaf in source.leaves if isinstance(leaf, Scan) and not leaf.whole]
    usual = scan_splits(scans, distributor.builder.sharing(source.node))[scan]
    starts = sorted(min(keyed.bounds(part)[0] for part in split.parts) for split in usual if split.rows)
    cuts = starts[1:]
    if cuts and not isinstance(group, ColumnRef):
        cuts = _between_groups(cuts, key, group, distributor.names)
    if not (distinct := tuple(sorted({int(cut) for cut in cuts if cut > starts[0]}))):
        return ()
    splits, most_rows = keyed.cut(distinct), _MOST_GROWTH * max(split.rows for split in usual)
    return distinct if all(split.rows <= most_rows for split in splits) and not _loses_order(node, splits) else ()


def _between_groups(times: list[int], key: str, group: Expr, names: Names) -> list[int]:
    """The start of each time's group, in microseconds. Each is checked, so nothing rests on how the function rounds."""
    type_ = names.type(key)
    step = _MICROS_A_DAY if type_.kind == "DATE" else 1

    def group_at(micros: str) -> str:
        return f"epoch_us({group.substitute({key: Cast(template('make_timestamp({})', Literal(micros)), type_)})})"

    query = f"""
        SELECT cut FROM (SELECT {group_at("micros")} AS cut FROM unnest({list(map(int, times))}) AS times(micros))
        WHERE cut % {step} = 0 AND {group_at(f"cut - {step}")} < {group_at("cut")}
    """
    with suppress(duckdb.Error):  # Whether that is an error is for a task to find, on real rows.
        return [cut for (cut,) in names.connection.execute(query).fetchall()]
    return []
