"""Lifts the expressions of the exported syntax tree, with the planner's names for their columns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import duckdb

from cutline_common.plan.functions import PythonFunction
from cutline_common.sql.expressions import (
    NULL,
    Cast,
    Collate,
    Expr,
    Function,
    Infix,
    InList,
    InRange,
    IsNull,
    Literal,
    Template,
    call,
    ref,
    string,
    template,
)
from cutline_common.sql.quoting import identifier
from cutline_common.sql.types import SqlType
from cutline_scheduler.planner.bind.export import Export, Tree, Unsupported
from cutline_scheduler.planner.bind.functions import built_in_functions
from cutline_scheduler.planner.bind.lift.stable import Moment, NeedsMoment, is_stable
from cutline_scheduler.planner.logical.names import BINARY, Names

Scope = Mapping[str, str]  # From "r3.c0", or MARKER, to a column.

_INFIX = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
    "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
    "CONJUNCTION_AND": "AND",
    "CONJUNCTION_OR": "OR",
}
# What stands before an operator's first operand, between its operands, and after its last.
_BRACKETED = {
    "OPERATOR_NOT": ("(NOT ", "", ")"),
    "OPERATOR_TRY": ("TRY(", "", ")"),
    "OPERATOR_COALESCE": ("COALESCE(", ", ", ")"),
    "ARRAY_CONSTRUCTOR": ("ARRAY[", ", ", "]"),
}


class _Place(NamedTuple):
    """Where an expression stands."""

    scope: Scope
    swaps: Mapping[int, str]  # The column that stands for a subtree, by its id.
    probe: bool  # Whether a subquery may stand there.
    parameters: frozenset[str] = frozenset()  # Of the lambdas around it.


class ExpressionLifter:
    def __init__(self, export: Export, moment: Moment | None, python: Mapping[str, PythonFunction]) -> None:
        self._python = python
        self._lists = export.lists
        self._moment = moment
        # Of what has been lifted so far, which includes all that feeds the expression at hand.
        self.has_collation = self.has_variant = False

    def lift(self, tree: Tree, scope: Scope, swaps: Mapping[int, str] = {}, *, probe: bool = False) -> Expr:
        return self._lift(tree, _Place(scope, swaps, probe))

    def table_call(self, tree: Tree, scope: Scope) -> Function:
        """The export writes an option as the comparison `(name = value)`."""
        keywords, values = [], []
        for argument in tree.get("arguments", []):
            name, value = argument.get("name", ""), argument["expression"]
            if value["type"] == "COMPARE_EQUAL" and len(value["left"].get("column_names", ())) == 1:
                name, value = value["left"]["column_names"][0], value["right"]
            keywords.append(name)
            values.append(self.lift(value, scope))
        return Function(tuple(values), tree["function_name"].lower(), tuple(keywords))

    def check_comparable(self, columns: Iterable[str], names: Names) -> None:
        """For operators whose keys the export does not collate. An exchange keeps only a plain string's collation."""
        if self.has_collation and any(type_.is_nested and type_.holds("VARCHAR") for type_ in names.types(columns)):
            raise Unsupported("it compares nested strings that may have a collation")

    def _lift(self, tree: Tree, place: _Place) -> Expr:
        if id(tree) in place.swaps:
            return ref(place.swaps[id(tree)])
        match tree["class"]:
            case "COLUMN_REF":
                return self._column(tree["column_names"], place)
            case "CONSTANT":
                return _literal(tree["literal"])
            case "CAST":
                type_ = _type(tree["type_expr"])
                self.has_variant |= type_.holds("VARIANT")
                return Cast(self._lift(tree["child"], place), type_, tree["try_cast"])
            case "FUNCTION":
                return self._function(tree, place)
            case "COMPARISON":
                return Infix(self._each([tree["left"], tree["right"]], place), _INFIX[tree["type"]])
            case "CONJUNCTION":
                return Infix(self._each(tree["children"], place), _INFIX[tree["type"]])
            case "BETWEEN":
                return InRange(self._each([tree["input"], tree["lower"], tree["upper"]], place))
            case "CASE":
                checks = [check[part] for check in tree["case_checks"] for part in ("when_expr", "then_expr")]
                text = f"CASE{' WHEN {} THEN {}' * len(tree['case_checks'])} ELSE {{}} END"
                return template(text, *self._each([*checks, tree["else_expr"]], place))
            case "COLLATE":
                operand = self._lift(tree["child"], place)
                self.has_collation |= tree["collation"] != BINARY
                # Where nothing has a collation, the export's COLLATE C only hides that a key is a plain column.
                return Collate(operand, tree["collation"]) if self.has_collation else operand
            case "LAMBDA":
                return self._lambda(tree, place)
            case "OPERATOR":
                return self._operator(tree, place)
            case "SUBQUERY":
                raise Unsupported("its plan has a subquery inside an expression")
        raise Unsupported(f"its plan has an expression of the class {tree['class']}")

    def _each(self, trees: list[Tree], place: _Place) -> tuple[Expr, ...]:
        return tuple([self._lift(tree, place) for tree in trees])

    def _column(self, path: list[str], place: _Place) -> Expr:
        if path[0] in place.parameters:
            return Literal(".".join([_parameter(path[0]), *map(identifier, path[1:])]))
        if column := place.scope.get(".".join(path[:2])):
            value: Expr = ref(column)
            for field in path[2:]:
                value = call("struct_extract", value, string(field))
            return value
        if len(path) > 1:
            raise Unsupported("its plan refers to a column of an enclosing query")
        if found := self._lists.get(path[0]):
            return replace(found, probed=place.probe)
        raise Unsupported("its plan refers to a column by its alias")

    def _function(self, tree: Tree, place: _Place) -> Expr:
        name, arguments = tree["function_name"], tree.get("arguments", [])
        keywords = tuple([argument.get("name", "") for argument in arguments])
        operands = self._each([argument["expression"] for argument in arguments], place)
        if python := self._python.get(name):
            return Function(operands, name, is_volatile=python.side_effects, is_python=True)
        function = Function(operands, name, keywords if any(keywords) else (), name in built_in_functions().volatile)
        if not is_stable(function):
            return function
        if not self._moment:
            raise NeedsMoment
        return self._moment.fixed(function)

    def _lambda(self, tree: Tree, place: _Place) -> Expr:
        several = [argument["expression"] for argument in tree["lhs"].get("arguments", [])]
        names = [each["column_names"][0] for each in several or [tree["lhs"]]]
        body = self._lift(tree["expr"], place._replace(probe=False, parameters=place.parameters.union(names)))
        return Template((body,), (f"lambda {', '.join(map(_parameter, names))}: ", ""))

    def _operator(self, tree: Tree, place: _Place) -> Expr:
        kind = tree["type"]
        operands = self._each(
            tree.get("children", []), place._replace(probe=False) if kind == "OPERATOR_TRY" else place
        )
        match kind:
            case "OPERATOR_IS_NULL" | "OPERATOR_IS_NOT_NULL":
                return IsNull(operands[0], negated=kind == "OPERATOR_IS_NOT_NULL")
            case "COMPARE_IN":
                return InList(operands)
            case "COMPARE_NOT_IN":
                return template("(NOT {})", InList(operands))
            case "ARRAY_EXTRACT":
                return Function(operands, "array_extract")
            case "STRUCT_EXTRACT":
                return Function(operands, "struct_extract")
            case "ARRAY_SLICE":  # A bound that is left out is an empty list, to the function as in the tree.
                return Function(operands, "array_slice")
        if kind not in _BRACKETED:
            raise Unsupported(f"its plan has the operator {kind}")
        before, between, after = _BRACKETED[kind]
        return template(before + between.join(["{}"] * len(operands)) + after, *operands)


def subtrees(tree: Tree) -> Iterator[Tree]:
    """The expressions directly inside this one."""
    pending: list[Any] = [tree["child"]] if tree["class"] == "CAST" else list(tree.values())
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            if "class" in value:
                yield value
            else:
                pending += value.values()


def casts_of_strings(tree: Any) -> Iterator[tuple[str, SqlType]]:
    """Each string constant of a plan that DuckDB has left to be cast at run time, with the type that it wants."""
    if isinstance(tree, dict) and tree.get("class") == "CAST" == tree["child"]["class"]:
        literal = tree["child"]["child"].get("literal", {})
        if literal.get("kind") == "STRING":
            yield literal.get("text", ""), _type(tree["type_expr"])
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from casts_of_strings(child)


def is_aggregate(tree: Tree) -> bool:
    return tree["class"] == "FUNCTION" and tree["function_name"] in built_in_functions().aggregate


def _parameter(name: str) -> str:
    """No column of the planner's can have this name, and so be hidden by it."""
    return identifier(f"{name}'")


def _literal(value: Tree) -> Literal:
    match value["kind"]:
        case "STRING":
            return string(value.get("text", ""))
        case "NULL_LITERAL":
            return NULL
        case "HEX" | "BIT":
            return Literal(f"{'X' if value['kind'] == 'HEX' else 'B'}'{value.get('text', '')}'")
        case "INTEGER" | "NUMERIC" | "BOOLEAN":
            return Literal(value["text"])
    raise Unsupported(f"its plan has a constant of the kind {value['kind']}")


def _type(tree: Tree) -> SqlType:
    try:
        return SqlType.parse(_type_sql(tree))
    except duckdb.Error:
        raise Unsupported(f"its plan casts to the type {tree['type_name']}") from None


def _type_sql(tree: Tree) -> str:
    if tree["class"] == "CONSTANT":
        return _literal(tree["literal"]).sql
    name, children = tree["type_name"], tree.get("children")
    if not children:
        return identifier(name) if name == "NULL" else name
    parts = [_type_sql(child) for child in children]
    if name in ("list", "array"):
        return f"{parts[0]}[{''.join(parts[1:])}]"
    named = zip((child.get("alias") for child in children), parts, strict=True)
    return f"{name}({', '.join(f'{identifier(alias)} {part}' if alias else part for alias, part in named)})"
