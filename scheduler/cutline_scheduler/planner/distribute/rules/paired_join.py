"""A join of two scans whose files lie in about the order of the key, as orders and their lines do.

Each task takes a split of one side, which leads, and the row groups of the other that could hold its keys. So nothing
is shuffled or broadcast. Some rows of the side that follows go to two tasks, so it must be one that may be copied.
"""

from dataclasses import replace
from math import ceil

from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.join_sides import COPIES_LEFT, COPIES_RIGHT, joined, traced, with_scans
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Follows, Join, JoinCondition, Scan, is_deterministic
from cutline_scheduler.planner.physical.fragment import Fragment
from cutline_scheduler.planner.physical.scan_splits import scan_splits

_MOST_SHARES = 3  # A task may read so many times an even share of the side that follows,
_MOST_OF_ALL = 0.7  # and this much of all of it.
_MEMORY_PER_BYTE = 4


def paired_join(
    node: Join, keys: list[JoinCondition], left: Fragment, right: Fragment, distributor: Distributor
) -> Fragment | None:
    """None unless the statistics show that the tasks would read little twice."""
    if not distributor.settings.read_in_place or node.kind not in COPIES_LEFT | COPIES_RIGHT:
        return None
    left_leads = node.kind in COPIES_RIGHT
    side = right if left_leads else left
    if not is_deterministic(side.node):
        return None
    for key in keys:
        probe, build = _source(left, key.left, distributor.names), _source(right, key.right, distributor.names)
        if key.operator != "=" or not probe or not build:  # Statistics do not place NULLs.
            continue
        (leader, leading_key), (scan, own_key) = (probe, build) if left_leads else (build, probe)
        if scan.follows or scan.cuts or not (leader.keyed(leading_key).has_bounds and scan.keyed(own_key).has_bounds):
            continue
        fitting = ceil(build[0].work * _MEMORY_PER_BYTE / max(1, distributor.capacity.slot_memory))
        follower = replace(scan, follows=Follows(leading_key, own_key, fitting))
        following = replace(side, node=with_scans(side.node, {scan: follower}))
        result = joined(node, left, following) if left_leads else joined(node, following, right)
        scans = [leaf for leaf in result.leaves if isinstance(leaf, Scan) and not leaf.whole]
        splits = scan_splits(scans, distributor.builder.sharing(result.node))[follower]
        if max(split.rows for split in splits) <= scan.table.rows * min(_MOST_OF_ALL, _MOST_SHARES / len(splits)):
            return result
    return None


def _source(side: Fragment, column: str, names: Names) -> tuple[Scan, str] | None:
    """The shared scan that the key comes from, and its name there."""
    found = traced(side.node, column, names)
    if not found or found[0].whole or not all(type_.is_integer for type_ in found[2]):
        return None
    scan, column, _ = found
    while scan.follows and scan.follows.key == column:  # Its rows that are left have their leader's key.
        column = scan.follows.leader
        scan = next(leaf for leaf in side.leaves if isinstance(leaf, Scan) and not leaf.whole and column in leaf.wanted)
    return scan, column
