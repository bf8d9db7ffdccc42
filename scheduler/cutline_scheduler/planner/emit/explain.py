"""The text of EXPLAIN: each stage, where its output goes, and its operators."""

from collections.abc import Iterable, Iterator

from cutline_common.plan.stages import Hashed, Ranged, ReadMode
from cutline_common.sql.expressions import NULL, Cast, ColumnRef, Expr, Function, Infix, Literal, Template, ref
from cutline_scheduler.planner.emit.stages import StageBuilder
from cutline_scheduler.planner.logical import nodes
from cutline_scheduler.planner.logical.calls import FunctionName, SortKey
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.physical.fragment import Read

_WIDTH = 160
_LEVELS = 8  # Of expressions that are named inside other expressions.
_READINGS = {ReadMode.RANGE: "a range", ReadMode.HASH: "some buckets", ReadMode.PART: "a part", ReadMode.WHOLE: "all"}


def describe(builder: StageBuilder) -> str:
    return "\n".join(describe_stage(builder, planned.stage.id) for planned in builder.stages)


def describe_column(names: Names, column: str) -> str:
    return _Display(names).columns([column])


def describe_stage(builder: StageBuilder, id: int) -> str:
    planned, show = builder.stages[id], _Display(builder.names)
    match planned.stage.output:
        case Ranged(keys=keys, ordering=ordering):
            output = f"range exchange on {show.keys(map(SortKey, keys, ordering))}"
            output += ", read in place" if planned.stage.in_place else ""
        case Hashed(keys=keys):
            output = f"hash exchange on {show.columns(keys)}"
        case plain:
            output = "write" if planned.stage.write else plain.purpose
    in_place = planned.stage.in_place
    splits = len(in_place.blocks) if in_place else sum(map(len, planned.splits.values()))
    lines = [_clipped(f"Stage {id}{f' ({splits} splits)' if splits > 1 else ''} -> {output}")]
    if planned.stage.merges:
        lines.append("  Merge runs")
    if planned.serial_reason:
        lines.append(f"  serial: {planned.serial_reason}")
    return "\n".join((*lines, *_operators(builder.trees[id], 1, show)))


class _Display:
    """Expressions with what people call their columns, and without the casts and quotes that only DuckDB needs."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._labels: dict[tuple[str, int], Expr] = {}

    def expressions(self, expressions: Iterable[Expr], separator: str = ", ") -> str:
        shown = (self._plain(expr, _LEVELS) for expr in expressions)
        return separator.join(each.sql[1:-1] if _is_comparison(each) else each.sql for each in shown)

    def columns(self, names: Iterable[str]) -> str:
        return self.expressions(map(ref, names))

    def keys(self, keys: Iterable[SortKey]) -> str:
        return ", ".join(self.columns([key.column]) + key.direction for key in keys)

    def _plain(self, expr: Expr, levels: int) -> Expr:
        return expr.mapped(_bare).substitute({name: self._label(name, levels) for name in expr.columns})

    def _label(self, name: str, levels: int) -> Expr:
        if (name, levels) not in self._labels:
            label = self._names.label(name) if levels else "..."
            shown = Literal(label) if isinstance(label, str) else self._plain(label, levels - 1)
            self._labels[name, levels] = Literal(shown.sql[: 2 * _WIDTH])
        return self._labels[name, levels]


def _bare(expr: Expr) -> Expr:
    match expr:
        case Cast(operand=Literal() as value) if value != NULL:
            return value
        case FunctionName():
            return Literal(expr.name)
        case Function(is_python=True):
            return _bare(Function(expr.operands, expr.name.rpartition("@")[0]))
        case Function() if expr.name.isidentifier():
            keywords = [name and f"{name} := " for name in expr.keywords or [""] * len(expr.operands)]
            first, *rest = keywords or [""]
            pieces = (f"{expr.name}({first}", *(f", {keyword}" for keyword in rest), ")")
            return Template(expr.operands, pieces) if keywords else Literal(f"{expr.name}()")
        case Function(operands=(_, _)):
            return Infix(expr.operands, expr.name)
    return expr


def _is_comparison(expr: Expr) -> bool:
    return isinstance(expr, Infix) and expr.operator != "OR"


def _operators(node: nodes.Node, depth: int, show: _Display) -> Iterator[str]:
    if line := _line(node, show):
        yield "  " * depth + _clipped(line)
    for child in node.inputs:
        yield from _operators(child, depth + bool(line), show)


def _line(node: nodes.Node, show: _Display) -> str:
    match node:
        case nodes.Scan():
            return f"Scan {'all of ' if node.whole else ''}{node.label}: {show.columns(node.columns)}"
        case Read():
            read = f"Read {_READINGS[node.reading]} of stage {node.exchange.stage}"
            read += f" and of stage {node.paired.exchange.stage}" if node.paired else ""
            made = show.columns(name for name in node.columns if name not in node.fetched)
            return f"{read}, then {type(node.operator).__name__} {made}".strip() if node.operator else read
        case nodes.Filter():
            return f"Filter {show.expressions(node.conditions, ' AND ')}"
        case nodes.Project():
            computed = [expr for expr in node.outputs.values() if not isinstance(expr, ColumnRef)]
            return f"Compute {show.expressions(computed)}" if computed else ""
        case nodes.Aggregate():
            calls = show.expressions(call.expr for call in node.calls.values())
            return " ".join(
                filter(None, ("Aggregate", calls, f"by {show.columns(node.groups)}" if node.groups else ""))
            )
        case nodes.Window():
            return f"Window {show.columns(node.calls)}"
        case nodes.Distinct():
            return f"Distinct on {show.columns(node.keys)}"
        case nodes.Sort():
            return f"Sort {show.keys(node.keys)}"
        case nodes.Limit():
            offset = f" offset {node.offset}" if node.offset else ""
            return f"Limit {'all' if node.limit is None else node.limit}{offset}"
        case nodes.Join():
            conditions = show.expressions(node.expressions, " AND ") or "every pair"
            return f"{'ASOF ' if node.asof else ''}{node.kind} join on {conditions}"
        case nodes.SetOperation():
            return node.operator
        case nodes.Opaque():
            return node.label.capitalize()
    return "Rows of the connection"


def _clipped(line: str) -> str:
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}..."
