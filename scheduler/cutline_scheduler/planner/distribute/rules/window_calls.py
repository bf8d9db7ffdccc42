"""Chooses what computes a window call in a range task: a kernel, DuckDB on range plus halo, or merged states."""

import math
from collections.abc import Iterable
from dataclasses import replace

from cutline_common.plan import windows
from cutline_common.plan.ordering import SortField
from cutline_common.plan.windows import (
    PARTITION,
    PEERS,
    PIECE,
    ROW,
    STATE,
    Delegated,
    Merged,
    MinMax,
    Moments,
    NthValue,
    Quantile,
    Rank,
    Steps,
    SumCount,
)
from cutline_common.sql.expressions import (
    NULL,
    TRUE,
    Cast,
    Expr,
    IsNull,
    Literal,
    Template,
    not_null,
    ref,
    template,
    when,
)
from cutline_common.sql.types import BIGINT, BOOLEAN, DOUBLE
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.partials import merge_of, rounds
from cutline_scheduler.planner.distribute.rules.window_frames import (
    Declined,
    frame_of,
    greatest_offset,
    is_exact,
    key_type,
    measures_distance,
    offsets,
    whole_number,
)
from cutline_scheduler.planner.logical.calls import Call, FrameClause, SortKey, WindowCall
from cutline_scheduler.planner.logical.names import Computed
from cutline_scheduler.planner.physical.exchange_types import restored

RANKS = {"row_number", "rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist", "ntile"}
UNFRAMED = {*RANKS, "lag", "lead", "fill"}  # These ignore their frame, unless they have an ORDER BY of their own.
POSITIONS = {"first_value", "last_value", "nth_value"}
_TOTALS = {"count": "count", "count_star": "count", "sum": "sum", "avg": "avg", "mean": "avg"}
_GREATEST = {"min": False, "max": True, "bool_and": False, "bool_or": True}
_MOMENTS = {
    "stddev": "stddev_samp",
    "variance": "var_samp",
    **{name: name for name in ("stddev_samp", "stddev_pop", "var_samp", "var_pop", "covar_samp", "covar_pop", "corr")},
}
# Their state is every value, so finishing one for each row would take quadratic time.
_QUANTILES = {"median", "quantile", "quantile_cont", "quantile_disc", "mad"}


class Translator:
    """Turns a SQL window call into the record that executors run. `computed` gathers the columns that it needs."""

    def __init__(self, distributor: Distributor) -> None:
        self._distributor, self._names = distributor, distributor.names
        self.computed = Computed(distributor.names)
        self._frames: dict[WindowCall, tuple[tuple[SortKey, ...], windows.Frame]] = {}  # Each costs DuckDB calls.

    def translate(self, name: str, window: WindowCall) -> tuple[tuple[SortKey, ...], windows.WindowFunction]:
        """The order key that follows the partition key, and the call. Raises Declined."""
        call = window.call
        if call.function in UNFRAMED and not call.order:
            if call.function in ("lag", "lead") and not all(offset.is_constant for offset in call.arguments[1:2]):
                return distinct_order(window), self._shifted_by_column(name, call)
            return distinct_order(window), self._unframed(name, call)
        over = replace(window, call=Call(""))
        if over not in self._frames:
            self._frames[over] = self._framed(over)
        order, frame = self._frames[over]
        window = replace(window, order=order)
        translated: windows.WindowFunction | None
        if not all(offset.is_constant for offset in offsets(window)):
            if not (frame.start and frame.end):
                raise Declined("its frame is unbounded, and its frame offset is not a constant")
            edges, key = (window.frame.start, window.frame.end), order[0].column if measures_distance(window) else None
            start, end = (greatest_offset(edge.offset, key, self._distributor) for edge in edges)
            translated = self._delegated(name, window, frame, (start, end))
        elif not (translated := self._kernel(name, call, frame)):
            direct = self._delegated(name, window, frame)
            translated = direct if frame.start and frame.end else self._merged(call, direct)
        return distinct_order(window), translated

    def whole(self, name: str, call: Call) -> windows.WindowFunction | None:
        """The aggregate over all of a partition, if a kernel computes it."""
        return self._kernel(name, call, windows.Frame())

    def _framed(self, window: WindowCall) -> tuple[tuple[SortKey, ...], windows.Frame]:
        """The order and the frame. A RANGE key gets a column of its own if it is cast, or is a partition key too."""
        if measures_distance(window):
            (key,), type_ = window.order, key_type(window, self._distributor)
            if type_ != self._names.type(key.column) or key.column in window.partition:
                cast = self.computed.column(Cast(ref(key.column), type_))
                window = replace(window, order=(replace(key, column=cast),))
        return window.order, frame_of(window, self._distributor)

    def _unframed(self, name: str, call: Call) -> Rank | NthValue:
        function, arguments = call.function, call.arguments
        if function == "fill":
            raise Declined("it has no rewrite for its types")
        if function == "ntile":
            if (buckets := whole_number(arguments[0], "number of buckets", self._distributor)) < 1:
                raise Declined("its number of buckets is not positive")
            return Rank(name, function, buckets)
        if function in RANKS:
            return Rank(name, "dense_rank" if function == "rank_dense" else function)
        value, offset, default = arguments + (Literal("1"), NULL)[len(arguments) - 1 :]
        steps = whole_number(offset, "offset", self._distributor) * (-1 if function == "lag" else 1)
        fallback = None if self._is_null(default) else self.computed.column(self._as_type_of(value, default))
        pick = NthValue(name, windows.Frame(Steps(steps), Steps(steps)), self.computed.column(value), default=fallback)
        if not call.ignore_nulls or not steps:
            return pick
        frame = windows.Frame(None, Steps(-1)) if steps < 0 else windows.Frame(Steps(1), None)
        return NthValue(name, frame, pick.value, abs(steps), from_end=steps < 0, ignore_nulls=True, default=fallback)

    def _shifted_by_column(self, name: str, call: Call) -> Delegated:
        if call.ignore_nulls:
            raise Declined("it ignores NULLs, and its offset is not a constant")
        offset = call.arguments[1]
        # The complement is the opposite less one, and cannot overflow.
        opposite = template("least(~{}, {}) + 1", Cast(offset, BIGINT), Literal(str(windows.FARTHEST)))
        back, on = (greatest_offset(each, None, self._distributor) for each in (offset, opposite))
        window = WindowCall(call, frame=FrameClause("ROWS"))
        frame = windows.Frame(Steps(-1), Steps(1))
        return self._delegated(name, window, frame, (back, on) if call.function == "lag" else (on, back))

    def _kernel(self, name: str, call: Call, frame: windows.Frame) -> windows.WindowFunction | None:
        function, arguments = call.function, call.arguments
        if (
            function in POSITIONS
            and not call.order
            and not call.filter
            and all(each.is_constant for each in arguments[1:])
        ):
            nth = whole_number(arguments[1], "position", self._distributor) if function == "nth_value" else 1
            value = self.computed.column(arguments[0])
            return NthValue(name, frame, value, nth, function == "last_value", call.ignore_nulls) if nth > 0 else None
        if function in _MOMENTS and not call.distinct and not call.order:
            x, y = (self._filtered(call, self._as_double(each)) for each in (arguments[0], arguments[-1]))
            return Moments(name, frame, _MOMENTS[function], x, y)
        if function in _QUANTILES:
            return self._quantile(name, call, frame)
        if len(arguments) > 1 or (function not in _TOTALS and function not in _GREATEST):
            return None
        type_ = self._names.type_of(arguments[0]) if arguments else BOOLEAN
        if function in _GREATEST:
            comparable = type_.is_routable and not self._names.collation_of(arguments[0])
            return MinMax(name, frame, _GREATEST[function], self._filtered(call)) if comparable else None
        summable = type_ in (BOOLEAN, DOUBLE) or (is_exact(type_) and type_.kind != "UBIGINT")
        if call.distinct or not (summable or _TOTALS[function] == "count"):
            return None
        if call.order and rounds(call, self._names):
            return None
        return SumCount(name, frame, _TOTALS[function], self._filtered(call) if arguments or call.filter else None)

    def _quantile(self, name: str, call: Call, frame: windows.Frame) -> Quantile | None:
        value, *stated = call.arguments
        if call.function == "mad" or call.distinct or call.order or not (frame.start and frame.end):
            return None
        if stated and self._names.type_of(stated[0]).is_nested:
            return None
        type_, continuous = self._names.type_of(value), call.function in ("median", "quantile_cont")
        if continuous and type_.kind == "DECIMAL":
            matched = type_.precision <= 18
        elif continuous:
            matched = type_.is_float or (type_.is_integer and "HUGE" not in type_.kind)
        else:
            matched = type_.is_routable and not self._names.collation_of(value)
        if not matched:
            return None
        fraction = self._names.evaluate(Cast(stated[0], DOUBLE)) if stated else 0.5
        if math.copysign(1, fraction) < 0:  # That is DESC, which DuckDB heeds over some frames and not over others.
            return None
        return Quantile(name, frame, self._filtered(call), fraction, continuous)

    def _as_double(self, value: Expr) -> Expr:
        return value if self._names.type_of(value) == DOUBLE else Cast(value, DOUBLE)

    def _filtered(self, call: Call, value: Expr | None = None) -> str:
        """These aggregates skip NULLs, so FILTER needs no more than this."""
        value = value or (call.arguments[0] if call.arguments else TRUE)
        return self.computed.column(when(call.filter, value) if call.filter else value)

    def _delegated(
        self,
        name: str,
        window: WindowCall,
        frame: windows.Frame,
        measures: tuple[str | None, str | None] = (None, None),
    ) -> Delegated:
        """Rows are ordered by their numbers where that will do, so that every task breaks ties alike."""
        reads = window.call.columns or {self.computed.column(TRUE)}  # Rows need a column to be counted by.
        reads = reads | {column for offset in offsets(window) for column in offset.columns}
        if measures_distance(window):
            order, reads = window.order[0], reads | {window.order[0].column}
        elif not window.order and window.frame.unit != "ROWS":
            order = SortKey(PARTITION, SortField())  # All its rows are peers.
        else:
            order = SortKey(PEERS if frame.needs_peers else ROW, SortField())
        over = self._restored(WindowCall(window.call, (PARTITION,), (order,), window.frame).expr, reads)
        return Delegated(name, frame, self._exchanged(over, name).sql, tuple(sorted(reads)), measures)

    def _merged(self, call: Call, direct: Delegated) -> Merged:
        merge = None if call.function in _QUANTILES else merge_of(call, self._names)
        if merge is None:
            kind = "with DISTINCT " if call.distinct else "with its own ORDER BY " if call.order else ""
            raise Declined(f"{kind}it has no small state to carry through an unbounded frame")
        partial = self._restored(merge.partial.expr, call.columns)
        state: Expr = ref(STATE)
        if merge.is_plain:
            partial = self._exchanged(partial, merge.partial_name)
            state = Cast(state, self._names.type(merge.partial_name))
        over: Expr = Template((merge.combine.expr.substitute({merge.partial_name: state}),), ("", f" OVER {PIECE}"))
        join = replace(
            merge.combine,
            arguments=(ref(STATE), *merge.combine.arguments[1:]),
            filter=merge.combine.filter and not_null(ref(STATE)),
            order=(SortKey(ROW, SortField()),),
        ).expr
        finish = merge.finish.substitute({merge.combined_name: ref(STATE)})
        if merge.combine.function == "list":  # Lists of lists are flattened at each step, to be lists again.
            over, join, finish = template("flatten({})", over), template("flatten({})", join), ref(STATE)
        finish = self._exchanged(finish, direct.name)
        return Merged(direct.name, direct.frame, direct, partial.sql, over.sql, join.sql, finish.sql)

    def _restored(self, expr: Expr, columns: Iterable[str]) -> Expr:
        """The expression over columns that have come through an exchange."""
        return expr.substitute({column: restored(column, self._names) for column in columns})

    def _exchanged(self, expr: Expr, column: str) -> Expr:
        return Cast(expr, self._names.type(column).exchanged)

    def _as_type_of(self, value: Expr, expr: Expr) -> Expr:
        type_ = self._names.type_of(value)
        return expr if self._names.type_of(expr) == type_ else Cast(expr, type_)

    def _is_null(self, expr: Expr) -> bool:
        return expr.is_constant and self._names.evaluate(IsNull(expr))


def distinct_order(window: WindowCall) -> tuple[SortKey, ...]:
    """Without the keys that earlier ones have settled."""
    keys: dict[str, SortKey] = {}
    for key in window.order:
        keys.setdefault(key.column, key)
    return tuple(key for key in keys.values() if key.column not in window.partition)
