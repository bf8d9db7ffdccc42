"""MERGE INTO."""

from cutline_common.sql.quoting import fold, identifier
from cutline_common.sql.tokens import tokens
from cutline_common.sql.types import SqlType
from cutline_scheduler.sources.lake.definition import Definition, TableColumn, UniqueKey
from cutline_scheduler.statements.clauses import Clauses
from cutline_scheduler.statements.dml import columns
from cutline_scheduler.statements.dml.changes import Action, Match, Merge, When
from cutline_scheduler.statements.dml.insert import read_columns
from cutline_scheduler.statements.dml.rewrite import base_of, rewrite
from cutline_scheduler.statements.dml.source import ChangeSource, describe_source
from cutline_scheduler.statements.dml.syntax import Head, read_assignments, read_head, without_schema
from cutline_scheduler.statements.statement import Answer, Statement
from cutline_scheduler.statements.table_write import TableWrite

_MATCHES = {
    "WHEN MATCHED": Match.BOTH,
    "WHEN NOT MATCHED BY SOURCE": Match.TARGET_ONLY,
    "WHEN NOT MATCHED BY TARGET": Match.SOURCE_ONLY,
    "WHEN NOT MATCHED": Match.SOURCE_ONLY,
}


def merge(statement: Statement) -> Answer:
    head = read_head(statement)
    with TableWrite(statement, head.handle, reads=True) as write:
        return rewrite(head, write, read_merge(head, base_of(write, head.handle).definition))


def read_merge(head: Head, definition: Definition) -> Merge:
    reader = head.reader
    reader.expect("USING")
    parts = [reader.until("ON", "USING", "WHEN")]
    while word := reader.take("ON", "USING"):  # The last is the MERGE's own.
        parts.append(f"{word} {reader.until('ON', 'USING', 'WHEN')}")
    rest = f"{parts.pop() if len(parts) > 1 else reader.expect('ON', 'USING')} {reader.rest()}"
    source = describe_source(head, definition, " ".join(parts))
    for *qualifiers, name in source.tables:
        rest = without_schema(rest, tuple(qualifiers), name)
    reader = Clauses(rest)
    join = reader.until("WHEN")
    clauses = [_read_when(reader, definition, source)]
    while reader.peek():
        clauses.append(_read_when(reader, definition, source))
    return Merge(tuple(clauses), source, join, unmatched_keys=_unmatched_keys(head, definition, source, join, clauses))


def _read_when(reader: Clauses, definition: Definition, source: ChangeSource) -> When:
    match = _MATCHES[reader.expect(*_MATCHES)]
    condition = reader.until("THEN") if reader.take("AND") else None
    reader.expect("THEN")
    action = Action[reader.expect("UPDATE", "INSERT", "DELETE", "DO NOTHING", "ERROR").removeprefix("DO ")]
    if action is Action.ERROR and reader.peek() and not reader.sees("WHEN"):
        return When(match, condition, action, message=reader.until("WHEN"))
    if action not in (Action.UPDATE, Action.INSERT):
        return When(match, condition, action)
    if action is Action.UPDATE and not reader.take("SET *") and reader.take("SET"):
        return When(match, condition, action, columns.assigned(definition, read_assignments(reader, "WHEN")))

    by_name, names = read_columns(reader)
    texts = list(source.values)
    if reader.take("DEFAULT VALUES"):
        names, texts = [], []
    elif reader.take("VALUES ("):
        texts = reader.items()
    elif by_name:
        names = [title for title, _ in source.columns]
    reader.take("*")
    filled = columns.listed(definition, names)
    values = columns.inserted(definition, filled, texts)
    return When(match, condition, action, values if action is Action.INSERT else {c: values[c] for c in filled})


def _unmatched_keys(
    head: Head, definition: Definition, source: ChangeSource, join: str, clauses: list[When]
) -> tuple[UniqueKey, ...]:
    """The keys that an inserted row cannot share with an old one, since it would then have matched it."""
    inserts = [when for when in clauses if when.action is Action.INSERT]
    pairs = _equalities(head, definition, source, join)
    if not pairs or any(when.match is not Match.SOURCE_ONLY for when in inserts):
        return ()
    for column, at in pairs:
        title, type_ = source.columns[at]
        if type_ != column.type and not (SqlType.parse(type_).is_integer and SqlType.parse(column.type).is_integer):
            return ()
        spellings = [_words(columns.value_of(column, text)) for text in (identifier(title), source.values[at])]
        if any(_words(when.values[column]) not in spellings for when in inserts):
            return ()
    joined = {column for column, _ in pairs}
    return tuple(key for key in definition.keys if joined.issubset(columns.listed(definition, key.columns)))


def _equalities(head: Head, definition: Definition, source: ChangeSource, join: str) -> list[tuple[TableColumn, int]]:
    """The target's and the source's columns that the join equates, if it does nothing else."""
    ours = {_words(f"{identifier(head.alias)}.{identifier(c.name)}"): c for c in definition.columns}
    theirs = {_words(value): at for at, value in enumerate(source.values)}
    reader, sides = Clauses(join), list[tuple[tuple[str, ...], ...]]()
    if reader.expect("ON", "USING") == "USING":
        tables = (head.alias, source.tables[0][-1])
        sides = [tuple((fold(table), ".", fold(name)) for table in tables) for name in reader.bracketed_names()]
    else:
        words = _words(reader.rest())
        words = words[1:-1] if (words[0], words[-1]) == ("(", ")") else words
        if len(words) % 8 != 7 or set(words[3::8]) != {"="} or set(words[7::8]) - {"and"}:
            return []
        sides = [(words[at : at + 3], words[at + 4 : at + 7]) for at in range(0, len(words), 8)]
    found = [(ours[a], theirs[b]) for pair in sides for a, b in (pair, pair[::-1]) if a in ours and b in theirs]
    return found if len(found) == len(sides) else []


def _words(sql: str) -> tuple[str, ...]:
    """For comparing names, however they are quoted."""
    return tuple(token.text if token.string is not None else fold(token.name or token.text) for token in tokens(sql))
