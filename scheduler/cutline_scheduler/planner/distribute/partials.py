"""How an aggregate is computed in two steps: a partial in each task, and a merge of the partials."""

from dataclasses import dataclass, replace

import duckdb

from cutline_common.sql import expressions
from cutline_common.sql.expressions import NULL, Cast, ColumnRef, Expr, all_of, not_null, ref, string, template
from cutline_common.sql.types import SqlType
from cutline_scheduler.planner.logical.calls import Call
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.physical.exchange_types import range_key

_COUNTS = {"count", "count_star"}
_SUMS = {"sum", "sum_no_overflow", "count_if", "countif"}
_OWN_MERGE = {"min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor", "any_value", "product"}
_JOINED = {"string_agg", "group_concat", "listagg"}
_PICKS = {
    *(f"arg_{end}{nulls}" for end in ("min", "max") for nulls in ("", "_null", "_nulls_last")),
    *("argmin", "argmax", "min_by", "max_by"),
}
# By name and number of arguments, those that list the n greatest or least.
_TOPS = {("max", 2): True, ("min", 2): False}
_TOPS |= {(name, 3): "max" in name for name in _PICKS if "null" not in name}
# Not every function that exports a state merges it rightly: `last` does not.
_STATES = {
    *("avg", "mean", "favg", "fsum", "kahan_sum", "sumkahan", "sem", "skewness", "kurtosis", "kurtosis_pop"),
    *("stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp", "corr", "covar_pop", "covar_samp"),
    *(f"regr_{name}" for name in ("avgx", "avgy", "count", "intercept", "r2", "slope", "sxx", "sxy", "syy")),
    *("approx_count_distinct", "approx_quantile", *_PICKS),
}
# A partial of these holds every value, so it shrinks nothing.
HOLISTIC = {"median", "quantile", "quantile_cont", "quantile_disc", "mad", "list", "array_agg", *_JOINED}


@dataclass(frozen=True)
class PartialMerge:
    partial_name: str
    partial: Call
    combined_name: str
    combine: Call  # Over `partial_name`, with the partials in the order of their rows.
    finish: Expr  # Over `combined_name`: the aggregate's value, in its own type.

    @property
    def is_plain(self) -> bool:
        """Whether `combine` is an ordinary aggregate, which can be merged in its turn."""
        return not self.partial.export_state


def rounds(call: Call, names: Names) -> bool:
    """Whether it does arithmetic on floats, so that merging partials gives other last digits than one pass does."""
    if call.function in _SUMS | {"avg", "mean"}:
        return names.type_of(call.arguments[0]).is_float
    return call.function == "product" or call.function in _STATES - _PICKS


def merge_of(call: Call, names: Names) -> PartialMerge | None:
    if call.distinct or call.order or (call.function, len(call.arguments)) in _TOPS:
        return None
    function, arguments = call.function, call.arguments
    if function in _COUNTS:
        return _plain(call, call, "sum", "coalesce({}, 0)", names)
    if function in _SUMS:
        return _plain(call, call, "sum", "{}", names)
    if (function in _OWN_MERGE and len(arguments) == 1) or function in _JOINED:
        return _plain(call, call, function, "{}", names, arguments[1:])
    if function in ("list", "array_agg"):
        return _plain(call, call, "list", "flatten({})", names, skip_nulls=True)
    if function in ("first", "arbitrary", "last"):
        # The list tells a NULL value from a task that had no rows.
        listed, unlist = _with_sign(arguments[0], names) or (template("[{}]", arguments[0]), "{}[1]")
        return _plain(call, call.with_arguments(listed), function, unlist, names, skip_nulls=True)
    return _by_state(call, names) if function in _STATES | HOLISTIC else None


def merge_of_top(call: Call, names: Names) -> PartialMerge | None:
    """For `max(x, n)`, `arg_max(a, x, n)` and the like. Each task keeps its n best, with their keys. It merges once."""
    greatest = _TOPS.get((call.function, len(call.arguments)))
    if greatest is None or call.distinct or call.order:
        return None
    value, key, size = call.arguments[0], *call.arguments[-2:]
    if not isinstance(key, ColumnRef) or not size.is_constant:
        return None
    filters = all_of([not_null(value), *filter(None, [call.filter])])
    if value == key and names.type_of(key).is_routable:
        partial, pick = call, "{}"
    else:
        packed, unpack = _with_sign(value, names) or (value, "{}")
        pair = template("row({}, {})", range_key(key.name, names), packed)
        partial = Call("arg_max" if greatest else "arg_min", (pair, key, size), filter=filters)
        pick = f"list_transform({{}}, lambda pair: {unpack.replace('{}', 'pair[2]')})"
    best = f"list_sort(flatten({{}}), '{'DESC' if greatest else 'ASC'}')[:{int(names.evaluate(size) or 0)}]"
    return _plain(call, partial, "list", pick.replace("{}", best), names, skip_nulls=True)


def _with_sign(value: Expr, names: Names) -> tuple[Expr, str] | None:
    """A float as a list, and the way back. An aggregate holds a nested value as a sort key, in which -0.0 is 0.0."""
    if not names.type_of(value).is_float:
        return None
    return template("[{}, signbit({})::INTEGER]", value, value), "if({}[2] = 1, -abs({}[1]), {}[1])"


def _plain(
    call: Call,
    partial: Call,
    function: str,
    finish: str,
    names: Names,
    more: tuple[Expr, ...] = (),
    *,
    skip_nulls: bool = False,
) -> PartialMerge:
    name = names.define(partial.expr)
    combine = Call(function, (ref(name), *more), filter=not_null(ref(name)) if skip_nulls else None)
    combined = names.define(combine.expr)
    names.mark_steps(name, combined, call.expr)
    type_ = names.type(name) if partial is call else names.type_of(call.expr)
    finished = template(finish, *[ref(combined)] * finish.count("{}"))
    return PartialMerge(name, partial, combined, combine, Cast(finished, type_))


def _by_state(call: Call, names: Names) -> PartialMerge | None:
    types = [names.type_of(argument) for argument in call.arguments]
    if not all(type_.survives_arrow or type_.kind == "HUGEINT" for type_ in types):
        return None
    partial = replace(call, export_state=True)
    signature = [string(call.function), expressions.call("list_value", *(string(type_.sql) for type_ in types))]
    if constants := {at: each for at, each in enumerate(call.arguments) if at and not isinstance(each, ColumnRef)}:
        signature.append(expressions.call("list_value", *(constants.get(at, NULL) for at in range(len(types)))))
    try:
        # The state's own type cannot be spelt, so it goes by the type that it has after Arrow.
        arrived = names.connection.from_arrow(names.bind(partial.expr).limit(0).to_arrow_table())
        name = names.typed(SqlType.of(arrived.types[0]))
        combine = Call("combine_aggr", (expressions.call("to_aggregate_state", ref(name), *signature),))
        names.bind(template("finalize({})", combine.expr))
    except duckdb.Error:
        return None
    combined = names.define(combine.expr)
    names.mark_steps(name, combined, call.expr)
    return PartialMerge(
        name, partial, combined, combine, Cast(template("finalize({})", ref(combined)), names.type_of(call.expr))
    )
