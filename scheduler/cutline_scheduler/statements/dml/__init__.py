"""Statements that change a table's rows."""

from collections.abc import Callable

from cutline_common.errors import QueryError
from cutline_scheduler.statements.clauses import Clauses
from cutline_scheduler.statements.dml.changes import Merge, changes_query
from cutline_scheduler.statements.dml.constraints import check_keys, checked
from cutline_scheduler.statements.dml.copy_from import copy_from
from cutline_scheduler.statements.dml.insert import insert, read_insert
from cutline_scheduler.statements.dml.merge import merge, read_merge
from cutline_scheduler.statements.dml.syntax import read_head, read_with
from cutline_scheduler.statements.dml.update import read_update, update
from cutline_scheduler.statements.statement import Answer, Statement
from cutline_scheduler.statements.table_write import visible_version

__all__ = ["as_query", "check_keys", "checked", "copy_from", "handler_of"]

HANDLERS: dict[str, Callable[[Statement], Answer]] = {
    "INSERT": insert,
    "UPDATE": update,
    "DELETE": update,
    "TRUNCATE": update,
    "MERGE": merge,
}


def handler_of(sql: str) -> Callable[[Statement], Answer] | None:
    """None if the statement is of another kind. Its first words do not tell, after WITH."""
    reader = Clauses(sql)
    try:
        if reader.sees("WITH") and not any(verb in sql.upper() for verb in HANDLERS):
            return None
        read_with(reader)
    except QueryError:  # DuckDB's parser will say what is wrong.
        return None
    verb = reader.sees(*HANDLERS)
    if not verb or (reader.sees("UPDATE EXTENSIONS") and "SET" not in sql.upper()):
        return None
    if "RETURNING" in sql.upper() and reader.until("RETURNING") and reader.sees("RETURNING"):
        raise QueryError(f"{verb} ... RETURNING is not supported. Query the table in a second statement.")
    return HANDLERS[verb]


def as_query(statement: Statement) -> str:
    """A query that has all the statement's expressions, each in its place. Nothing is run."""
    head = read_head(statement)
    if not (base := visible_version(statement.session, head.handle.table)):
        raise QueryError(f"Catalog Error: Table with name {head.handle.name} does not exist!")
    if head.verb.startswith("INSERT"):
        read = read_insert(head, base)
    else:
        read = (read_merge if head.verb == "MERGE INTO" else read_update)(head, base.definition)
    return changes_query(head, base, read) if isinstance(read, Merge) else read[0]
