"""What must be chosen for an exchange before its size is known. These rest on guesses, which err high."""

from math import ceil, sqrt

from cutline_common.config.settings import MIB
from cutline_common.plan.stages import slice_bytes
from cutline_scheduler.planner.logical.nodes import Graph, Opaque, Scan
from cutline_scheduler.planner.physical.fragment import StageOutput
from cutline_scheduler.plans import Capacity, PlannedStage

GUESSED_COLUMN_BYTES = 12
_LARGE = 1024 * MIB  # Below this, runs that suit the cache are few enough.
_LONGEST_RUN = 1024 * MIB  # Well within what 32-bit offsets address.
_MANY_TASKS = 32
_BUCKETS_A_TASK = 4
_TASKS_A_SLOTFUL = 4  # A task takes up to a quarter of its slot's memory as input.
_BLOCKS_A_SLOTFUL = 20
_FEWEST_BITS, _MOST_BITS = 8, 16


def run_bytes(rows: float, columns: int) -> int:
    """With runs and ranges of this size, each range takes a good slice of each run. 0 leaves it to the executor."""
    size = _bytes(rows, columns)
    return int(min(sqrt(size * slice_bytes(columns)), _LONGEST_RUN)) if size > _LARGE else 0


def block_bytes(capacity: Capacity) -> int:
    """The largest block to read in place. A task holds one as it came and in order, beside its range."""
    return min(capacity.slot_memory // _BLOCKS_A_SLOTFUL, _LONGEST_RUN)


def may_have_many_runs(exchange: StageOutput, planned: PlannedStage, width: int) -> bool:
    """Whether planning should wait to count them."""
    producers = max(width, planned.scan_tasks)
    return producers >= _MANY_TASKS or _bytes(exchange.rows, len(exchange.columns)) > _LARGE


def bucket_bits(graph: Graph, width: int, capacity: Capacity) -> int:
    """Enough for each slot, and for the tasks that the query's sources would fill."""
    nodes = [node for tree in (graph.root, *graph.ctes) for node in tree.walk()]
    size = sum(_bytes(node.table.rows, len(node.columns)) for node in nodes if isinstance(node, Scan))
    size += sum(_bytes(node.rows, len(node.columns)) for node in nodes if isinstance(node, Opaque))
    filled = ceil(size * _TASKS_A_SLOTFUL / max(capacity.slot_memory, 64 * MIB))
    for_data = min((_BUCKETS_A_TASK * filled - 1).bit_length(), _MOST_BITS)
    return max(_FEWEST_BITS, (_BUCKETS_A_TASK * width - 1).bit_length(), for_data)


def _bytes(rows: float, columns: int) -> float:
    return rows * columns * GUESSED_COLUMN_BYTES
