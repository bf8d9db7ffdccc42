"""Lifts the clauses of one SELECT, given what its FROM clause yields."""

from collections.abc import Callable, Iterator

from cutline_common.plan.ordering import SortField
from cutline_common.sql.expressions import NULL, Cast, Expr, literal_of, ref
from cutline_common.sql.types import BIGINT, SqlType
from cutline_scheduler.planner.bind.export import Tree, Unsupported
from cutline_scheduler.planner.bind.lift.expressions import ExpressionLifter, Scope, is_aggregate, subtrees
from cutline_scheduler.planner.bind.python_windows import check_clauses, python_call
from cutline_scheduler.planner.logical.calls import Call, FrameBound, FrameClause, SortKey, WindowCall
from cutline_scheduler.planner.logical.names import Computed, Names
from cutline_scheduler.planner.logical.nodes import (
    Aggregate,
    Distinct,
    Filter,
    Limit,
    Node,
    Opaque,
    Sort,
    Window,
    extend,
)


def conjuncts(tree: Tree | None) -> list[Tree]:
    if tree and tree["type"] == "CONJUNCTION_AND":
        return [part for child in tree["children"] for part in conjuncts(child)]
    return [tree] if tree else []


def limited(node: Node, modifier: Tree, expressions: ExpressionLifter, names: Names) -> Node:
    limit, offset = (expressions.lift(modifier[key], {}) if key in modifier else NULL for key in ("limit", "offset"))
    if limit.calls_python or offset.calls_python:
        raise Unsupported("its LIMIT calls a Python function")
    if modifier.get("limit_type") == "PERCENTAGE":
        pieces = ("FROM ", f" LIMIT ({limit}) % OFFSET {offset}")
        return Opaque((node,), pieces, node.columns, "limit", "LIMIT by percent needs every row")
    return Limit(node, _count(limit, names), _count(offset, names) or 0)


def _count(constant: Expr, names: Names) -> int | None:
    if (found := literal_of(constant)) and found.sql.isdecimal():
        return int(found.sql)
    return None if constant == NULL else names.evaluate(constant)


class SelectLifter:
    def __init__(self, tree: Tree, source: Node, scope: Scope, expressions: ExpressionLifter, names: Names) -> None:
        self._tree = tree
        self._node = source
        self._scope = scope
        self._expressions = expressions
        self._names = names
        self._modifiers = {modifier["type"]: modifier for modifier in tree.get("modifiers", [])}
        self._swaps: dict[int, str] = {}  # The column that stands for each call, by the id of its tree.
        self._groups: dict[Expr, str] = {}

    def lift(self) -> tuple[Node, list[str]]:
        """The operator, and the column for each item of the select list."""
        if "having" in self._tree or "qualify" in self._tree:
            raise Unsupported("its plan has a HAVING or QUALIFY clause")
        self._sample()
        if conditions := conjuncts(self._tree.get("where_clause")):
            self._node = Filter(
                self._node, tuple(self._expressions.lift(part, self._scope, probe=True) for part in conditions)
            )
        items = self._tree["select_list"]
        orders = self._modifiers.get("ORDER_MODIFIER", {}).get("orders", [])
        distinct = self._modifiers.get("DISTINCT_MODIFIER")
        targets = (distinct or {}).get("distinct_on_targets", [])
        expressions = [*items, *targets, *(order["expression"] for order in orders)]
        with_calls = [tree for tree in expressions if any(_find(tree, _is_operator))]
        self._aggregate(with_calls)
        self._window(with_calls)
        self._unnest(with_calls)

        computed = Computed(self._names)
        columns = [computed.column(self._item(item)) for item in items]
        keys = tuple(computed.column(self._item(target)) for target in targets)
        order = tuple(SortKey(computed.column(self._item(key["expression"])), _field(key)) for key in orders)
        self._node = extend(self._node, computed.outputs)
        if distinct is not None:
            self._node = Distinct(self._node, tuple(dict.fromkeys(keys or columns)), order)
        if order:
            self._node = Sort(self._node, order)
        if modifier := self._modifiers.get("LIMIT_MODIFIER"):
            self._node = limited(self._node, modifier, self._expressions, self._names)
        return self._node, columns

    def _item(self, tree: Tree) -> Expr:
        expr = self._expressions.lift(tree, self._scope, self._swaps, probe=True)
        # Without the cast that the export puts around a window, its rows can reach the client untouched.
        of_window = isinstance(self._node, Window) and isinstance(expr, Cast) and id(tree["child"]) in self._swaps
        if of_window and self._names.type_of(expr) == self._names.type_of(expr.children[0]):
            return expr.children[0]
        return ref(self._groups[expr]) if expr in self._groups else expr

    def _sample(self) -> None:
        if not (sample := self._tree.get("sample")):
            return
        size, seed = sample["sample_size"]["value"], sample.get("seed", -1)
        percent = sample.get("is_percentage", False)
        clause = f"{size} {'PERCENT' if percent else 'ROWS'} ({sample['method']}{f', {seed}' if seed >= 0 else ''})"
        rowwise = percent and seed < 0 and sample["method"].lower() != "reservoir"
        reason = None if rowwise else "a seeded or fixed-size sample needs every row"
        pieces = ("FROM ", f" USING SAMPLE {clause}")
        label = f"sample {size:g}%" if percent else f"sample {size} rows"
        self._node = Opaque(
            (self._node,), pieces, self._node.columns, label, reason, repeatable=False, sees_batches=seed >= 0
        )

    def _aggregate(self, expressions: list[Tree]) -> None:
        found = [call for tree in expressions for call in _find(tree, _is_aggregate)]
        sets = self._tree.get("group_sets", [])
        if not found and not sets:
            return
        computed = Computed(self._names)
        stated = [self._expressions.lift(tree, self._scope) for tree in self._tree.get("group_expressions", [])]
        # A grouping set makes its missing keys NULL, so those cannot share a column with anything else.
        groups = [computed.column(expr, fresh=len(sets) > 1) for expr in stated]
        self._groups = dict(zip(stated, groups, strict=True))
        if len(sets) > 1 and len(self._groups) < len(groups):
            raise Unsupported("its grouping sets name one expression twice")
        calls: dict[str, Call] = {}
        groupings = []
        for tree in found:
            if tree["type"] == "GROUPING_FUNCTION":
                name = self._names.typed(BIGINT, "grouping")
                groupings.append((name, tuple(self._item(child).sql for child in tree["children"])))
            else:
                call = self._call(tree, computed, tree.get("filter"), tree.get("order_bys", {}).get("orders", []))
                self._expressions.check_comparable(call.columns, self._names)
                name = self._names.define(call.expr)
                calls[name] = call
            self._swaps[id(tree)] = name
        named_sets = tuple(tuple(groups[index] for index in members) for members in sets) if len(sets) > 1 else None
        source = extend(self._node, computed.outputs)
        self._node = Aggregate(source, tuple(dict.fromkeys(groups)), calls, named_sets, tuple(groupings))
        self._scope = {key: self._groups.get(ref(column), column) for key, column in self._scope.items()}

    def _window(self, expressions: list[Tree]) -> None:
        computed = Computed(self._names)
        calls = {}
        for tree in (call for item in expressions for call in _find(item, lambda inner: inner["class"] == "WINDOW")):
            window = WindowCall(
                self._python_call(tree, computed)
                or self._call(tree, computed, tree.get("filter_expr"), tree.get("arg_orders", [])),
                tuple(computed.column(self._expressions.lift(key, self._scope)) for key in tree.get("partitions", [])),
                self._keys(tree.get("orders", []), computed),
                self._frame(tree, computed),
            )
            self._swaps[id(tree)] = name = self._names.define(window.expr)
            calls[name] = window
            if function := window.call.python:
                check_clauses(function, tree, window.frame)
                self._names.retype(name, SqlType.parse(function.return_type))
        if calls:
            self._node = Window(extend(self._node, computed.outputs), calls)

    def _python_call(self, tree: Tree, computed: Computed) -> Call | None:
        if not self._names.functions or len(arguments := tree.get("arguments", [])) != 1:
            return None
        return python_call(self._expressions.lift(arguments[0]["expression"], self._scope), computed, self._names)

    def _unnest(self, expressions: list[Tree]) -> None:
        items = {}
        for tree in (call for item in expressions for call in _find(item, _is_unnest)):
            expr = self._item(tree)
            self._swaps[id(tree)] = name = self._names.define(expr)
            items[name] = expr
        if items:
            pieces = (f"SELECT *, {', '.join(f'{expr} AS {name}' for name, expr in items.items())} FROM ", "")
            columns = (*self._node.columns, *items)
            self._node = Opaque((self._node,), pieces, columns, "unnest", evaluates=tuple(items.values()))

    def _call(self, tree: Tree, computed: Computed, filter_: Tree | None, orders: list[Tree]) -> Call:
        arguments = tree.get("arguments", [])
        if tree.get("export_state") or any(argument.get("name") for argument in arguments):
            raise Unsupported(f"{tree['function_name']} is called with EXPORT_STATE or a named argument")
        if tree["function_name"] == "bitstring_agg" and len(arguments) == 1:
            raise Unsupported("bitstring_agg without bounds takes them from the whole table")
        return Call(
            tree["function_name"],
            tuple(
                computed.argument(self._expressions.lift(argument["expression"], self._scope)) for argument in arguments
            ),
            tree.get("distinct", False),
            ref(computed.column(self._expressions.lift(filter_, self._scope))) if filter_ else None,
            self._keys(orders, computed),
            tree.get("ignore_nulls", False),
        )

    def _keys(self, orders: list[Tree], computed: Computed) -> tuple[SortKey, ...]:
        return tuple(
            SortKey(computed.column(self._expressions.lift(key["expression"], self._scope)), _field(key))
            for key in orders
        )

    def _frame(self, tree: Tree, computed: Computed) -> FrameClause:
        def edge(end: str) -> FrameBound:
            offset = tree.get(f"{end}_expr")
            side = next((side for side in ("PRECEDING", "FOLLOWING") if side in tree[end]), "CURRENT ROW")
            return FrameBound(side, computed.argument(self._expressions.lift(offset, self._scope)) if offset else None)

        unit = next((unit for unit in ("RANGE", "GROUPS") if unit in tree["start"] + tree["end"]), "ROWS")
        exclude = tree.get("exclude_clause", "NO_OTHER")
        return FrameClause(
            unit, edge("start"), edge("end"), None if exclude == "NO_OTHER" else exclude.replace("_", " ")
        )


def _field(order: Tree) -> SortField:
    return SortField(order["type"] == "DESCENDING", order["null_order"] == "NULLS FIRST")


def _find(tree: Tree, wanted: Callable[[Tree], bool]) -> Iterator[Tree]:
    """The outermost subtrees that are wanted."""
    if wanted(tree):
        yield tree
    elif tree["class"] not in ("COLUMN_REF", "CONSTANT"):
        for inner in subtrees(tree):
            yield from _find(inner, wanted)


def _is_operator(tree: Tree) -> bool:
    """Whether it is a call that needs an operator of its own."""
    return tree["class"] == "WINDOW" or _is_aggregate(tree) or _is_unnest(tree)


def _is_unnest(tree: Tree) -> bool:
    return tree.get("function_name") == "unnest"


def _is_aggregate(tree: Tree) -> bool:
    return tree["type"] == "GROUPING_FUNCTION" or is_aggregate(tree)
