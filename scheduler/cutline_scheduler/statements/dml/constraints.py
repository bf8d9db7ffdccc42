"""NOT NULL and CHECK are tested as rows are written. Keys are tested by a job before that."""

from collections.abc import Mapping

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import identifier, literal
from cutline_scheduler.sources.lake.definition import Definition, TableColumn, UniqueKey
from cutline_scheduler.statements.clauses import rows_of
from cutline_scheduler.statements.dml.columns import declared, listed, name_list
from cutline_scheduler.statements.statement import Statement


def violation(message: str) -> str:
    """An expression that fails, given one for its message."""
    return f"system.main.error('Constraint Error: ' || {message})"


def checked(definition: Definition, rows: str) -> str:
    """The rows with the declared names and types. Its first column fails on a broken NOT NULL or CHECK."""
    columns, table = definition.columns, identifier(definition.name)
    typed = ", ".join(declared(column, identifier(column.name)) for column in columns)
    rows = f"SELECT {typed} FROM ({rows}) AS {table}({name_list(columns)})"
    primary = [column for key in definition.keys if key.primary for column in listed(definition, key.columns)]
    faults = {
        f"{identifier(column.name)} IS NULL": f"NOT NULL constraint failed: {definition.name}.{column.name}"
        for column in columns
        if column.not_null or column in primary
    } | {
        f"NOT CAST(({check}) AS BOOLEAN)": f"CHECK constraint failed on table {table} with expression CHECK({check})"
        for check in definition.checks
    }
    if not faults:
        return rows
    # A filter could be pushed below a join, and fail on a row that is never written.
    cases = " ".join(f"WHEN {fault} THEN {violation(literal(message))}" for fault, message in faults.items())
    first = identifier(columns[0].name)
    return f"SELECT * REPLACE (CASE {cases} ELSE {first} END AS {first}) FROM ({rows}) AS {table}"


def check_keys(
    statement: Statement, definition: Definition, rows: str, others: Mapping[UniqueKey, str | None] | None = None
) -> None:
    """No two rows may share a key. `others` names the keys to test, each with more rows that may have its values."""
    keys = dict.fromkeys(definition.keys) if others is None else others
    queries = [f"({_repeats(definition, key, rows, old)})" for key, old in keys.items()]
    if queries and (found := rows_of(statement, f"{' UNION ALL '.join(queries)} ORDER BY 1 LIMIT 1")):
        raise QueryError(f"Constraint Error: {found[0][0]}")


def _repeats(definition: Definition, key: UniqueKey, rows: str, old: str | None) -> str:
    columns = listed(definition, key.columns)
    names = name_list(columns)
    items = ", ".join(f"{_exact(column)} AS {identifier(column.name)}" for column in columns)
    present = " AND ".join(f"{identifier(column.name)} IS NOT NULL" for column in columns)

    def keys_of(query: str) -> str:
        return f"(SELECT {items} FROM ({query}) AS given({name_list(definition.columns)}) WHERE {present})"

    found = f"SELECT {names} FROM {keys_of(rows)} GROUP BY {names} HAVING count(*) > 1"
    if old:
        found += f" UNION ALL SELECT {names} FROM {keys_of(old)} AS old SEMI JOIN {keys_of(rows)} USING ({names})"
    values = " || ', ' || ".join(f"{literal(f'{c.name}: ')} || CAST({identifier(c.name)} AS VARCHAR)" for c in columns)
    kind = "primary key" if key.primary else "unique"
    return f"""SELECT 'Duplicate key "' || {values} || '" violates {kind} constraint.' FROM ({found})"""


def _exact(column: TableColumn) -> str:
    """DuckDB's keys ignore collations."""
    return f"system.main.encode({identifier(column.name)})" if column.collation else identifier(column.name)
