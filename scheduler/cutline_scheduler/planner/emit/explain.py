"""The text of EXPLAIN: each stage, where its output goes, and its operators."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from cutline_common.plan.reports import OperatorProfile
from cutline_common.plan.stages import Files, Hashed, Plain, Ranged, ReadMode, Slice
from cutline_common.plan.window_chains import WindowChain
from cutline_common.plan.windows import Windows
from cutline_common.sql.expressions import ColumnRef, Expr
from cutline_scheduler.planner.emit.display import Display, clipped, columns_in
from cutline_scheduler.planner.emit.labels import Labels
from cutline_scheduler.planner.emit.stages import StageBuilder
from cutline_scheduler.planner.logical import nodes
from cutline_scheduler.planner.logical.calls import SortKey
from cutline_scheduler.planner.physical.fragment import Read, is_shared
from cutline_scheduler.plans import FOR_THE_PLANNER, SAMPLE

_READINGS = {ReadMode.RANGE: "a range", ReadMode.HASH: "some buckets", ReadMode.PART: "a part", ReadMode.WHOLE: "all"}
_VERBS: dict[type, str] = {
    nodes.Filter: "filter",
    nodes.Aggregate: "aggregate",
    nodes.Window: "window",
    nodes.Distinct: "distinct",
    nodes.Sort: "sort",
    nodes.Limit: "limit",
    nodes.Join: "join",
}
_OPERATOR_VERBS = {
    "Slice": "limit",
    "Windows": "window",
    "WindowChain": "window",
    "WindowSummary": "window carries",
    "RangeJoin": "range join",
    "CrossingIntervals": "find long intervals",
    "Asof": "asof join",
    "AsofSummary": "asof carries",
}
# What a word in the name of one of DuckDB's operators says that it may stand for.
_KINDS: dict[str, tuple[type, ...]] = {
    "JOIN": (nodes.Join,),
    "CROSS_PRODUCT": (nodes.Join,),
    "GROUP_BY": (nodes.Aggregate, nodes.Distinct),
    "AGGREGATE": (nodes.Aggregate,),
    "WINDOW": (nodes.Window,),
    "FILTER": (nodes.Filter,),
    "ORDER_BY": (nodes.Sort,),
    "LIMIT": (nodes.Limit,),
    "TOP_N": (nodes.Sort,),
}


def describe(builder: StageBuilder, labels: Labels) -> str:
    return "\n".join(StageText(builder, planned.stage.id, labels).outline() for planned in builder.stages)


class StageText:
    """A stage in words."""

    def __init__(self, builder: StageBuilder, id: int, labels: Labels) -> None:
        self._builder = builder
        self._planned, self._tree = builder.stages[id], builder.trees[id]
        self._labels = labels
        self._show = Display(labels)
        self._lines: dict[nodes.Node, str] = {}

    def title(self) -> str:
        """What it does, in the order in which rows pass: "scan trades, join, aggregate"."""
        stage = self._planned.stage
        if stage.merges:
            return "merge runs"
        if stage.output == Plain(FOR_THE_PLANNER):
            return "find the files to scan"
        if self._sampled:
            return clipped(f"sample {self._labels.short_table(self._sampled)}")
        verbs = list(dict.fromkeys(filter(None, self._verbs(self._tree))))
        verbs = [verb for verb in verbs if verb != "filter"] or verbs
        if stage.in_place:
            verbs = [verb.replace("scan", "survey", 1) for verb in verbs]
        if not verbs and any(isinstance(leaf, Read) and leaf.reading is ReadMode.RANGE for leaf in self._leaves):
            verbs = ["sort"]
        moves = "read" if isinstance(stage.output, Plain) else "repartition"
        return clipped(", ".join(verbs + ["write"] * bool(stage.write)) or moves)

    def destination(self) -> str:
        stage = self._planned.stage
        match stage.output:
            case Ranged(keys=keys, ordering=ordering):
                where = f"range exchange on {self._show.keys(map(SortKey, keys, ordering))}"
                return where + ", read in place" * bool(stage.in_place)
            case Hashed(keys=keys):
                return f"hash exchange on {self._show.columns(keys)}"
            case Plain("broadcast") if self._readings == {ReadMode.PART}:
                return "measured, too large to broadcast"
            case plain:
                return "write" if stage.write else plain.purpose

    def outline(self) -> str:
        stage, reason = self._planned.stage, self._planned.serial_reason
        splits = len(stage.in_place.blocks) if stage.in_place else self._planned.scan_tasks
        lines = [clipped(f"Stage {stage.id}{f' ({splits} splits)' if splits > 1 else ''} -> {self.destination()}")]
        if stage.merges:
            lines.append("  Merge runs")
        if reason:
            lines.append(f"  serial: {reason}")
        if self._sampled:
            (limit,) = (node for node in self._tree.walk() if isinstance(node, nodes.Limit))
            what = f"the first {limit.limit:,} rows of {self._labels.table(self._sampled)}"
            return "\n".join((*lines, clipped(f"  Sample {what}, to estimate the sizes of groups")))
        return "\n".join((*lines, *self._operators(self._tree, 1)))

    def column(self, name: str) -> str:
        """As DuckDB names it in an error, which is without its table."""
        label = self._labels.names.label(name)
        return label if isinstance(label, str) else self._show.columns([name])

    def name_operator(self, operator: OperatorProfile) -> str:
        """One of DuckDB's operators as its line of the outline, or else in DuckDB's own words."""
        leaves = [self._inputs[name] for name in operator.inputs if name in self._inputs]
        if leaves:
            return clipped(" or ".join(dict.fromkeys(map(self._filtered, leaves))))
        kinds = next((kinds for word, kinds in _KINDS.items() if word in operator.type), ())
        columns = columns_in(operator.detail)
        fits = {node: _likeness(columns, node) for node in self._tree.walk() if isinstance(node, kinds)}
        if "AGGREGATE" in operator.type or "GROUP_BY" in operator.type:
            grouped = "GROUP_BY" in operator.type
            fits = {node: fit for node, fit in fits.items() if _has_groups(node) == grouped}
        best = [node for node, fit in fits.items() if fit == max(fits.values())]
        # DuckDB makes joins and filters of its own, so one of those must have a column in common.
        if len(best) == 1 and (fits[best[0]] or not isinstance(best[0], nodes.Join | nodes.Filter)):
            return self._line(best[0]).replace("Sort", "Top rows by", operator.type == "TOP_N")
        return clipped(f"{operator.type.replace('_', ' ').capitalize()} {self._show.text(operator.detail)}".strip())

    @cached_property
    def _leaves(self) -> list[nodes.Node]:
        return [node for node in self._tree.walk() if not node.inputs and not isinstance(node, nodes.Opaque)]

    @cached_property
    def _inputs(self) -> dict[str, nodes.Node]:
        """The stage's inputs begin with its leaves, from left to right."""
        return {each.name: leaf for each, leaf in zip(self._planned.stage.inputs, self._leaves, strict=False)}

    @cached_property
    def _sampled(self) -> nodes.Scan | None:
        scans = (leaf for leaf in self._leaves if isinstance(leaf, nodes.Scan))
        return next(scans) if self._planned.stage.output == Plain(SAMPLE) else None

    @property
    def _readings(self) -> set[ReadMode]:
        reads = (node for tree in self._builder.trees for node in tree.walk() if isinstance(node, Read))
        return {read.reading for read in reads if read.exchange.stage == self._planned.stage.id}

    def _verbs(self, node: nodes.Node) -> Iterator[str]:
        for child in node.inputs[:1]:  # A join's other side is the smaller.
            yield from self._verbs(child)
        match node:
            case nodes.Scan():
                yield f"scan {self._labels.short_table(node)}"
            case Read(operator=operator) if operator:
                yield _OPERATOR_VERBS.get(type(operator).__name__, type(operator).__name__.lower())
            case nodes.Opaque():
                yield node.label
            case nodes.SetOperation():
                yield node.operator.lower()
            case _:
                yield _VERBS.get(type(node), "")

    def _operators(self, node: nodes.Node, depth: int) -> Iterator[str]:
        if line := self._line(node):
            yield "  " * depth + line
        for child in node.inputs:
            yield from self._operators(child, depth + bool(line))

    def _filtered(self, leaf: nodes.Node) -> str:
        """A leaf and the filter above it, which DuckDB runs as one."""
        line = self._source(leaf) if isinstance(leaf, nodes.Scan) else self._line(leaf)
        above = (node for node in self._tree.walk() if isinstance(node, nodes.Filter) and node.input is leaf)
        return line + "".join(f" where {self._show.expressions(node.conditions, ' AND ')}" for node in above)

    def _line(self, node: nodes.Node) -> str:
        if node not in self._lines:
            self._lines[node] = clipped(self._words(node))
        return self._lines[node]

    def _words(self, node: nodes.Node) -> str:
        show, names = self._show, self._labels.names
        match node:
            case nodes.Scan():
                stored = [name for name, at in node.wanted.items() if isinstance(at, int)] or node.columns
                return f"{self._source(node)}: {', '.join(str(names.label(name)) for name in stored) or 'no column'}"
            case Read():
                return self._read(node)
            case nodes.Filter():
                return f"Filter {show.expressions(node.conditions, ' AND ')}"
            case nodes.Project():
                computed = [(name, expr) for name, expr in node.outputs.items() if self._is_the_user_s(expr)]
                return f"Compute {show.definitions(computed)}" if computed else ""
            case nodes.Aggregate():
                return self._aggregate(node)
            case nodes.Window():
                return f"Window {self._defined(node.calls)}"
            case nodes.Distinct():
                return f"Distinct on {show.columns(node.keys)}"
            case nodes.Sort():
                return f"Sort {show.keys(node.keys)}"
            case nodes.Limit():
                return _limit(node.limit, node.offset)
            case nodes.Join():
                conditions = show.expressions(node.expressions, " AND ") or "every pair"
                return f"{'ASOF ' if node.asof else ''}{node.kind} join on {conditions}"
            case nodes.SetOperation():
                return node.operator
            case nodes.Opaque():
                return node.label.capitalize()
        assert isinstance(node, nodes.Constant)
        return f"{node.rows:,} {'row' if node.rows == 1 else 'rows'} from the scheduler"

    def _is_the_user_s(self, expr: Expr) -> bool:
        """Whether it computes more than a copy, or the last step of an aggregate that was merged."""
        finishes = bool(expr.columns) and self._labels.names.steps.keys() >= expr.columns
        return not isinstance(expr, ColumnRef) and not finishes

    def _defined(self, columns: Iterable[str]) -> str:
        labels = {name: self._labels.names.label(name) for name in columns}
        return ", ".join(
            label if isinstance(label, str) else self._show.definitions([(name, label)])
            for name, label in labels.items()
        )

    def _source(self, scan: nodes.Scan) -> str:
        input = next(each for each in self._planned.stage.inputs if self._inputs.get(each.name) is scan)
        assert isinstance(input.source, Files)
        splits = [input.source.whole] if input.source.whole else self._planned.splits.get(input.name, ())
        if in_place := self._planned.stage.in_place:
            splits = [block.split for blocks in in_place.blocks for block in blocks]
        snapshot, notes = scan.table.snapshot, []
        read = len({part.file.path for split in splits for part in split.parts})
        listed = len({each.file.path for each in snapshot.files})
        if listed > 1 or snapshot.unlisted:
            notes.append(f"{read:,} of {listed:,} files" if read < listed else f"{read:,} files")
        if snapshot.unlisted:
            notes.append(f"{len(snapshot.unlisted):,} more folders skipped")
        if scan.whole and any(map(is_shared, self._leaves)):
            notes.append("whole in each task")
        if key := scan.follows.leader if scan.follows else scan.cuts and scan.cuts.key:
            notes.append(f"by each task's range of {self._show.columns([key])}")
        return f"Scan {self._labels.aliased_table(scan)}" + (f" ({', '.join(notes)})" if notes else "")

    def _read(self, node: Read) -> str:
        read = f"Read {_READINGS[node.reading]} of stage {node.exchange.stage}"
        read += f" and of stage {node.paired.exchange.stage}" if node.paired else ""
        match node.operator:
            case None:
                return read
            case Slice(offset=offset, limit=limit):
                return f"{read}, then {_limit(limit, offset)}"
            case Windows() | WindowChain():
                made = self._defined(name for name in node.columns if name not in node.fetched)
                return f"{read}, then {type(node.operator).__name__} {made}".strip()
        return f"{read}, then {type(node.operator).__name__}"

    def _aggregate(self, node: nodes.Aggregate) -> str:
        groups = self._show.columns(node.groups)
        if not node.calls:
            return f"Group by {groups or '()'}"
        steps = self._labels.names.steps
        if steps.keys() >= node.calls.keys():
            words = f"{steps[next(iter(node.calls))]} aggregate {self._defined(node.calls)}"
        else:
            words = f"Aggregate {self._show.definitions((name, call.expr) for name, call in node.calls.items())}"
        return f"{words} by {groups}" if groups else words


def _limit(limit: int | None, offset: int) -> str:
    return f"Limit {'all' if limit is None else limit}" + (f" offset {offset}" if offset else "")


def _has_groups(node: nodes.Node) -> bool:
    return not isinstance(node, nodes.Aggregate) or bool(node.groups)


def _likeness(columns: frozenset[str], node: nodes.Node) -> float:
    own = frozenset(column for expr in node.expressions for column in expr.columns)
    return len(own & columns) / len(own | columns) if own or columns else 1
