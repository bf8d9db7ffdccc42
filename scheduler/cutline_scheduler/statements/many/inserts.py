"""INSERT ... VALUES for every set of parameters, as INSERT ... SELECT from a table of the sets."""

from functools import partial

from cutline_common.sql.quoting import fold, identifier
from cutline_common.sql.tokens import tokens
from cutline_scheduler.sources.lake.definition import Definition, TableColumn
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.statements.clauses import Clauses, numbered
from cutline_scheduler.statements.dml import columns, conflicts
from cutline_scheduler.statements.dml.constraints import checked
from cutline_scheduler.statements.dml.insert import read_columns
from cutline_scheduler.statements.dml.stability import is_repeatable
from cutline_scheduler.statements.dml.syntax import Head, check_rowwise
from cutline_scheduler.statements.many.plans import BulkPlan, by_key, in_turns
from cutline_scheduler.statements.many.sets import NUMBER, ParameterTable
from cutline_scheduler.statements.token_reader import parameter_names


def plan_insert(head: Head, base: Version, sets: ParameterTable) -> BulkPlan | None:
    """None if the sets must be run one by one."""
    statement, reader = head.statement, head.reader
    by_name, names = read_columns(reader)
    if by_name or not reader.sees("VALUES ("):
        return None
    rows: list[list[str]] = []
    while reader.take(", (" if rows else "VALUES ("):
        rows.append(reader.items())
    ending = reader.rest() if reader.peek() else ""
    conflict = conflicts.read_conflict(reader, head.verb)
    if reader.peek() or parameter_names(ending):
        return None
    definition, filled = base.definition, columns.listed(base.definition, names)
    for cells in rows:
        columns.check_count(definition, filled, len(cells))
    # With two keys, a row that one of them turns away must not count against the other.
    if conflict and (len(conflict.keys(definition)) != len(definition.keys) or len(definition.keys) > 1):
        return None
    if conflict and conflict.updates and (len(rows) > 1 or not _keeps_key(conflict, definition, filled)):
        return None

    sets.load(cell for cells in rows for cell in cells)
    selects = [_select(sets, filled, cells, at, len(rows)) for at, cells in enumerate(rows)]
    check_rowwise(head, f"row({selects[0][1]})", sets.sql)
    source = " UNION ALL ".join(f"SELECT {items}, {number} FROM {sets.sql}" for number, items in selects)
    listed = columns.name_list(filled)
    source = f"({source}) AS given({listed}, {NUMBER})"
    opening = f"{_opening(statement.sql)} ({listed})"
    if not (conflict and conflict.updates):
        return BulkPlan([f"{opening} SELECT {listed} FROM {source} {f'ORDER BY {NUMBER}' * (len(rows) > 1)} {ending}"])

    keyed = [identifier(column.name) for column in columns.listed(definition, definition.keys[0].columns)]
    window = by_key(keyed)
    if (replaced := _overwritten(conflict, filled, keyed)) is not None and not definition.checks:
        # A new row has its first set's values, but for the columns that later sets replace.
        whole = f"({window} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        items = ", ".join(
            f"last_value({identifier(each.name)}) OVER {whole}" if each in replaced else identifier(each.name)
            for each in filled
        )
        given = checked(Definition(definition.name, (*filled, TableColumn(NUMBER, "BIGINT"))), f"FROM {source}")
        merged = f"SELECT {items} FROM ({given}) QUALIFY row_number() OVER ({window}) = 1 ORDER BY {NUMBER}"
        return BulkPlan([f"{opening} {merged} {ending}"], sets.size)
    key = (cell for column, cell in zip(filled, rows[0], strict=True) if identifier(column.name) in keyed)
    if not is_repeatable(statement, ", ".join(key)):  # Each turn computes it again.
        return None
    return in_turns(
        statement, source, keyed, lambda rows: f"{opening} SELECT {listed} FROM {rows} ORDER BY {NUMBER} {ending}"
    )


def _select(sets: ParameterTable, filled: list[TableColumn], cells: list[str], at: int, rows: int) -> tuple[str, str]:
    """One row of VALUES: its place among all the rows, and its select list."""
    items = (
        sets.expression(cell, partial(columns.value_of, column)) for column, cell in zip(filled, cells, strict=True)
    )
    return f"{NUMBER} * {rows} + {at}", ", ".join(map(columns.declared, filled, items))


def _opening(sql: str) -> str:
    """The statement up to its list of columns."""
    return Clauses(numbered(sql)).until("(", "VALUES (", "BY POSITION")


def _keeps_key(conflict: conflicts.Conflict, definition: Definition, filled: list[TableColumn]) -> bool:
    """Whether the sets give the key, and no update changes it."""
    key = set(map(fold, definition.keys[0].columns))
    changed = {fold(name) for name, value in conflict.assignments or () if not _is_excluded(name, value)}
    return key <= {fold(column.name) for column in filled} - changed


def _overwritten(conflict: conflicts.Conflict, filled: list[TableColumn], key: list[str]) -> list[TableColumn] | None:
    """The columns that an update sets to their new values. None if it does anything else."""
    if conflict.assignments is None:  # A key keeps its first spelling, which a collation may let differ.
        return [column for column in filled if identifier(column.name) not in key]
    names = {fold(name) for name, _ in conflict.assignments}
    plain = all(_is_excluded(name, value) for name, value in conflict.assignments)
    return [column for column in filled if fold(column.name) in names] if plain and not conflict.condition else None


def _is_excluded(name: str, value: str) -> bool:
    return [fold(token.name or token.text) for token in tokens(value)] == ["excluded", ".", fold(name)]
