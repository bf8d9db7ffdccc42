"""Copy-on-write: one job stages the changes, small ones sum them up and test keys, and one rewrites their files."""

from collections.abc import Mapping
from dataclasses import dataclass

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.sql.quoting import identifier
from cutline_scheduler.sources.lake.binding import pinned
from cutline_scheduler.sources.lake.definition import Definition
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.statements.clauses import rows_of
from cutline_scheduler.statements.dml.changes import FILE_HASH, Action, Merge, anti_join, change_columns, changes_query
from cutline_scheduler.statements.dml.columns import listed, name_list
from cutline_scheduler.statements.dml.constraints import check_keys, checked
from cutline_scheduler.statements.dml.staging import StagedRows
from cutline_scheduler.statements.dml.syntax import Head
from cutline_scheduler.statements.statement import Answer, Statement
from cutline_scheduler.statements.table_scopes import TableHandle
from cutline_scheduler.statements.table_write import TableWrite


@dataclass(frozen=True)
class _Summary:
    changed: Mapping[str, int]  # How many of its rows change, by file.
    inserts: int
    matches: int  # More than the rows that change, if one was matched twice.
    updates: int
    new_keys: int  # Updates that change a key.


def base_of(write: TableWrite, handle: TableHandle) -> Version:
    if not write.version:
        raise QueryError(f"Catalog Error: Table with name {handle.name} does not exist!")
    return write.version


def partly_changed(base: Version, changed: Mapping[str, int]) -> list[str]:
    return [file.path for file in base.files if file.path in changed and changed[file.path] != file.live_rows]


def rewrite(head: Head, write: TableWrite, merge: Merge) -> Answer:
    statement, base = head.statement, base_of(write, head.handle)
    definition, staged_columns = base.definition, change_columns(base.definition, merge)
    with StagedRows(statement) as staging:
        changes = staging.store(changes_query(head, base, merge), staged_columns)
        summary = _summarize(statement, base, merge, changes)
        rows = sum(summary.changed.values())
        count = summary.inserts + (summary.matches if merge.counts_matches else rows)
        if summary.updates and summary.matches > rows:
            changes = staging.store(_one_for_each_row(definition, merge, changes), staged_columns)

        parts, names = [], name_list(definition.columns)
        if partly := partly_changed(base, summary.changed):
            parts.append(f"SELECT {names} FROM {pinned(base, positions=True, only=partly)} {anti_join(f'({changes})')}")
        if summary.inserts or summary.updates:
            new = f"SELECT {names} FROM ({changes}) WHERE cutline_clause NOT IN ({merge.numbers(Action.DELETE)})"
            _check_keys(statement, base, merge, summary, changes, new)
            parts.append(checked(definition, new))
        if not parts:
            return write.commit(removed=list(summary.changed), count=count)
        return staging.hand_over(write.rows(" UNION ALL ".join(parts), removed=list(summary.changed), count=count))


def _summarize(statement: Statement, base: Version, merge: Merge, changes: str) -> _Summary:
    updates = f"cutline_clause IN ({merge.numbers(Action.UPDATE)})"
    counts = f"count(*) FILTER ({updates}), count(*) FILTER ({updates} AND cutline_new_key)"
    query = f"SELECT cutline_hash, count(DISTINCT cutline_row), count(*), {counts} FROM ({changes}) GROUP BY 1"
    found = {file: figures for file, *figures in rows_of(statement, query)}
    inserts = found.pop(None, (0, 0))[1]
    hashing = f"SELECT {FILE_HASH}, cutline_file FROM (SELECT unnest(CAST($1 AS VARCHAR[])) AS cutline_file)"
    paths = dict(statement.session.cursor.execute(hashing, [[file.path for file in base.files]]).fetchall())
    if len(paths) != len(base.files):
        raise QueryError(f"Two files of {base.location} have paths with one hash. Compact it", ErrorKind.INTERNAL)
    totals = (sum(figures[at] for figures in found.values()) for at in (1, 2, 3))
    return _Summary({paths[file]: figures[0] for file, figures in found.items()}, inserts, *totals)


def _one_for_each_row(definition: Definition, merge: Merge, changes: str) -> str:
    """As in DuckDB, a delete wins, and a column's value comes from the last clause that assigns it."""
    deletes = f"max(cutline_clause) FILTER (cutline_clause IN ({merge.numbers(Action.DELETE)}))"
    items = ["cutline_hash", "cutline_row", f"coalesce({deletes}, max(cutline_clause))", "bool_or(cutline_new_key)"]
    for column in definition.columns:
        assigning = ", ".join([str(at) for at, when in enumerate(merge.clauses) if column in when.values] or ["-1"])
        rank = f"CASE WHEN cutline_clause IN ({assigning}) THEN cutline_clause + 1 ELSE 0 END"
        items.append(f"arg_max_null({identifier(column.name)}, {rank} * {2**48} - cutline_number)")
    numbered = f"SELECT *, row_number() OVER () AS cutline_number FROM ({changes}) WHERE cutline_hash IS NOT NULL"
    inserts = f"FROM ({changes}) WHERE cutline_hash IS NULL"
    return f"SELECT {', '.join(items)} FROM ({numbered}) GROUP BY 1, 2 UNION ALL {inserts}"


def _check_keys(statement: Statement, base: Version, merge: Merge, summary: _Summary, changes: str, new: str) -> None:
    """Only an inserted row, or one whose key changes, can break a key."""
    definition = base.definition
    freed = f"(FROM ({changes}) WHERE cutline_new_key OR cutline_clause IN ({merge.numbers(Action.DELETE)}))"
    old = f"SELECT {name_list(definition.columns)} FROM {pinned(base, positions=True)} {anti_join(freed)}"
    assigned = {column for when in merge.clauses if when.action is Action.UPDATE for column in when.values}
    others = {}
    for key in definition.keys:
        moves = summary.new_keys and assigned.intersection(listed(definition, key.columns))
        if moves or (summary.inserts and key not in merge.unmatched_keys):
            others[key] = old if base.files else None
        elif summary.inserts > 1:
            others[key] = None
    check_keys(statement, definition, f"{new} AND cutline_new_key", others)
