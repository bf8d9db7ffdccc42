"""The sweep of a range join: for each interval of one side, the rows of the other that start inside it.

Both sides are sorted by group and start. A row that starts inside an interval may still end too early, if it is
empty or reversed. A tree of maxima skips those, so the time is that of the output, times a logarithm at worst.
"""

import numpy as np
from numba import types

from cutline_common.jit import compile_declared, kernel

LEAST, GREATEST = -(2**63), 2**63 - 1
# What `sweep` is to find: every pair, or only enough of them to name each interval, or each row, that has one.
EVERY_PAIR, EACH_INTERVAL, EACH_ROW = range(3)

_IN, _OUT = types.Array(types.int64, 1, "C", readonly=True), types.int64[::1]
_FLAG = types.boolean


@kernel([(_IN,)])
def maxima(ends: np.ndarray) -> np.ndarray:
    """A binary tree whose root is item 1, and whose second half is the leaves."""
    leaves = 1
    while leaves < len(ends):
        leaves *= 2
    tree = np.empty(2 * leaves, np.int64)
    for row in range(leaves):
        tree[leaves + row] = ends[row] if row < len(ends) else LEAST
    for node in range(leaves - 1, 0, -1):
        tree[node] = max(tree[2 * node], tree[2 * node + 1])
    return tree


@kernel(inline=True)
def _next_reaching(tree: np.ndarray, row: int, floor: int) -> int:
    """The first row from this one on that ends at or after `floor`, or the number of leaves."""
    leaves = len(tree) // 2
    node = leaves + row
    while tree[node] < floor:
        while node & 1:
            node >>= 1
        if not node:
            return leaves
        node += 1
    while node < leaves:
        node = 2 * node + (tree[2 * node] < floor)
    return node - leaves


@kernel([(_IN, _IN, _IN, _FLAG, _IN, _IN, _IN, _FLAG, _FLAG, types.int64, _OUT, _OUT, _OUT)])
def sweep(
    groups: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    open_end: bool,
    row_groups: np.ndarray,
    row_starts: np.ndarray,
    row_ends: np.ndarray,
    row_open_end: bool,
    ties: bool,
    wanted: int,
    state: np.ndarray,
    intervals: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Fills `intervals` and `rows` with the next pairs, and returns how many. Fewer than fit means the end.

    `row_ends` is from `maxima`. `ties` counts a row that starts with the interval. `state` starts as three zeros.
    """
    interval, first, row = state[0], state[1], state[2]
    count, found = len(row_starts), 0
    while interval < len(starts):
        group, start, end = groups[interval], starts[interval], ends[interval]
        while first < count and (
            row_groups[first] < group
            or (row_groups[first] == group and (row_starts[first] < start or (row_starts[first] == start and not ties)))
        ):
            first += 1
        row = max(row, first)
        if not (open_end and end == LEAST) and not (row_open_end and start == GREATEST):
            last, floor = end - open_end, start + row_open_end
            while row < count and row_groups[row] == group and row_starts[row] <= last:
                reaching = _next_reaching(row_ends, row, floor)
                if reaching > row:
                    row = reaching
                    continue
                if found == len(rows):
                    state[0], state[1], state[2] = interval, first, row
                    return found
                intervals[found], rows[found] = interval, row
                found += 1
                if wanted == EACH_INTERVAL:
                    break
                row += 1
                if wanted == EACH_ROW:  # Those that were skipped end too early for every later interval too.
                    first = row
        interval, row = interval + 1, 0
    state[0] = interval
    return found


def warm() -> None:
    compile_declared(__name__)
