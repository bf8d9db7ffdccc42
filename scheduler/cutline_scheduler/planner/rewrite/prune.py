"""Drops the columns that nothing reads and the sorts whose order nothing sees, so that neither is shuffled."""

from collections import Counter, defaultdict
from dataclasses import replace

from cutline_common.sql.expressions import Expr, columns_in
from cutline_scheduler.planner.logical.calls import ORDER_BLIND
from cutline_scheduler.planner.logical.nodes import (
    Aggregate,
    Distinct,
    Filter,
    Graph,
    Join,
    Limit,
    Node,
    Project,
    Reference,
    Scan,
    SetOperation,
    Sort,
    Window,
    keep,
    rename,
)


def prune(graph: Graph) -> Graph:
    pruner = _Pruner(graph)
    root = pruner.prune(graph.root, set(graph.result), ordered=True)
    ctes = list(graph.ctes)
    for index in reversed(range(len(ctes))):  # Every use of a CTE comes after it.
        if index in pruner.shared:
            ctes[index] = pruner.prune(ctes[index], pruner.shared[index], ordered=True)
    return replace(graph, root=root, ctes=tuple(ctes))


class _Pruner:
    def __init__(self, graph: Graph) -> None:
        self._ctes = graph.ctes
        self._uses = Counter(node.cte for node in graph.walk() if isinstance(node, Reference))
        self.shared: defaultdict[int, set[str]] = defaultdict(set)

    def prune(self, node: Node, needed: set[str], *, ordered: bool) -> Node:
        pruned = self._below(node, needed, ordered)
        return keep(pruned, (name for name in pruned.columns if name in needed))

    def _below(self, node: Node, needed: set[str], ordered: bool) -> Node:
        match node:
            case Scan():
                return replace(node, wanted={name: place for name, place in node.wanted.items() if name in needed})
            case Reference():
                renames = {name: inner for name, inner in node.renames.items() if name in needed}
                if self._uses[node.cte] == 1:
                    return self._below(rename(self._ctes[node.cte], renames), needed, ordered)
                self.shared[node.cte].update(renames.values())
                return replace(node, renames=renames)
            case Project():
                outputs = {name: expr for name, expr in node.outputs.items() if name in needed}
                project = Project(self._below(node.input, columns_in(outputs.values()), ordered), outputs)
                return project if any(project.expressions) else keep(project.input, outputs)
            case Filter():
                source = self._below(node.input, needed | columns_in(node.conditions), ordered)
                return Filter(_narrowed(source, node.conditions), node.conditions)
            case Sort() if not ordered:
                return self._below(node.input, needed, False)
            case Sort():
                return self._over(node, needed | {key.column for key in node.keys}, ordered=False)
            case Limit():
                # The limit's rule looks for a sort directly beneath it.
                return node.with_inputs([self._below(node.input, needed, True)])
            case Distinct():
                used = needed | set(node.keys)
                if _is_distinct(node.input, node.keys):
                    return self._below(node.input, needed, ordered)
                if used == set(node.keys):
                    return self._below(Aggregate(node.input, node.keys, {}), needed, ordered)
                return self._over(node, used | {key.column for key in node.order}, ordered=not node.order)
            case Aggregate():
                calls = {name: call for name, call in node.calls.items() if name in needed}
                if not calls and not node.groups:  # It still makes one row.
                    calls = dict(list(node.calls.items())[:1])
                used = set(node.groups).union(*(call.columns for call in calls.values()))
                sees_order = any(call.function not in ORDER_BLIND and not call.order for call in calls.values())
                return self._over(replace(node, calls=calls), used, ordered=sees_order)
            case Window():
                windows = {name: call for name, call in node.calls.items() if name in needed}
                if not windows:
                    return self._below(node.input, needed, ordered)
                used = (needed - windows.keys()).union(*(call.columns for call in windows.values()))
                sees_order = any(not call.order for call in windows.values())
                return self._over(replace(node, calls=windows), used, ordered=sees_order)
            case Join():
                used = needed | columns_in(node.expressions)
                # Of tied right rows, an ASOF join takes the last.
                sides = ((node.left, False), (node.right, node.asof))
                return node.with_inputs([self.prune(side, used & set(side.columns), ordered=o) for side, o in sides])
            case SetOperation(operator="UNION ALL"):
                kept = [name for name in node.columns if name in needed]
                return node.with_inputs([keep(self._below(child, set(kept), ordered), kept) for child in node.children])
        return node.with_inputs(
            [keep(self._below(child, set(child.columns), True), child.columns) for child in node.inputs]
        )

    def _over(self, node: Node, used: set[str], *, ordered: bool) -> Node:
        return node.with_inputs(
            [self.prune(child, used & set(child.columns), ordered=ordered) for child in node.inputs]
        )


def _is_distinct(node: Node, keys: tuple[str, ...]) -> bool:
    """DuckDB writes a DISTINCT above each INTERSECT and EXCEPT, whose rows differ already."""
    return isinstance(node, SetOperation) and not node.operator.endswith("ALL") and set(node.columns) <= set(keys)


def _narrowed(node: Node, conditions: tuple[Expr, ...]) -> Node:
    """Tell a scan of the filters above it. DuckDB puts those on Hive keys in one of their own, beneath the rest."""
    if isinstance(node, Scan):
        usable = (condition for condition in conditions if condition.columns <= node.wanted.keys())
        return replace(node, conditions=(*node.conditions, *usable))
    if isinstance(node, Filter | Project):
        return node.with_inputs([_narrowed(node.input, conditions)])
    return node
