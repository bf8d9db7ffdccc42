"""A bound query, which is cut into stages step by step as its job runs."""

import sys
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from cutline_common.config.settings import Settings
from cutline_common.plan.arrow_schemas import arrow_schema
from cutline_common.plan.functions import PythonFunction
from cutline_common.plan.records import Column
from cutline_common.plan.scans import WholeTable
from cutline_common.plan.stages import Plain
from cutline_common.sql.types import SqlType
from cutline_common.storage.scope import Storage
from cutline_scheduler.planner.bind.export import Parameters, Unsupported, export
from cutline_scheduler.planner.bind.lift.expressions import ExpressionLifter
from cutline_scheduler.planner.bind.lift.queries import lift
from cutline_scheduler.planner.bind.lift.stable import Moment, NeedsMoment, one_moment
from cutline_scheduler.planner.bind.python_windows import check_none_called, check_placed
from cutline_scheduler.planner.bind.respelling import respelled
from cutline_scheduler.planner.bind.single_task import checked_text, single_task
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules import RULES
from cutline_scheduler.planner.distribute.rules.limit import enough_rows
from cutline_scheduler.planner.distribute.sizing import GUESSED_COLUMN_BYTES
from cutline_scheduler.planner.distribute.waiting import Pending
from cutline_scheduler.planner.emit import explain
from cutline_scheduler.planner.emit.labels import Labels
from cutline_scheduler.planner.emit.stages import Setup, StageBuilder
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Graph, Join, Scan, is_deterministic, rename
from cutline_scheduler.planner.physical.exchange_types import moves_variant
from cutline_scheduler.planner.rewrite.limits import push_limits
from cutline_scheduler.planner.rewrite.partitions import read_partitions_from_logs
from cutline_scheduler.planner.rewrite.prune import prune
from cutline_scheduler.planner.rewrite.structs import narrow_structs
from cutline_scheduler.plans import Capacity, PlannedStage, StageStats, Step

# Plans a graph to its last stage.
Ending = Callable[[Graph, Distributor], Coroutine[Any, Any, None]]

# Rules and the printer recurse through a plan while its job runs, when it is too late to fall back to one task.
# So a plan's depth is bounded first, and the stack is given room for that depth.
_DEEPEST_PLAN = 300
_STACK_FRAMES = 16 * _DEEPEST_PLAN


@dataclass(frozen=True)
class Context:
    settings: Settings
    storage: Storage
    # Statements that give a fresh connection this one's views, macros and variables.
    setup: Callable[[], tuple[str, ...]]
    statement: str  # As the user wrote it.
    tables: Callable[[], tuple[WholeTable, ...]]  # The lake tables that have been bound.
    functions: tuple[PythonFunction, ...] = ()
    table_names: Callable[[], Mapping[str, str]] = dict  # What the user calls tables and views of files, by path.
    whole_reason: str | None = None  # Why it must not be taken apart, if the caller knows a reason.


def plan_query(connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters, context: Context) -> "Query":
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _STACK_FRAMES))
    names = Names(connection.cursor(), {each.stand_in: each for each in context.functions})
    setup = Setup()
    try:
        graph = _planned(connection, sql, parameters, context, names)
    except Unsupported as why:
        text = checked_text(connection, sql, parameters)
        if found := _respelled_plan(connection, text, str(why), context, names):
            graph = found
        else:
            check_none_called(connection, text, str(why), names)
            graph, setup = single_task(connection, text, str(why), names), Setup(context.setup(), context.tables())
    labels = Labels(graph, names, context.statement, context.table_names())
    return Query(_schema(connection, graph, names, context.settings), graph, labels, setup, context.settings)


def _planned(
    connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters, context: Context, names: Names
) -> Graph:
    if context.whole_reason:
        raise Unsupported(context.whole_reason)
    try:
        try:
            return _logical_plan(connection, sql, parameters, context.storage, names, None)
        except NeedsMoment:
            with one_moment(connection, context.statement) as moment:
                return _logical_plan(connection, sql, parameters, context.storage, names, moment)
    except RecursionError:
        raise Unsupported("its plan is too deep") from None


def _respelled_plan(
    connection: duckdb.DuckDBPyConnection, sql: str, reason: str, context: Context, names: Names
) -> Graph | None:
    text = sql
    while text != (text := respelled(text, reason)):
        try:
            graph = _planned(connection, text, None, context, names)
        except Unsupported as why:
            reason = str(why)
            continue
        if not all(map(is_deterministic, (graph.root, *graph.ctes))):
            return None  # An expression may now be written twice.
        original = connection.sql(sql)
        same = names.types(graph.result) == list(map(SqlType.of, original.types))
        return replace(graph, titles=tuple(original.columns)) if same else None
    return None


def _logical_plan(
    connection: duckdb.DuckDBPyConnection,
    sql: str,
    parameters: Parameters,
    storage: Storage,
    names: Names,
    moment: Moment | None,
) -> Graph:
    exported = export(connection, sql, parameters)
    expressions = ExpressionLifter(exported, moment, names.functions)
    graph = prune(lift(exported, expressions, connection, storage, names))
    if graph.depth > _DEEPEST_PLAN:
        raise Unsupported("its plan is too deep")
    check_placed(graph, names)
    graph = read_partitions_from_logs(push_limits(narrow_structs(graph, names)))
    if moves_variant(graph, names, computes_one=expressions.has_variant):
        raise Unsupported("a VARIANT cannot cross an exchange")
    return graph


def _schema(connection: duckdb.DuckDBPyConnection, graph: Graph, names: Names, settings: Settings) -> pa.Schema:
    types = names.types(graph.result)
    delivered = [type_.spelled for type_ in types] if settings.exact_types else types
    columns = tuple(Column(f"c{index}", type_.sql) for index, type_ in enumerate(delivered))
    exported = arrow_schema(columns, connection, settings.timezone)
    fields = []
    for title, field, type_ in zip(graph.titles, exported, types, strict=True):
        metadata = field.metadata or {}  # It names an extension type, such as VARIANT.
        if settings.exact_types or not type_.survives_arrow:
            metadata[b"duckdb_type"] = type_.sql
        fields.append(pa.field(title, field.type, metadata=metadata or None))
    return pa.schema(fields)


async def deliver(graph: Graph, distributor: Distributor) -> None:
    fragment = await distributor.distribute(graph.root)
    result = rename(fragment.node, {distributor.names.copy(column): column for column in graph.result})
    distributor.builder.add(result, Plain("result"), fragment.serial_reason, any_order=False)


class Query:
    def __init__(
        self,
        schema: pa.Schema,
        graph: Graph,
        labels: Labels,
        setup: Setup,
        settings: Settings,
    ) -> None:
        self.schema = schema
        self.graph = graph
        self.names = labels.names
        self._labels = labels
        self.ending: Ending = deliver
        self._setup = setup
        self._settings = settings
        self._running: tuple[Distributor, Pending[None]] | None = None
        # All the stages, if no size was awaited. Only the latest capacity's, and shared by the copies from `again`.
        self._settled: dict[Capacity, Step] | None = None

    @property
    def runs_whole(self) -> bool:
        return bool(self._setup.statements)

    def again(self, connection: duckdb.DuckDBPyConnection) -> "Query":
        """The same query for another job. This one must not have been advanced."""
        other = Query(self.schema, self.graph, self._labels.fork(connection.cursor()), self._setup, self._settings)
        scans = (node for node in self.graph.reached() if isinstance(node, Scan))
        # The files that a log lists are looked for as the stages are made.
        if self._settled is None and not any(scan.table.snapshot.knows_bounds for scan in scans):
            self._settled = {}
        other._settled = self._settled
        return other

    def advance(self, measures: Mapping[int, StageStats], capacity: Capacity) -> Step:
        if self._running or self._settled is None or self.ending is not deliver:
            return self._step(measures, capacity)
        if settled := self._settled.get(capacity):
            return settled
        if not (step := self._step(measures, capacity)).awaits:
            self._settled.clear()
            self._settled[capacity] = step
        return step

    def _step(self, measures: Mapping[int, StageStats], capacity: Capacity) -> Step:
        self._running = self._running or self._start(capacity)
        distributor, planning = self._running
        known = len(distributor.builder.stages)
        distributor.builder.measures, distributor.capacity, distributor.awaits = measures, capacity, {}
        planning.step()
        stages = (self._finished(each, distributor.builder) for each in distributor.builder.stages[known:])
        return Step(tuple(stages), frozenset(distributor.awaits))

    def explain(self, capacity: Capacity) -> str:
        """The stages that the query would have if every guess at a size were right."""
        distributor, planning = self._start(capacity)
        distributor.builder.measures = guesses = dict[int, StageStats]()
        while not planning.step():
            for stage, exchange in distributor.awaits.items():
                guesses[stage] = StageStats(
                    int(exchange.rows), int(exchange.rows) * len(exchange.columns) * GUESSED_COLUMN_BYTES
                )
        return explain.describe(distributor.builder, self._labels)

    def _finished(self, planned: PlannedStage, builder: StageBuilder) -> PlannedStage:
        text, tree = explain.StageText(builder, planned.stage.id, self._labels), builder.trees[planned.stage.id]
        return replace(
            planned,
            outline=cache(text.outline),
            title=text.title(),
            describe_column=text.column,
            destination=text.destination,
            name_operator=text.name_operator,
            enough_rows=enough_rows(tree),
            joins=any(isinstance(node, Join) for node in tree.walk()),
        )

    def _start(self, capacity: Capacity) -> tuple[Distributor, Pending[None]]:
        builder = StageBuilder(self.names, self._setup, self._settings, capacity.slots)
        distributor = Distributor(RULES, self.graph, builder, self._settings, capacity)
        return distributor, Pending(self.ending(self.graph, distributor))
