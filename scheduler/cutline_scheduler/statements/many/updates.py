"""UPDATE or DELETE ... WHERE a = ? AND b = ? for every set of parameters, as a join with a table of the sets."""

from functools import partial

from cutline_common.sql.quoting import fold, identifier
from cutline_common.sql.tokens import replace_parameters, tokens
from cutline_common.sql.types import SqlType
from cutline_scheduler.sources.lake.binding import pinned
from cutline_scheduler.sources.lake.definition import TableColumn
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.statements.clauses import Clauses, numbered
from cutline_scheduler.statements.dml import columns
from cutline_scheduler.statements.dml.syntax import Head, read_assignments
from cutline_scheduler.statements.many.plans import BulkPlan, in_turns
from cutline_scheduler.statements.many.sets import NULL, ParameterTable


def plan_update(head: Head, base: Version, sets: ParameterTable) -> BulkPlan | None:
    """None if the sets must be run one by one."""
    reader, definition, alias = head.reader, base.definition, identifier(head.alias)
    assignments = read_assignments(reader, "FROM", "WHERE") if head.verb == "UPDATE" and reader.take("SET") else []
    if not (reader.take("WHERE") and (key := _read_key(head, definition.columns))):
        return None
    changed = columns.listed(definition, [name for name, _ in assignments])
    # A set would find other rows once a key has changed, and a unique value may be in use until an earlier set has run.
    unique = [column for each in definition.keys for column in columns.listed(definition, each.columns)]
    if not set(changed).isdisjoint([*key, *unique]):
        return None

    sets.load([*key.values(), *(value for _, value in assignments)])
    if not all(_is_exact(type_, column) for column, mark in key.items() for type_ in sets.types(mark)):
        return None
    names = [f"cutline_key{at}" for at in range(len(key))]
    values = (sets.expression(mark, partial(_as_key, column)) for column, mark in key.items())
    source = f"(SELECT *, {', '.join(map('{} AS {}'.format, values, names))} FROM {sets.sql})"
    condition = " AND ".join(f"{alias}.{identifier(c.name)} = {name}" for c, name in zip(key, names, strict=True))
    opening = Clauses(numbered(head.statement.sql)).until("SET", "WHERE")
    if not assignments:
        return BulkPlan([f"{opening} USING {source} AS cutline_sets WHERE {condition}"])
    scope = f"{pinned(base)} AS {alias}"
    items = ", ".join(
        f"{identifier(column.name)} = {sets.expression(value, partial(columns.value_of, column), scope)}"
        for column, (_, value) in zip(changed, assignments, strict=True)
    )
    return in_turns(
        head.statement,
        source,
        names,
        lambda rows: f"{opening} SET {items} FROM (FROM {rows}) AS cutline_sets WHERE {condition}",
    )


def _read_key(head: Head, known: tuple[TableColumn, ...]) -> dict[TableColumn, str] | None:
    """The parameter that each column must equal. None if the condition says anything else."""
    reader, key = head.reader, dict[TableColumn, str]()
    while not key or reader.take("AND"):
        side = [token.text if token.string else fold(token.name or token.text) for token in tokens(reader.until("="))]
        named = [
            column for column in known if side in ([fold(column.name)], [fold(head.alias), ".", fold(column.name)])
        ]
        if not (named and reader.take("=")) or named[0] in key:
            return None
        key[named[0]] = reader.until("AND")
        if replace_parameters(key[named[0]], lambda _: "").strip():
            return None
    return None if reader.peek() else key


def _is_exact(type_: str, column: TableColumn) -> bool:
    """Whether to compare the column with such a parameter is to compare it with the parameter in its own type."""
    own = SqlType.parse(column.type)
    if column.collation or own.is_nested or own.kind == "ENUM":
        return False
    return type_ in (NULL, "VARCHAR", own.sql) or (own.is_integer and type_ in ("INTEGER", "BIGINT"))


def _as_key(column: TableColumn, value: str) -> str:
    """A number that the column cannot hold matches no row, but a text that is no number is an error."""
    if SqlType.parse(column.type).is_integer and column.type != "UHUGEINT":
        return f"TRY_CAST(CAST({value} AS HUGEINT) AS {column.type})"
    return columns.value_of(column, value)
