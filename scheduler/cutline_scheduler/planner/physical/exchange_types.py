"""How a value crosses an exchange as Arrow, and how it becomes a key that can be routed."""

from collections.abc import Mapping

from cutline_common.plan.window_chains import ComputeStep
from cutline_common.sql.expressions import Cast, Collate, Expr, call, not_null, ref, string, when
from cutline_common.sql.types import VARCHAR
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Constant, Filter, Graph, Node, Opaque, Project, Reference, Scan

# A sort key would tell a month from 30 days, and put a time before its offset.
_COMPARED_AS = {"INTERVAL": "normalized_interval", "TIME WITH TIME ZONE": "timetz_byte_comparable"}
_COLLATION_FUNCTIONS = {"nocase": "lower", "noaccent": "strip_accents", "nfc": "nfc_normalize"}


def restored(column: str, names: Names) -> Expr:
    """A column that has come through an exchange, with its own type and collation."""
    type_, collation = names.type(column), names.collation(column)
    value = ref(column) if type_.survives_arrow else Cast(ref(column), type_)
    return Collate(value, collation) if collation and type_ == VARCHAR else value


def compute_step(
    copies: Mapping[str, str], computed: Mapping[str, Expr], names: Names, keep: str | None
) -> ComputeStep:
    """The expressions read columns that have come through an exchange, and must give theirs in the type wanted."""
    reads = {column: restored(column, names) for expr in computed.values() for column in expr.columns}
    texts = {name: expr.substitute(reads).sql for name, expr in computed.items()}
    return ComputeStep(dict(copies), texts, tuple(reads) or tuple(copies.values())[:1], keep)


def moves_variant(graph: Graph, names: Names, *, computes_one: bool) -> bool:
    """A VARIANT has no type to cross an exchange in, so it may only be used where it is read."""
    nodes = list(graph.walk())
    read = (column for node in nodes if isinstance(node, Scan | Constant | Opaque) for column in node.columns)
    if not computes_one and not any(type_.holds("VARIANT") for type_ in names.types(read)):
        return False  # Finding every column's type is slow.
    return any(names.type(column).holds("VARIANT") for node in nodes for column in _may_move(node))


def _may_move(node: Node) -> tuple[str, ...]:
    if isinstance(node, Scan | Project | Filter) or (isinstance(node, Opaque) and not node.serial_reason):
        return ()
    if isinstance(node, Constant | Reference):
        return node.columns
    return (*node.columns, *(column for child in node.inputs for column in child.columns))


def range_key(column: str, names: Names) -> Expr:
    """An expression that the key codec orders as DuckDB orders the column."""
    type_, value = names.type(column), ref(column)
    if type_.is_routable or type_.kind == "UUID":  # A UUID crosses as its bytes, which are in its order.
        return value
    if type_.kind == "ENUM":
        return call("enum_code", value)
    compared = call(_COMPARED_AS[type_.kind], value) if type_.kind in _COMPARED_AS else value
    return when(not_null(value), call("create_sort_key", compared, string("ASC NULLS LAST")))


def hash_key(column: str, names: Names) -> Expr:
    """An expression that is equal byte for byte wherever the column's values are equal in SQL."""
    type_, collation = names.type(column), names.collation(column)
    key: Expr = ref(column)
    if not type_.is_routable and type_.kind != "UUID":
        return call("hash", key)
    if collation is None or type_ != VARCHAR:
        return key
    parts = set(collation.lower().split(".")) - {"binary", "c", "posix"}
    # A language's collation makes a BLOB, so it comes last.
    for part in sorted(parts, key=lambda part: (part not in _COLLATION_FUNCTIONS, part)):
        key = call(_COLLATION_FUNCTIONS.get(part, f"collate_{part}"), key)
    return key
