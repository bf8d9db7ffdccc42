"""The splits of the scans that the tasks of one branch share. One leads, and any others follow it."""

from collections.abc import Sequence
from dataclasses import replace

from cutline_common.plan.scans import Split
from cutline_scheduler.planner.logical.nodes import Scan
from cutline_scheduler.sources.splits import Sharing


def scan_splits(scans: Sequence[Scan], sharing: Sharing) -> dict[Scan, tuple[Split, ...]]:
    """Each gets as many, and a task takes the same one of each."""
    (first,) = (scan for scan in scans if not scan.follows)
    sharing = replace(
        sharing,
        paired_work=sum(scan.work for scan in scans if scan.follows),
        least_tasks=max((scan.follows.least_tasks for scan in scans if scan.follows), default=1),
    )
    if first.cuts:
        splits = {first: first.keyed(first.cuts.key).cut(first.cuts.values)}
    else:
        splits = {first: first.table.splits(first.wanted, first.pruning, sharing)}
    leaders = [first]
    for leader in leaders:
        for scan in scans:
            if scan.follows and scan.follows.leader in leader.wanted:
                splits[scan] = scan.keyed(scan.follows.key).following(leader.keyed(scan.follows.leader), splits[leader])
                leaders.append(scan)
    return splits
