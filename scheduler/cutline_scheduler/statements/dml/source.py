"""A MERGE's source, evaluated once and numbered, with the names that the statement knows its columns by."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cutline_common.sql.quoting import fold, identifier
from cutline_scheduler.sources.lake.definition import Definition
from cutline_scheduler.statements.clauses import columns_of
from cutline_scheduler.statements.dml.columns import check_names, packed
from cutline_scheduler.statements.dml.syntax import Head

SOURCE = "cutline_source"
NUMBER = "cutline_number"


@dataclass(frozen=True)
class ChangeSource:
    query: str  # To be named SOURCE.
    item: str  # For a FROM clause.
    tables: tuple[tuple[str, ...], ...]  # The name of each, in parts.
    columns: tuple[tuple[str, str], ...]  # Each one's title and type.
    values: tuple[str, ...]  # For each column, an expression that is not ambiguous.


def describe_source(head: Head, definition: Definition, text: str) -> ChangeSource:
    """Each of its tables also becomes a struct, so that its bare name binds, and `table.column` for a join."""
    columns = tuple(columns_of(head.statement, head.query(f"SELECT * FROM {text}")))
    check_names(title for title, _ in columns)
    [(tree,)] = head.statement.session.cursor.execute("SELECT json_serialize_sql($1)", [f"FROM {text}"]).fetchall()
    tables = tuple(_names(json.loads(tree)["statements"][0]["node"]["from_table"]))
    aliases = [table[-1] for table in tables]
    alias = aliases[0] if len(aliases) == 1 else None
    uses = Counter(fold(title) for title, _ in columns)
    names = [title if uses[fold(title)] == 1 else f"cutline_column{at}" for at, (title, _) in enumerate(columns)]
    taken = {*uses, *(fold(column.name) for column in definition.columns if alias), SOURCE}
    structs = [identifier(name) for name in dict.fromkeys(aliases) if fold(name) not in taken and 1 in uses.values()]
    rows = [packed(title for title in names if fold(title) in uses)] if alias and structs else structs
    query = f"SELECT {', '.join(['*', *rows])}, row_number() OVER () FROM {text}"
    relation = identifier(alias or SOURCE)
    item = f"{SOURCE} AS {relation}({', '.join([*map(identifier, names), *structs, NUMBER])})"
    return ChangeSource(query, item, tables, columns, tuple(f"{relation}.{identifier(name)}" for name in names))


def _names(table: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """What each table of a FROM clause is called, after its catalog and schema if they are said."""
    if table.get("alias"):
        yield (table["alias"],)
    elif table["type"] == "JOIN":
        yield from _names(table["left"])
        yield from _names(table["right"])
    elif table["type"] == "BASE_TABLE":
        *qualifiers, name = table["qualified_name"]["path"]
        yield (*qualifiers, posixpath.basename(name).partition(".")[0] or SOURCE)
    else:
        yield (table["function"]["function_name"] if table["type"] == "TABLE_FUNCTION" else SOURCE,)
