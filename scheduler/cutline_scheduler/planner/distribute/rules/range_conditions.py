"""Reads a join's conditions as an overlap of intervals: each side starts before the other ends."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from cutline_common.sql.expressions import MIRRORED, Cast, Expr, Function, Infix, InRange, call
from cutline_common.sql.types import BIGINT, DOUBLE, SqlType
from cutline_scheduler.planner.distribute.rules.join_sides import hashes_alike
from cutline_scheduler.planner.logical.names import Computed, Names
from cutline_scheduler.planner.logical.nodes import SAME, Join, JoinCondition, extend

_HUGEINT = SqlType.parse("HUGEINT")
_MOST_DIGITS = 38


@dataclass(frozen=True)
class Overlap:
    keys: tuple[JoinCondition, ...]
    before: JoinCondition  # The left start is before the right end.
    after: JoinCondition  # The left end is after the right start.
    type: SqlType  # In which all four compare as they do in the conditions.
    residual: tuple[Expr, ...]


def overlap_of(node: Join, names: Names) -> Overlap | None:
    keys = tuple(c for c in node.comparisons if c.operator in ("=", SAME))
    if not all(hashes_alike(key, names) for key in keys):
        return None
    befores = [c for c in node.comparisons if c.operator in ("<", "<=")]
    afters = [c for c in node.comparisons if c.operator in (">", ">=")]

    def unrelated(pair: tuple[JoinCondition, JoinCondition]) -> bool:
        """Two bounds on one column are surely an interval."""
        return pair[0].left != pair[1].left and pair[0].right != pair[1].right

    for before, after in sorted(product(befores, afters), key=unrelated):
        if type_ := _common_type((before.left, before.right, after.left, after.right), names):
            others = (c.expr for c in node.comparisons if c not in (*keys, before, after))
            return Overlap(keys, before, after, type_, (*others, *node.residual))
    return None


def _common_type(columns: tuple[str, ...], names: Names) -> SqlType | None:
    types = set(names.types(columns))
    if any(map(names.collation, columns)) or any(type_.is_nested for type_ in types):
        return None
    if len(types) == 1:
        return types.pop()
    if all(type_.is_integer and type_.is_routable for type_ in types):
        return _HUGEINT if any(type_.kind in ("HUGEINT", "UBIGINT") for type_ in types) else BIGINT
    kinds = {type_.kind for type_ in types}
    if kinds == {"DATE", "TIMESTAMP"}:  # As in `a.day >= b.day AND a.day < b.day + INTERVAL 3 DAY`.
        return SqlType.parse("TIMESTAMP")
    if kinds == {"DECIMAL"}:
        scale = max(type_.scale for type_ in types)
        digits = scale + max(type_.precision - type_.scale for type_ in types)
        return SqlType.parse(f"DECIMAL({digits},{scale})") if digits <= _MOST_DIGITS else None
    return DOUBLE if all(type_.is_float for type_ in types) else None


def with_bands(node: Join, names: Names) -> Join:
    """The join with comparisons for each BETWEEN, and for each bound on a difference, such as `abs(a - b) <= 5`."""
    left, right = set(node.left.columns), set(node.right.columns)
    computed, comparisons, residual = (Computed(names), Computed(names)), [], []

    def add(first: Expr, operator: str, second: Expr) -> bool:
        for ours, sign, theirs in ((first, operator, second), (second, MIRRORED[operator], first)):
            if ours.columns and ours.columns <= left and theirs.columns and theirs.columns <= right:
                if names.type_of(ours) != names.type_of(theirs) or any(map(names.collation_of, (ours, theirs))):
                    return False
                comparisons.append(JoinCondition(computed[0].column(ours), sign, computed[1].column(theirs)))
                return True
        return False

    for condition in node.residual:
        bounds = [] if condition.volatile else list(_bounds(condition))
        added = [add(*(_moved(*bound, right, names) or bound)) for bound in bounds]
        if not (added and all(added)):
            residual.append(condition)
    inputs = [extend(side, each.outputs) for side, each in zip(node.inputs, computed, strict=True)]
    return replace(node.with_inputs(inputs), comparisons=(*node.comparisons, *comparisons), residual=tuple(residual))


def _moved(value: Expr, operator: str, bound: Expr, right: set[str], names: Names) -> tuple[Expr, str, Expr] | None:
    """`a - b < x` with the constant beside the right side's term. Only for integers is that exactly the same."""
    if not (isinstance(value, Function) and value.name == "-" and len(value.operands) == 2 and bound.is_constant):
        return None
    terms = (*value.operands, bound)
    types = [names.type_of(each) for each in terms]
    if not all(map(_is_narrow_integer, types)):
        return None
    wide = _HUGEINT if any("BIGINT" in type_.kind for type_ in types) else BIGINT  # So that it cannot overflow.
    first, second, offset = (Cast(each, wide) for each in terms)
    if first.columns <= right:
        return call("-", first, offset), operator, second
    return first, operator, call("+", second, offset)


def _is_narrow_integer(type_: SqlType) -> bool:
    return type_.is_integer and "HUGE" not in type_.kind


def _bounds(condition: Expr) -> Iterator[tuple[Expr, str, Expr]]:
    """Comparisons that together say what the condition does, or none."""
    if isinstance(condition, InRange):
        value, least, greatest = condition.operands
        yield value, ">=", least
        yield value, "<=", greatest
    elif isinstance(condition, Infix) and condition.operator in ("<", "<=", ">", ">="):
        (value, bound), operator = condition.operands, condition.operator
        if value.is_constant:
            value, bound, operator = bound, value, MIRRORED[operator]
        if isinstance(value, Function) and value.name == "abs" and "<" in operator and bound.is_constant:
            inner = value.operands[0]
            if isinstance(inner, Function) and inner.name == "-" and len(inner.operands) == 2:
                yield inner, operator, bound
                yield replace(inner, operands=inner.operands[::-1]), operator, bound
        else:
            yield value, operator, bound
