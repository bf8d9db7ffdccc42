"""UPDATE, DELETE and TRUNCATE."""

from cutline_common.sql.quoting import identifier
from cutline_scheduler.sources.lake.definition import Definition
from cutline_scheduler.statements.clauses import rows_of, titles_of
from cutline_scheduler.statements.dml import columns
from cutline_scheduler.statements.dml.changes import Action, Match, Merge, When, target_item
from cutline_scheduler.statements.dml.constraints import checked
from cutline_scheduler.statements.dml.rewrite import base_of, partly_changed, rewrite
from cutline_scheduler.statements.dml.stability import is_repeatable
from cutline_scheduler.statements.dml.syntax import Head, check_rowwise, read_assignments, read_head
from cutline_scheduler.statements.statement import Answer, Statement
from cutline_scheduler.statements.table_write import TableWrite


def update(statement: Statement) -> Answer:
    """Also DELETE and TRUNCATE."""
    head = read_head(statement)
    with TableWrite(statement, head.handle, reads=True) as write:
        definition = base_of(write, head.handle).definition
        merge = read_update(head, definition)
        (when,), condition = merge.clauses, merge.join.removeprefix("WHERE ")
        keyed = {column for key in definition.keys for column in columns.listed(definition, key.columns)}
        alone = not merge.source and keyed.isdisjoint(when.values)
        if alone and is_repeatable(statement, ", ".join([condition, *when.values.values()])):
            return _in_one_pass(head, write, merge, condition)
        return rewrite(head, write, merge)


def read_update(head: Head, definition: Definition) -> Merge:
    reader, when = head.reader, When(Match.BOTH, None, Action.DELETE)
    if head.verb == "UPDATE":
        reader.expect("SET")
        values = columns.assigned(definition, read_assignments(reader, "FROM", "WHERE"))
        when = When(Match.BOTH, None, Action.UPDATE, values)
    source = reader.until("WHERE") if reader.take("FROM" if when.values else "USING") else None
    condition = reader.until() if reader.take("WHERE") else "true"
    reader.end()
    return Merge((when,), source, f"WHERE {condition}", counts_matches=bool(when.values))


def _in_one_pass(head: Head, write: TableWrite, merge: Merge, condition: str) -> Answer:
    """Where a row's fate depends on that row alone, nothing need be staged or joined."""
    statement, base, (when,) = head.statement, base_of(write, head.handle), merge.clauses
    target = target_item(head, base, merge)
    definition, test = base.definition, f"CAST(({condition}) AS BOOLEAN)"
    new = {column: identifier(column.name) for column in definition.columns}
    new |= {column: f"CASE WHEN {test} THEN {value} ELSE {new[column]} END" for column, value in when.values.items()}
    if when.values:  # Its mistakes are errors even if no row matches.
        row = ", ".join(when.values.values())
        check_rowwise(head, f"row({row})", target)
        titles_of(statement, f"SELECT cutline_row, {row} FROM {target}")

    changed = {file.path: file.live_rows for file in base.files if file.live_rows is not None}
    if condition != "true" or len(changed) < len(base.files):
        found = f"SELECT cutline_file, count(*) FROM {target} WHERE {test} GROUP BY 1"
        changed = dict(rows_of(statement, found))
    removed, count = list(changed), sum(changed.values())
    read = removed if when.values else partly_changed(base, changed)
    if not read:
        return write.commit(removed=removed, count=count)
    rows = f"SELECT {', '.join(new.values())} FROM {target_item(head, base, merge, read)}"
    rows = checked(definition, rows) if when.values else f"{rows} WHERE {test} IS NOT TRUE"
    return write.rows(rows, removed=removed, count=count)
