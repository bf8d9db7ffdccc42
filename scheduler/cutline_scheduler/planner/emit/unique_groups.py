"""Groups of one row are computed by a projection, and so kept out of an aggregate's hash table.

The executor finds such rows in a shuffled input, and gives them to DuckDB under a second name.
"""

from collections.abc import Mapping

from cutline_common.plan.stages import UNIQUE_ROWS, Hashed, ReadMode
from cutline_common.sql.expressions import TRUE, Cast, Expr, Literal, all_of, not_null, refs, template, when
from cutline_common.sql.types import DOUBLE, SqlType
from cutline_scheduler.planner.logical.calls import Call
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Aggregate
from cutline_scheduler.planner.physical.fragment import Read
from cutline_scheduler.plans import StageStats

_OWN_VALUE = {"min", "max", "any_value", "first", "last", "arbitrary", "bool_and", "bool_or"}


def of_unique_rows(
    node: Aggregate, read: Read, names: Names, measures: Mapping[int, StageStats]
) -> dict[str, Expr] | None:
    """The outputs for a row that is a group by itself, if the aggregate may meet many such rows."""
    if node.sets is not None or node.few_groups or read.reading is not ReadMode.HASH or read.operator:
        return None
    exchange = read.exchange
    # Equal keys are sure to have equal hashes only if the exchange hashed them as they are.
    if not isinstance(exchange.output, Hashed) or not set(exchange.output.keys) <= set(node.groups):
        return None
    if measures.get(exchange.stage, exchange).rows < UNIQUE_ROWS or any(map(names.collation, read.columns)):
        return None
    values = {name: value for name, call in node.calls.items() if (value := _of_one_row(call, names))}
    return refs(node.groups) | values if len(values) == len(node.calls) else None


def _of_one_row(call: Call, names: Names) -> Expr | None:
    conditions = [call.filter] if call.filter else []
    if call.export_state or len(call.arguments) > 1:
        return None
    if call.function in ("count", "count_star"):
        counted = all_of([TRUE, *conditions, *map(not_null, call.arguments)])
        return template("CASE WHEN {} THEN 1::BIGINT ELSE 0::BIGINT END", counted)
    if call.function == "combine_aggr" or (call.function in _OWN_VALUE and _is_kept(names.type_of(call.arguments[0]))):
        value = call.arguments[0]
    elif call.function in ("sum", "avg") and (type_ := names.type_of(call.arguments[0])).is_float:
        value = template("({} + {})", Cast(call.arguments[0], DOUBLE), Literal("0"))  # A sum starts at 0, not at -0.
    elif call.function == "sum" and (type_.is_integer or type_.kind == "DECIMAL"):
        value = Cast(call.arguments[0], names.type_of(call.expr))
    else:
        return None
    return when(call.filter, value) if call.filter else value


def _is_kept(type_: SqlType) -> bool:
    """DuckDB holds a nested value as a sort key, in which -0.0 becomes 0.0."""
    return not (type_.is_nested and type_.holds("FLOAT", "DOUBLE"))
