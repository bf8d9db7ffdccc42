"""INSERT, with or without a clause for conflicts."""

from collections.abc import Iterator
from contextlib import contextmanager

from cutline_common.errors import QueryError
from cutline_scheduler.sources.lake.binding import pinned
from cutline_scheduler.sources.lake.definition import Definition, TableColumn, UniqueKey
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.statements.clauses import Clauses, titles_of
from cutline_scheduler.statements.dml import columns, conflicts
from cutline_scheduler.statements.dml.changes import Merge
from cutline_scheduler.statements.dml.constraints import check_keys, checked
from cutline_scheduler.statements.dml.rewrite import base_of, rewrite
from cutline_scheduler.statements.dml.stability import is_repeatable
from cutline_scheduler.statements.dml.staging import StagedRows
from cutline_scheduler.statements.dml.syntax import QUERY_STARTS, Head, read_head
from cutline_scheduler.statements.statement import Answer, Statement
from cutline_scheduler.statements.table_scopes import TableHandle
from cutline_scheduler.statements.table_write import TableWrite


def insert(statement: Statement) -> Answer:
    head = read_head(statement)
    with adding(statement, head.handle) as write:
        match read_insert(head, base_of(write, head.handle)):
            case Merge() as merge:
                return rewrite(head, write, merge)
            case rows, proven:
                return append(statement, write, head.handle, rows, proven)


def read_insert(head: Head, base: Version) -> Merge | tuple[str, tuple[UniqueKey, ...]]:
    """A MERGE, or the rows to append and the keys that they cannot break."""
    reader, definition = head.reader, base.definition
    by_name, names = read_columns(reader)
    source = None if reader.take("DEFAULT VALUES") else reader.until(*conflicts.OPENINGS)
    conflict = conflicts.read_conflict(reader, head.verb)
    reader.end()
    if by_name:
        if not source or Clauses(source).sees("VALUES"):
            raise QueryError("Binder Error: INSERT BY NAME can only be used when inserting from a SELECT statement")
        names = titles_of(head.statement, head.query(source))
    filled = columns.listed(definition, names) if source else []
    rows = whole_rows(definition, filled, _given(head, definition, filled, source) if source else "SELECT 1")
    if not conflict:
        return head.query(rows), ()
    keys = conflict.keys(definition)
    rows = conflicts.distinct_rows(definition, keys, rows)
    if conflict.updates:
        return conflicts.as_merge(head, conflict, definition, keys[0], filled, rows)
    return head.query(conflicts.unknown_rows(base, keys, rows)), keys


def read_columns(reader: Clauses) -> tuple[bool, list[str] | None]:
    """Whether it says BY NAME, and its list of columns."""
    by_name = reader.take("BY NAME", "BY POSITION") == "BY NAME"
    inner, after = reader.peek(1), reader.peek(2)
    if not (reader.sees("(") and inner and after) or (inner.key in QUERY_STARTS and after.text not in (",", ")")):
        return by_name, None
    if by_name:
        raise QueryError("Binder Error: INSERT BY NAME cannot be combined with an explicit column list")
    return by_name, reader.bracketed_names()


@contextmanager
def adding(statement: Statement, handle: TableHandle) -> Iterator[TableWrite]:
    """New rows depend on the old ones only through keys."""
    with TableWrite(statement, handle, reads=False) as write:
        if not base_of(write, handle).definition.keys:
            yield write
            return
    with TableWrite(statement, handle, reads=True) as write:
        yield write


def whole_rows(definition: Definition, filled: list[TableColumn], given: str) -> str:
    """Rows of all the columns, from rows of some."""
    names = [f"cutline_given{at}" for at in range(len(filled))]
    values = columns.inserted(definition, filled, names)
    items = ", ".join(columns.declared(column, value) for column, value in values.items())
    return f"SELECT {items} FROM ({given}) AS given({', '.join(names or ['cutline_given'])})"


def append(
    statement: Statement, write: TableWrite, handle: TableHandle, rows: str, proven: tuple[UniqueKey, ...] = ()
) -> Answer:
    base = base_of(write, handle)
    definition = base.definition
    with StagedRows(statement) as staging:
        if keys := [key for key in definition.keys if key not in proven]:
            if not _is_constant(statement, rows):
                rows = staging.store(rows, definition.columns)
            old = f"FROM {pinned(base)}" if base.files else None
            check_keys(statement, definition, rows, dict.fromkeys(keys, old))
        return staging.hand_over(write.rows(checked(definition, rows)))


def _is_constant(statement: Statement, rows: str) -> bool:
    """Of `whole_rows`: whether they come from a VALUES list that gives the same each time."""
    items, found, values = rows.removeprefix("SELECT ").rpartition(" AS given")[0].partition(" FROM (VALUES ")
    return bool(found) and is_repeatable(statement, f"{items}, {values}")


def _given(head: Head, definition: Definition, filled: list[TableColumn], source: str) -> str:
    """Each cell of a VALUES list is cast straight to its column's type, not first to that of its neighbours."""
    reader, rows, depth = Clauses(source), list[str](), 0
    while reader.take("("):
        depth += 1
    while reader.take(", (" if rows else "VALUES ("):
        cells = reader.items()
        columns.check_count(definition, filled, len(cells))
        rows.append(", ".join(map(columns.value_of, filled, cells)))
    reader.take(",")
    if rows and all(reader.take(")") for _ in range(depth)) and (not reader.peek() or reader.sees("ORDER", "LIMIT")):
        return f"VALUES ({'), ('.join(rows)}) {reader.rest() if reader.peek() else ''}"
    columns.check_count(definition, filled, len(titles_of(head.statement, head.query(source))))
    return source
