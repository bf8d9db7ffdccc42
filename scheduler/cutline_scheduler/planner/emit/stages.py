"""Turns the operators of a stage into the program that executors run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec
import pyarrow as pa

from cutline_common.config.settings import Settings
from cutline_common.ipc import to_bytes
from cutline_common.plan.asof import Asof
from cutline_common.plan.functions import FunctionKind, PythonFunction
from cutline_common.plan.range_joins import RangeJoin
from cutline_common.plan.records import Column
from cutline_common.plan.scans import Split, WholeTable
from cutline_common.plan.stages import (
    Block,
    Branch,
    Files,
    InlineRows,
    InPlace,
    Input,
    Output,
    Plain,
    Ranged,
    ReadMode,
    Shuffle,
    Stage,
    unique_name,
)
from cutline_common.plan.window_chains import WindowChain
from cutline_common.plan.writes import Write
from cutline_common.sql.expressions import Cast, Expr, ref
from cutline_common.sql.quoting import identifier
from cutline_common.sql.representable import ARROW
from cutline_scheduler.planner.emit import branches
from cutline_scheduler.planner.emit.branches import NamedInput
from cutline_scheduler.planner.emit.bypass import bypass, decoded
from cutline_scheduler.planner.emit.unique_groups import of_unique_rows
from cutline_scheduler.planner.logical import printer
from cutline_scheduler.planner.logical.in_lists import LongList, probed_lists
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import (
    SAME,
    Aggregate,
    Constant,
    Distinct,
    Filter,
    Join,
    Node,
    Opaque,
    Project,
    Scan,
    SetOperation,
    Sort,
    Window,
    is_deterministic,
)
from cutline_scheduler.planner.physical.exchange_types import restored
from cutline_scheduler.planner.physical.fragment import Read, StageOutput, is_shared
from cutline_scheduler.planner.physical.scan_splits import scan_splits
from cutline_scheduler.plans import PlannedStage, StageStats
from cutline_scheduler.sources.splits import Sharing


class Setup(NamedTuple):
    """What a query that runs whole needs beside its text."""

    statements: tuple[str, ...] = ()
    tables: tuple[WholeTable, ...] = ()


class StageBuilder:
    def __init__(self, names: Names, setup: Setup, settings: Settings, slots: int) -> None:
        self.names = names
        self._setup = setup
        self._settings = settings
        self._slots = slots
        self.stages: list[PlannedStage] = []
        self.trees: list[Node] = []
        self.measures: Mapping[int, StageStats] = {}  # Of the stages that have ended.

    def add(
        self, node: Node, output: Output, serial_reason: str | None, *, any_order: bool, write: Write | None = None
    ) -> int:
        """Plan a stage, and return its id. A result keeps its types; any other output is cast to its exchange types."""
        columns, casts = self._leaving(node.columns, final=output == Plain("result") and not write)
        printed = Project(node, casts) if any(expr.sql != name for name, expr in casts.items()) else node
        leaves = _Leaves(self, node)
        named = branches.with_named_inputs(printed, leaves.name)
        counted = any(map(_chosen_by_size, node.walk()))
        named = named if counted else leaves.dividing(named)
        inputs = (*leaves.inputs, *leaves.beside.values(), *map(_list_input, _lists(node)))
        select = bypass(node, columns, casts, self.names) or branches.query(named)
        setup, tables = Setup() if self.stages else self._setup  # A query that runs whole is the first stage.
        stage = Stage(
            len(self.stages), inputs, select, columns, output, write, setup, self._branches(named), tables=tables
        )
        if steps := decoded(node, columns, casts, self.names):
            stage = msgspec.structs.replace(stage, decoded=steps)
        if counted:
            stage = msgspec.structs.replace(stage, counted=frozenset(each.name for each in leaves.inputs))
        if isinstance(select, str) and (functions := self._called(select, *setup)):
            stage = msgspec.structs.replace(stage, functions=functions)
        repeatable = is_deterministic(node) and (any_order or not any(map(_reorders, node.walk())))
        reason = serial_reason or leaves.serial_reason
        rows = sum(map(_source_rows, node.walk())) if reason else 0
        self.stages.append(
            PlannedStage(stage, leaves.splits(), frozenset(leaves.splittable), reason, repeatable, scan_rows=rows)
        )
        self.trees.append(node)
        return stage.id

    def add_survey(self, node: Node, output: Ranged, blocks: tuple[Block, ...], block_bytes: int) -> int:
        """Plan a stage that writes nothing, and describes the blocks of the node's one scan to those who read them."""
        (leaf,) = (each for each in node.walk() if isinstance(each, Scan))
        id = self.add(node, output, None, any_order=False)
        planned = self.stages[id]
        stage, (input,) = planned.stage, planned.stage.inputs
        assert isinstance(stage.select, str)
        filtered = any(isinstance(each, Filter) for each in node.walk())
        if len(output.keys) > 1:  # Statistics say nothing of how the later keys go with the first.
            blocks = tuple(Block(block.split) for block in blocks)
        tasks = min(len(planned.splits[input.name]), len(blocks))
        shares = tuple(blocks[task * len(blocks) // tasks : (task + 1) * len(blocks) // tasks] for task in range(tasks))
        scan = leaf.table.scan(leaf.wanted)
        in_place = InPlace(
            input.name, scan, stage.select, stage.columns, output.keys, output.ordering, shares, block_bytes, filtered
        )
        self.stages[id] = replace(planned, stage=msgspec.structs.replace(stage, in_place=in_place), splits={})
        return id

    def add_merge(self, exchange: StageOutput, tasks: int) -> int:
        """Plan a stage whose output is that one's, in so many runs."""
        columns = tuple(column.name for column in self.stages[exchange.stage].stage.columns)
        id = self.add(Read(exchange, ReadMode.PART, columns), exchange.output, None, any_order=False)
        stage = msgspec.structs.replace(self.stages[id].stage, merges=True)
        self.stages[id] = replace(self.stages[id], stage=stage, tasks=tasks, supersedes=exchange.stage)
        return id

    def _leaving(self, names: tuple[str, ...], *, final: bool) -> tuple[tuple[Column, ...], dict[str, Expr]]:
        """The columns as they leave a stage, and the expression that makes each so."""
        columns, casts = [], {}
        for at, (name, type_) in enumerate(zip(names, self.names.types(names), strict=True), 1):
            if final and not self._settings.exact_types:
                sent, casts[name] = type_, ARROW.checked(ref(name), type_, str(at))
            else:
                sent = type_.spelled if final else type_.exchanged
                casts[name] = ref(name) if sent == type_ else Cast(ref(name), sent)
            columns.append(Column(name, sent.sql))
        return tuple(columns), casts

    def _called(self, *texts: str) -> tuple[PythonFunction, ...]:
        scalar = (each for each in self.names.functions.values() if each.kind is not FunctionKind.WINDOW)
        return tuple(each for each in scalar if any(identifier(each.stand_in) in text for text in texts))

    def _branches(self, named: Node) -> dict[int, Branch]:
        if not any(isinstance(each, NamedInput) and each.branch for each in named.walk()):
            return {}
        found = {}
        for number, tree in branches.by_branch(named, self.names).items():
            inputs = [each.name for each in tree.walk() if isinstance(each, NamedInput)]
            found[number] = Branch(branches.query(tree), frozenset([*inputs, *(each.name for each in _lists(tree))]))
        return found

    def exchanged(self, columns: Iterable[str]) -> tuple[Column, ...]:
        """The columns as they are in an exchange."""
        return tuple(Column(name, self.names.type(name).exchanged.sql) for name in columns)

    def sharing(self, root: Node) -> Sharing:
        """How the tasks of this stage share its scans. What they read whole counts as far as it has been measured."""
        whole = (node.exchange.stage for node in root.walk() if isinstance(node, Read) and not is_shared(node))
        copied = sum(self.measures[stage].bytes_out for stage in whole if stage in self.measures)
        copied += sum(node.work for node in root.walk() if isinstance(node, Scan) and node.whole)
        return Sharing(self._settings.split_bytes, self._slots, copied, self.calls_python(root))

    def calls_python(self, *roots: Node) -> bool:
        texts = (expr.sql for root in roots for node in root.walk() for expr in node.expressions)
        return bool(self.names.functions and self._called(*texts))


class _Leaves:
    """Makes an input of each leaf. A leaf that is used twice is read twice."""

    def __init__(self, builder: StageBuilder, root: Node) -> None:
        self._builder = builder
        self._sharing = builder.sharing(root)
        self.inputs: list[Input] = []
        self.beside: dict[str, Input] = {}  # What operators read, and the SQL does not.
        self._shared: dict[int, dict[Scan, str]] = {}  # Each branch's scans, with their names.
        self.splittable: set[str] = set()
        self.serial_reason: str | None = None

    def name(self, leaf: Node, branch: int) -> NamedInput:
        name, names = f"input{len(self.inputs)}", self._builder.names
        if isinstance(leaf, Scan):
            columns = tuple(Column(column, names.type(column).sql) for column in leaf.columns)
            self.inputs.append(Input(name, columns, self._files(name, leaf, branch), branch))
            return NamedInput(leaf, name, name, branch)
        assert isinstance(leaf, Read | Constant)
        source = InlineRows(leaf.ipc) if isinstance(leaf, Constant) else self._shuffle(name, leaf, branch)
        self.inputs.append(Input(name, self._builder.exchanged(leaf.columns), source, branch))
        return NamedInput(leaf, name, self._restored(leaf, name), branch)

    def dividing(self, node: Node) -> Node:
        """The named tree, in which each aggregate that may gain by it takes its input's unique rows apart."""
        match node:
            case Aggregate(input=NamedInput(leaf=Read() as read, name=name) as named):
                if not (outputs := of_unique_rows(node, read, self._builder.names, self._builder.measures)):
                    return node
                at = [each.name for each in self.inputs].index(name)
                source = msgspec.structs.replace(self.inputs[at].source, unique_keys=read.exchange.keys)
                self.inputs[at] = msgspec.structs.replace(self.inputs[at], source=source)
                unique = Project(replace(named, sql=self._restored(read, unique_name(name))), outputs)
                # A SetOperation's sides would be branches, with tasks of their own.
                return Opaque((node, unique), ("", " UNION ALL ", ""), node.columns, "aggregate")
        return node.with_inputs([self.dividing(each) for each in node.inputs])

    def _restored(self, leaf: Node, relation: str) -> str:
        values = Project(leaf, {column: restored(column, self._builder.names) for column in leaf.columns})
        return f"({printer.query(values, lambda _: relation)})" if any(values.expressions) else relation

    def splits(self) -> dict[str, tuple[Split, ...]]:
        return {
            names[scan]: splits
            for names in self._shared.values()
            for scan, splits in scan_splits(list(names), self._sharing).items()
        }

    def _files(self, name: str, leaf: Scan, branch: int) -> Files:
        scan = leaf.table.scan(leaf.wanted)
        if leaf.first_split:
            return Files(scan, leaf.table.splits(leaf.wanted, leaf.pruning, self._sharing)[0])
        if leaf.whole:
            return Files(scan, leaf.table.whole(leaf.wanted, leaf.pruning))
        self._shared.setdefault(branch, {})[leaf] = name
        self.serial_reason = self.serial_reason or leaf.table.serial_reason
        return Files(scan)

    def _shuffle(self, name: str, leaf: Read, branch: int) -> Shuffle:
        exchanged = self._builder.exchanged
        if leaf.splittable:
            self.splittable.add(name)
        for other in leaf.beside:
            columns = exchanged(other.columns)
            self.beside[other.input_name] = Input(other.input_name, columns, self._read(other, ReadMode.WHOLE, columns))
        shuffle = self._read(leaf.exchange, leaf.reading, exchanged(leaf.fetched))
        if leaf.reading is not ReadMode.RANGE:
            return msgspec.structs.replace(shuffle, operator=leaf.operator)
        output = leaf.exchange.output
        assert isinstance(output, Ranged)
        paired = None
        if leaf.paired:
            paired = f"{name}_paired"
            source = self._shuffle(paired, leaf.paired, branch)
            self.beside[paired] = Input(paired, source.columns, source, branch)
        return msgspec.structs.replace(
            shuffle, keys=exchanged(output.keys), ordering=output.ordering, operator=leaf.operator, paired=paired
        )

    def _read(self, exchange: StageOutput, reading: ReadMode, columns: tuple[Column, ...]) -> Shuffle:
        return Shuffle(exchange.stage, reading, columns, in_place=self._builder.stages[exchange.stage].stage.in_place)


def _lists(root: Node) -> Iterable[LongList]:
    return probed_lists(expr for node in root.walk() for expr in node.expressions)


def _list_input(items: LongList) -> Input:
    column = Column("item", "BLOB" if items.items.type == pa.binary() else "VARCHAR")
    return Input(items.name, (column,), InlineRows(to_bytes(pa.table({"item": items.items}))))


def _source_rows(node: Node) -> int:
    if isinstance(node, Scan):
        return int(node.table.rows)
    return node.rows if isinstance(node, Opaque) and not node.children else 0


def _chosen_by_size(node: Node) -> bool:
    """Whether it is a join for which DuckDB would pick nested loops, if it took an input for a single row."""
    if not isinstance(node, Join) or not node.comparisons:
        return False
    return node.asof or not any(each.operator in ("=", SAME) for each in node.comparisons)


def _reorders(node: Node) -> bool:
    """DuckDB does not promise the order of these operators' rows, or of their ties: it changes when they spill."""
    if isinstance(node, SetOperation):
        return node.operator != "UNION ALL"
    if isinstance(node, Aggregate):
        return bool(node.groups)
    if isinstance(node, Read):  # Nor do these operators: theirs depends on the executor's memory.
        operator = node.operator
        return isinstance(operator, RangeJoin | WindowChain) or (isinstance(operator, Asof) and operator.keeps_right)
    return isinstance(node, Join | Distinct | Sort | Window)
