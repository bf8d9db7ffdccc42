"""What a distribution rule can do: place an input, end a stage at an exchange, and ask how large something is."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cutline_common.config.settings import MIB, Settings
from cutline_common.plan.ordering import SortField
from cutline_common.plan.stages import Block, Hashed, Output, Plain, Ranged, ReadMode
from cutline_common.plan.windows import Top
from cutline_common.sql.expressions import FALSE, TRUE, ColumnRef, Expr, Infix, InList
from cutline_common.sql.types import BOOLEAN
from cutline_scheduler.planner.distribute import sizing
from cutline_scheduler.planner.distribute.waiting import Pending, pause, together
from cutline_scheduler.planner.emit.stages import StageBuilder
from cutline_scheduler.planner.logical.calls import SortKey
from cutline_scheduler.planner.logical.names import Computed, Names
from cutline_scheduler.planner.logical.nodes import Constant, Graph, Node, Opaque, Scan, extend, is_deterministic
from cutline_scheduler.planner.physical.exchange_types import hash_key, range_key
from cutline_scheduler.planner.physical.fragment import Fragment, Read, StageOutput, read_whole
from cutline_scheduler.planner.physical.properties import Clustered, Properties, Requirement
from cutline_scheduler.plans import Capacity, StageStats
from cutline_scheduler.sources.blocks import ordered_blocks

# With less input than this, a second stage costs more than it saves.
ONE_TASK_BYTES = 8 * MIB
_COPIES_A_SLOTFUL = 8

Rule = Callable[[Any, "Distributor"], Coroutine[Any, Any, Fragment]]


class Distributor:
    def __init__(
        self,
        rules: Mapping[type, Rule],
        graph: Graph,
        builder: StageBuilder,
        settings: Settings,
        capacity: Capacity,
    ) -> None:
        self._rules = rules
        self.ctes = graph.ctes
        self.builder = builder
        self.names: Names = builder.names
        self.settings = settings
        self.capacity = capacity
        self.awaits: dict[int, StageOutput] = {}
        self.shared: dict[int, Pending[Fragment]] = {}
        self.sorted_later: set[str] = set()  # Window calls beneath an ORDER BY, which may share their sort.
        self._calls_python = builder.calls_python(graph.root, *graph.ctes)
        self._ordered: dict[tuple[Scan, str], tuple[Block, ...]] = {}
        # Both sides of every join must agree on this, so it is fixed for the job.
        self._bucket_bits = sizing.bucket_bits(graph, self.width, capacity)

    @property
    def width(self) -> int:
        """How many tasks a stage is expected to have."""
        return self.settings.partitions or max(1, self.capacity.slots)

    @property
    def broadcast_bytes(self) -> int:
        """The largest join side to copy to every task, which must hold it and its hash table."""
        return min(self.settings.broadcast_bytes, max(self.capacity.slot_memory // _COPIES_A_SLOTFUL, MIB))

    async def distribute(self, node: Node) -> Fragment:
        return await self._rules[type(node)](node, self)

    async def distribute_all(self, nodes: Iterable[Node]) -> list[Fragment]:
        return await together(*map(self.distribute, nodes))

    async def require(self, fragment: Fragment, requirement: Requirement, *, any_order: bool = False) -> Fragment:
        """The same rows where an operator needs them: as they lie if that will do, or else after an exchange."""
        if fragment.satisfies(requirement):
            return fragment
        if isinstance(requirement, Clustered):
            return (await self.hashed(fragment, requirement.columns, any_order=any_order)).read(ReadMode.HASH)
        # Nothing depends on peers, so a heavy value may be split by the tie order.
        ranges = (await self.ranged(fragment, requirement.keys, peers_matter=False)).read(ReadMode.RANGE)
        return replace(ranges, properties=Properties(order=requirement.keys))

    def plain(self, fragment: Fragment, purpose: str = "gather", *, any_order: bool = False) -> StageOutput:
        """End the stage. `any_order` says that no consumer depends on the order of its rows."""
        return self._send(fragment, Plain(purpose), (), {}, any_order)

    async def hashed(self, fragment: Fragment, keys: Sequence[str], *, any_order: bool = False) -> StageOutput:
        routed, extra = self._routed(hash_key(key, self.names) for key in keys)
        output = Hashed(routed, self._bucket_bits, _run_bytes(fragment))
        return await self._merged(self._send(fragment, output, tuple(keys), extra, any_order))

    async def ranged(
        self, fragment: Fragment, keys: Sequence[SortKey], *, peers_matter: bool, top: Top | None = None
    ) -> StageOutput:
        """With no keys, the order is that of the input."""
        routed, extra = self._routed([range_key(key.column, self.names) for key in keys] or [FALSE])
        output = Ranged(
            routed, tuple(key.field for key in keys) or (SortField(),), peers_matter, top, _run_bytes(fragment)
        )
        columns = tuple(key.column for key in keys)
        if keys and not top and (blocks := self._blocks(fragment, columns[0])):
            stage = self.builder.add_survey(
                extend(fragment.node, extra), output, blocks, sizing.block_bytes(self.capacity)
            )
            surveyed = StageOutput(stage, fragment.node.columns, output, fragment.rows, columns)
            if not (await self.measure(surveyed)).must_move:
                return surveyed
        return await self._merged(self._send(fragment, output, columns, extra, False))

    def lies_in_order(self, fragment: Fragment, column: str) -> bool:
        """Whether, by its files' statistics, `ranged` on this leading column would be read in place."""
        return bool(self._blocks(fragment, column))

    def _blocks(self, fragment: Fragment, column: str) -> tuple[Block, ...]:
        found = fragment.scanned(column) if self.settings.read_in_place else None
        if not found or not self.names.type(column).is_routable or _picks_values(*found):
            return ()
        if found not in self._ordered:
            scan, key = found
            most_bytes = sizing.block_bytes(self.capacity)
            self._ordered[found] = ordered_blocks(scan.table, scan.wanted, scan.pruning, key, self.width, most_bytes)
        return self._ordered[found]

    def gather(self, fragment: Fragment) -> Fragment:
        """All the rows in one task."""
        return fragment if fragment.whole else self.plain(fragment).read(ReadMode.WHOLE)

    def serial(self, node: Node, inputs: Sequence[Fragment], reason: str) -> Fragment:
        """Decline to distribute the operator: gather its inputs and run it in one task."""
        gathered = [self.gather(fragment).node for fragment in inputs]
        return Fragment(node.with_inputs(gathered), max(fragment.rows for fragment in inputs), serial_reason=reason)

    async def stored(self, fragment: Fragment) -> Fragment:
        """The same rows, in a form that may be read more than once."""
        exchange = self.plain(fragment)
        return replace(exchange.read(ReadMode.PART), rows=(await self.measure(exchange)).rows)

    async def measure(self, exchange: StageOutput) -> StageStats:
        while exchange.stage not in self.builder.measures:
            self.awaits[exchange.stage] = exchange
            await pause()
        return self.builder.measures[exchange.stage]

    async def small(self, *inputs: Fragment) -> list[Fragment] | None:
        """The inputs read whole, if the settings allow one task and that is the quickest way."""
        spread = self.settings.split_bytes or self._calls_python
        if self.settings.partitions or (spread and not all(fragment.whole for fragment in inputs)):
            return None
        if sum([await self.cost(fragment) for fragment in inputs]) > ONE_TASK_BYTES:
            return None
        return [
            replace(fragment, node=read_whole(fragment.node), properties=Properties(order=fragment.properties.order))
            for fragment in inputs
        ]

    async def repeated(self, fragment: Fragment, limit: float) -> Fragment | None:
        """A form that every task can compute for itself, if all would agree and it reads at most `limit` bytes."""
        if fragment.serial_reason or not is_deterministic(fragment.node) or await self.cost(fragment) > limit:
            return None
        return Fragment(read_whole(fragment.node), fragment.rows)

    async def cost(self, fragment: Fragment) -> float:
        """The bytes that one task would read to compute all of it."""
        reads = (leaf for leaf in fragment.leaves if isinstance(leaf, Read))
        if any(read.operator or read.reading is ReadMode.RANGE for read in reads):
            return float("inf")  # These cannot be read whole.
        total = 0
        for leaf in fragment.leaves:
            match leaf:
                case Scan():
                    total += leaf.work + leaf.table.rows
                case Read():
                    total += (await self.measure(leaf.exchange)).bytes_out
                case Constant():
                    total += len(leaf.ipc)
                case Opaque():
                    total += leaf.rows * len(leaf.columns) * sizing.GUESSED_COLUMN_BYTES
        return total

    async def _merged(self, exchange: StageOutput) -> StageOutput:
        """The same rows after a merge stage, if there turn out to be too many runs for every consumer to visit."""
        if not sizing.may_have_many_runs(exchange, self.builder.stages[exchange.stage], self.width):
            return exchange
        tasks = (await self.measure(exchange)).merge_tasks
        return replace(exchange, stage=self.builder.add_merge(exchange, tasks)) if tasks else exchange

    def _routed(self, keys: Iterable[Expr]) -> tuple[tuple[str, ...], dict[str, Expr]]:
        computed = Computed(self.names)
        return tuple(map(computed.column, keys)), computed.outputs

    def _send(
        self, fragment: Fragment, output: Output, keys: tuple[str, ...], extra: dict[str, Expr], any_order: bool
    ) -> StageOutput:
        node = extend(fragment.node, extra)
        if not node.columns:  # Rows need a column to be counted by.
            node = extend(node, {self.names.typed(BOOLEAN): TRUE})
        stage = self.builder.add(node, output, fragment.serial_reason, any_order=any_order)
        return StageOutput(stage, fragment.node.columns or node.columns, output, fragment.rows, keys)


def _picks_values(scan: Scan, key: str) -> bool:
    """Whether a filter wants some values of another stored column. Moving those few rows beats scanning twice."""
    for condition in scan.conditions:
        match condition:
            case (
                Infix(operator="=", operands=(ColumnRef(name=name), value))
                | InList(operands=(ColumnRef(name=name), value, *_))
            ) if value.is_constant and name != key and isinstance(at := scan.wanted.get(name), int):
                if scan.table.columns[at].name not in scan.table.snapshot.partition_columns:
                    return True
    return False


def _run_bytes(fragment: Fragment) -> int:
    return sizing.run_bytes(fragment.rows, len(fragment.node.columns))
