"""Takes the least, the greatest or the distinct values of a lake table's partition columns from its log."""

from dataclasses import replace

from cutline_common.ipc import to_bytes
from cutline_scheduler.planner.logical.nodes import (
    Aggregate,
    Constant,
    Filter,
    Graph,
    Node,
    Project,
    Scan,
    is_deterministic,
)


def read_partitions_from_logs(graph: Graph) -> Graph:
    if not any(isinstance(node, Scan) and node.table.snapshot.knows_bounds for node in graph.walk()):
        return graph
    return replace(graph, root=_rewritten(graph.root), ctes=tuple(map(_rewritten, graph.ctes)))


def _rewritten(node: Node) -> Node:
    ignores_repeats = isinstance(node, Aggregate) and all(
        each.function in ("min", "max") and len(each.arguments) == 1 for each in node.calls.values()
    )
    if ignores_repeats and (listed := _listed(node.inputs[0])) and is_deterministic(node):
        return node.with_inputs([listed])
    return node.with_inputs([_rewritten(child) for child in node.inputs])


def _listed(node: Node) -> Node | None:
    """Operators with the same distinct rows, which read no file."""
    if isinstance(node, Filter | Project):
        below = _listed(node.input)
        return below and node.with_inputs([below])
    if not isinstance(node, Scan) or (rows := node.table.partitions(node.wanted)) is None:
        return None
    return Constant(node.columns, to_bytes(rows), len(rows))
