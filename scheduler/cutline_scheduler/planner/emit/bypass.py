"""A stage that only filters and projects one input gives DuckDB just the columns that it computes with.

The others stay in Arrow. That spares a copy of each string, and the query if nothing is computed.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cutline_common.plan.records import Column
from cutline_common.plan.scans import DECODED_ROWS
from cutline_common.plan.window_chains import ComputeStep
from cutline_common.sql.expressions import ColumnRef, Expr, all_of, refs
from cutline_common.sql.types import BOOLEAN
from cutline_scheduler.planner.logical.in_lists import probed_lists
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Filter, Node, Project, Scan
from cutline_scheduler.planner.physical.exchange_types import compute_step
from cutline_scheduler.planner.physical.fragment import Read

_WIDEST_ROW = 512  # Arrow's reader counts a batch by its rows.
_UUID_TEXT = ("UUID", "VARCHAR")  # DuckDB exports both alike.


def bypass(node: Node, columns: Sequence[Column], casts: Mapping[str, Expr], names: Names) -> tuple[ComputeStep, ...]:
    """The steps that make `columns`, each by its cast of the node's. There are none if a query would do as well."""
    return _steps(node, columns, casts, names) if any(isinstance(each, Read) for each in node.walk()) else ()


def decoded(node: Node, columns: Sequence[Column], casts: Mapping[str, Expr], names: Names) -> tuple[ComputeStep, ...]:
    """The same for a scan with no filter, whose files a task may then read without DuckDB."""
    *above, scan = node.walk()
    if not isinstance(scan, Scan) or scan.whole or not scan.wanted or not all(isinstance(n, Project) for n in above):
        return ()
    if not all(
        (type_.survives_arrow and not type_.is_nested) or type_.kind == "UUID" for type_ in names.types(scan.columns)
    ):
        return ()
    narrow = scan.table.rows >= DECODED_ROWS and scan.table.work(scan.wanted.values()) <= _WIDEST_ROW * scan.table.rows
    return _steps(node, columns, casts, names) if narrow else ()


def _steps(node: Node, columns: Sequence[Column], casts: Mapping[str, Expr], names: Names) -> tuple[ComputeStep, ...]:
    if not (flat := _flattened(node)):
        return ()
    outputs, conditions = flat
    copies, computed, uuids = {}, {}, []
    for column in columns:
        value = outputs[column.name]
        if isinstance(value, ColumnRef) and names.type(value.name).exchanged.sql == column.type:
            copies[column.name] = value.name
        elif isinstance(value, ColumnRef) and names.type(value.name).kind == "UUID" and column.type in _UUID_TEXT:
            copies[column.name] = value.name
            uuids.append(column.name)
        else:
            computed[column.name] = casts[column.name].substitute(outputs)
    spares_copy = any(names.type(column).decoded_bytes is None for column in copies.values())
    if (computed or conditions) and not spares_copy:
        return ()
    steps = [replace(compute_step(copies, computed, names, None), uuids=tuple(uuids))]
    if conditions:
        keep, used = names.typed(BOOLEAN), (*copies.values(), *steps[0].reads)
        steps.insert(0, compute_step({name: name for name in used}, {keep: all_of(conditions)}, names, keep))
    return tuple(steps)


def _flattened(node: Node) -> tuple[Mapping[str, Expr], tuple[Expr, ...]] | None:
    """Its columns and its one filter, over the columns of its leaf, if no expression builds on another."""
    if isinstance(node, Read | Scan):
        return refs(node.columns), ()
    if not isinstance(node, Project | Filter) or not (below := _flattened(node.input)):
        return None
    outputs, conditions = below
    evaluated = [expr for expr in node.expressions if not isinstance(expr, ColumnRef) or isinstance(node, Filter)]
    if probed_lists(evaluated) or any(expr.volatile or expr.calls_python for expr in evaluated):
        return None
    if not all(isinstance(outputs[column], ColumnRef) for expr in evaluated for column in expr.columns):
        return None
    if isinstance(node, Project):
        return {name: expr.substitute(outputs) for name, expr in node.outputs.items()}, conditions
    return None if conditions else (outputs, tuple(expr.substitute(outputs) for expr in node.conditions))
