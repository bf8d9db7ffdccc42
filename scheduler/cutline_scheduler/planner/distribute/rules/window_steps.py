"""The steps that a task runs for a chain of windows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cutline_common.plan.ordering import SortField
from cutline_common.plan.records import Column
from cutline_common.plan.stages import ReadMode
from cutline_common.plan.window_chains import PythonStep, SortStep, Step, WindowChain, WindowStep
from cutline_common.plan.windows import WindowFunction, Windows
from cutline_common.sql.expressions import Cast, ColumnRef, Expr, all_of, ref, refs
from cutline_common.sql.types import BLOB, VARCHAR, SqlType
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.window_calls import Translator, distinct_order
from cutline_scheduler.planner.distribute.rules.window_joins import covers_partition
from cutline_scheduler.planner.logical.calls import Call, SortKey
from cutline_scheduler.planner.logical.names import Computed
from cutline_scheduler.planner.logical.nodes import Filter, Project, Unary, Window, extend
from cutline_scheduler.planner.physical.exchange_types import compute_step, range_key
from cutline_scheduler.planner.physical.fragment import Fragment, Read, StageOutput
from cutline_scheduler.planner.physical.properties import Properties

_INTEGER = SqlType.parse("INTEGER")


class StepBuilder:
    """Raises Declined, but never for a Python call."""

    def __init__(self, chain: Sequence[Unary], partition: Sequence[str], distributor: Distributor) -> None:
        self._distributor, self._names = distributor, distributor.names
        self._chain, self._hashed_on = chain, partition
        self.keys = Computed(self._names)  # Made before the exchange.
        self.numbered: dict[str, str] = {}
        self._partition = [self._key(column) for column in partition]  # These go through every step.
        self.steps: list[Step] = []
        self._sorted = Properties()
        for node in chain:
            if isinstance(node, Window):
                self._window(node)
                continue
            if isinstance(node, Project):
                self._compute(node.outputs)
            elif isinstance(node, Filter):
                keep = self._names.define(condition := all_of(node.conditions))
                self._compute({**refs(node.columns), keep: condition}, keep)
            self._sorted = self._sorted.after(node)

    async def exchange(self, source: Fragment) -> StageOutput:
        keyed = replace(source, node=extend(source.node, self.keys.outputs))
        return await self._distributor.hashed(keyed, self._hashed_on)

    def over(self, exchange: StageOutput) -> Fragment:
        operator = WindowChain(self.numbered, tuple(self.steps))
        volatile = tuple(expr for node in self._chain for expr in node.expressions if expr.volatile)
        read = Read(exchange, ReadMode.HASH, exchange.columns, operator, self._chain[-1].columns, evaluates=volatile)
        properties = Properties.hashed(exchange.keys)
        for each in self._chain:
            properties = properties.after(each)
        return Fragment(read, exchange.rows, properties)

    def _key(self, column: str) -> str:
        key = self.keys.column(range_key(column, self._names))
        if self._names.type(key).exchanged not in (VARCHAR, BLOB):
            return key
        self.numbered[number := self._names.typed(_INTEGER, "partition")] = key
        return number

    def _compute(self, outputs: Mapping[str, Expr], keep: str | None = None) -> None:
        outputs = {**refs(self._partition), **outputs}
        copies = {name: expr.name for name, expr in outputs.items() if isinstance(expr, ColumnRef)}
        computed = {name: expr for name, expr in outputs.items() if name not in copies}
        casts = {name: Cast(expr, self._names.type(name).exchanged) for name, expr in computed.items()}
        self.steps.append(compute_step(copies, casts, self._names, keep))

    def _window(self, node: Window) -> None:
        translator, exchanged = Translator(self._distributor), self._distributor.builder.exchanged
        by_order: defaultdict[tuple[SortKey, ...], list[WindowFunction]] = defaultdict(list)
        python: defaultdict[tuple[SortKey, ...], dict[str, Call]] = defaultdict(dict)
        for name, window in node.calls.items():
            if window.call.python:
                python[distinct_order(window)][name] = window.call
            elif covers_partition(window) and (whole := translator.whole(name, window.call)):
                by_order[()].append(whole)
            else:
                order, call = translator.translate(name, window)
                by_order[order].append(call)
        orders = sorted({**python, **by_order}, key=len)
        routed = Computed(self._names)
        keys = {key.column: routed.column(range_key(key.column, self._names)) for order in orders for key in order}
        columns = list(node.input.columns)
        for extra in filter(None, (translator.computed.outputs, routed.outputs)):
            self._compute({**refs(columns), **extra})
            columns += extra
        for order in orders:
            sorted_by = (*self._partition, *(keys[key.column] for key in order))
            ordering = (*(SortField() for _ in self._partition), *(key.field for key in order))
            if self._sorted.order[: len(order)] != order or not any(isinstance(s, SortStep) for s in self.steps):
                self.steps.append(SortStep(sorted_by, ordering))
                self._sorted = replace(self._sorted, order=order)
            if calls := by_order[order]:
                windows, made = Windows(len(self._partition), tuple(calls)), [call.name for call in calls]
                passed = exchanged(dict.fromkeys([*self._partition, *columns]))
                self.steps.append(WindowStep(windows, exchanged(sorted_by), ordering, passed, exchanged(made)))
                columns += made
            for name, python_call in python[order].items():
                self._python(name, python_call, columns)
                columns.append(name)

    def _python(self, name: str, call: Call, columns: Sequence[str]) -> None:
        assert call.python
        arguments, texts = [], Computed(self._names)
        for argument in call.arguments:
            type_ = self._names.type_of(argument)
            given = type_.given_to_python
            column = argument.sql if type_.spelled == type_.exchanged else texts.column(Cast(argument, type_.spelled))
            arguments.append(Column(column, "" if given == type_.spelled else given.sql))
        if texts.outputs:
            self._compute({**refs(columns), **texts.outputs})
        type_ = self._names.type(name)
        made = name if type_.survives_arrow else self._names.typed(type_.given_to_python, call.python.name)
        step = PythonStep(
            call.python, tuple(self._partition), tuple(arguments), Column(made, type_.given_to_python.sql)
        )
        self.steps.append(step)
        if made != name:  # DuckDB checks the text, and spells it as any other value of the type.
            self._compute({**refs(columns), name: Cast(ref(made), type_)})
