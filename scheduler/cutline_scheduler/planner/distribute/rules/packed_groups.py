"""Quantiles of groups that one task can hold. Selecting in a group's values is far quicker than sorting them.

Before: SELECT g, median(x), quantile_cont(x, 0.9) FROM t GROUP BY g
Each task: SELECT g, list(x) AS xs FROM t GROUP BY g
After:  SELECT g, quantile_cont(x, [0.5, 0.9]) FROM (SELECT g, unnest(xs) AS x FROM shuffled) GROUP BY g
"""

from collections import defaultdict
from dataclasses import replace

from cutline_common.plan.stages import ReadMode
from cutline_common.sql import expressions
from cutline_common.sql.expressions import Cast, Expr, Literal, ref, refs, template
from cutline_common.sql.types import DOUBLE
from cutline_scheduler.planner.distribute.distributor import Distributor
from cutline_scheduler.planner.distribute.rules.quantile import from_top, is_plain_quantile, stated_fractions
from cutline_scheduler.planner.logical.calls import Call
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Aggregate, Filter, Opaque, Project, Scan
from cutline_scheduler.planner.physical.fragment import Fragment

_MOST_ROWS = 32_000_000  # About a second's work, should they all be in one group.
_COPIES = 4  # Of the values, as they are listed and sent. Each call holds one more.


def fits_one_task(node: Aggregate, source: Fragment, distributor: Distributor) -> bool:
    """Whether all the values would. Only of a scan are the rows known never to be more than the guess."""
    widths = [distributor.names.type(column).decoded_bytes for column in _arguments(node)]
    if (
        not widths
        or None in widths
        or not all(isinstance(each, Scan | Filter | Project) for each in source.node.walk())
    ):
        return False
    held = source.rows * sum(filter(None, widths)) * (_COPIES + len(node.calls))
    return source.rows <= _MOST_ROWS and held <= distributor.capacity.slot_memory / 2


async def packed(node: Aggregate, source: Fragment, distributor: Distributor) -> Fragment:
    """The columns that the aggregate reads, hashed on its groups. They cross as lists, which name a group once."""
    names = distributor.names
    listed = {column: Call("list", (ref(column),)) for column in _arguments(node)}
    lists = {column: names.define(call.expr) for column, call in listed.items()}
    calls = {lists[column]: call for column, call in listed.items()}
    exchange = await distributor.hashed(source.then(Aggregate(node, node.groups, calls)), node.groups, any_order=True)
    items = ", ".join([*node.groups, *(f"unnest({name}) AS {column}" for column, name in lists.items())])
    return exchange.read(ReadMode.HASH).then(
        Opaque((node,), (f"SELECT {items} FROM ", ""), (*node.groups, *lists), "unnest")
    )


def with_shared_quantiles(node: Aggregate, rows: Fragment, names: Names) -> Fragment:
    """The aggregate of these rows. Continuous quantiles of one column are one call, which holds its values once."""
    families: defaultdict[tuple[Expr, Expr | None], dict[str, Expr]] = defaultdict(dict)
    for name, call in node.calls.items():
        if fraction := _continuous_fraction(call, names):
            families[call.arguments[0], call.filter][name] = Cast(fraction, DOUBLE)
    calls, outputs = dict(node.calls), refs(node.columns)
    for (value, filter_), fractions in families.items():
        if len(fractions) > 1:
            shared = Call("quantile_cont", (value, expressions.call("list_value", *fractions.values())), filter=filter_)
            calls[listed := names.define(shared.expr)] = shared
            for at, name in enumerate(fractions, 1):
                outputs[name] = template(f"{{}}[{at}]", ref(listed))
                del calls[name]
    return rows.then(replace(node, calls=calls)).then(Project(node, outputs))


def _continuous_fraction(call: Call, names: Names) -> Expr | None:
    if call.order or not is_plain_quantile(call, names) or not names.type_of(call.arguments[0]).is_float:
        return None
    if call.function != "quantile_cont":
        return Literal("0.5") if call.function == "median" else None
    stated = stated_fractions(call, names)
    return None if isinstance(stated, list) or from_top(stated) else call.arguments[1]


def _arguments(node: Aggregate) -> list[str]:
    return sorted({column for call in node.calls.values() for column in call.columns}.difference(node.groups))
