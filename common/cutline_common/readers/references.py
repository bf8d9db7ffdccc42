"""Where a statement names tables and calls table functions, by DuckDB's own parse tree.

The tree says what each name is and where it starts. Tokens give its end and a call's arguments, since the location of
an expression in the tree leaves out its brackets, and the operand of a cast.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import duckdb
from cachetools import LRUCache, cached

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import literal
from cutline_common.sql.tokens import Token, digest, item_end

# The tree gives no location for a table that follows one of these.
BEFORE_QUERY = {"desc", "describe", "summarize", "table"}

# Only these nodes are decoded: the whole tree may be deeper than Python's stack.
_NODE = re.compile(r'\{"type":"(?:BASE_TABLE|TABLE_FUNCTION)"')
_NO_LOCATION = 2**64 - 1
_KEPT_CHARACTERS = 4 << 20

Edit = tuple[int, int, str]  # What to put in place of a span of the text.


@dataclass(frozen=True)
class TableName:
    path: str  # DuckDB joins the parts of a name that is no table's, and takes that for a path.
    first: Token
    start: int
    end: int
    has_alias: bool = False
    is_query: bool = False  # It stands for a whole query, as in DESCRIBE 'a.csv'.
    parts: tuple[str, ...] = ()
    at: tuple[Token, ...] = ()  # Its clause `AT (VERSION => ...)`, which follows the alias.

    @property
    def default_alias(self) -> str:
        """That of a path."""
        return self.path.rstrip("/").rpartition("/")[2].partition(".")[0]


@dataclass(frozen=True)
class TableCall:
    function: str
    arguments: list[list[Token]]
    start: int
    end: int


def references(connection: duckdb.DuckDBPyConnection, tokens: list[Token]) -> Iterator[TableName | TableCall]:
    """Those of a query, or of the definition of a view or a macro."""
    if tokens[0].key == "CREATE":
        for lead, body in _bodies(connection, tokens):
            yield from _of_query(connection, body, lead)
    elif tokens[0].key != "SET":  # A variable's value is a constant by now.
        yield from _of_query(connection, tokens)


def dotted_name(tokens: list[Token], index: int) -> tuple[str, Token]:
    """The name that starts here, and its last token."""
    parts = [tokens[index].name or ""]
    while index + 2 < len(tokens) and tokens[index + 1].text == "." and tokens[index + 2].name:
        index += 2
        parts.append(tokens[index].name or "")
    return ".".join(parts), tokens[index]


def starts_at_clause(tokens: list[Token], index: int) -> bool:
    return tokens[index].key == "AT" and [token.text for token in tokens[index + 1 : index + 4 : 2]] == ["(", "=>"]


def _bodies(connection: duckdb.DuckDBPyConnection, tokens: list[Token]) -> Iterator[tuple[str, list[Token]]]:
    """A definition has no tree, but its queries have, and so have a macro's expressions after a lead."""
    depths = accumulate((token.text in ("(", "[", "{")) - (token.text in (")", "]", "}")) for token in tokens)
    outer = [index for index, depth in enumerate(depths) if not depth]
    marks = [index for index in outer if tokens[index].key == "AS"]
    if next((token.key for token in tokens if token.key in ("VIEW", "MACRO")), None) != "MACRO":
        yield from (("", tokens[mark + 1 :]) for mark in marks[:1])
        return
    # A comma before a bracket may start another overload. As for DuckDB, a query goes on for as long as it can.
    ends = [len(tokens), *(at for at in reversed(outer) if tokens[at].text == "," and tokens[at + 1].text == "(")]
    index = 0
    while index < len(tokens):
        if index in marks and tokens[index + 1].key == "TABLE":
            bodies = [tokens[index + 2 : end] for end in ends if end > index]
            body = next((body for body in bodies[:-1] if _parses(connection, body)), bodies[-1])
            yield "", body
            index += 2 + len(body)
        elif index in marks or tokens[index].text in (":=", "=>"):  # A body, or a parameter's default.
            start, index = index + 1, item_end(tokens, index + 1)
            yield "SELECT ", tokens[start:index]
        else:
            index += 1


def _parses(connection: duckdb.DuckDBPyConnection, tokens: list[Token]) -> bool:
    with suppress(duckdb.ParserException):
        return bool(connection.extract_statements("".join(_pieces(tokens))))
    return False


def _pieces(tokens: list[Token]) -> list[str]:
    """Each token's text, with one byte for the comments and spaces that follow it."""
    following = [*tokens[1:], *tokens[:1]]
    return [token.text + "\n" * (token.end < after.start) for token, after in zip(tokens, following, strict=True)]


def _of_query(
    connection: duckdb.DuckDBPyConnection, tokens: list[Token], lead: str = ""
) -> Iterator[TableName | TableCall]:
    pieces = _pieces(tokens)
    offsets = accumulate((len(piece.encode()) for piece in pieces), initial=len(lead))
    index_at = {offset: index for index, offset in enumerate(offsets)}
    seen, unplaced = set[int](), set[str]()
    for node in _nodes(connection, lead + "".join(pieces)):
        location = node["query_location"]
        if location == _NO_LOCATION:
            if node["type"] == "BASE_TABLE":
                unplaced.add(".".join(node["qualified_name"]["path"]))
        elif location not in seen:  # The parser copies some subqueries.
            seen.add(location)
            yield _placed(node, tokens, index_at[location])
    for index, before in enumerate(tokens[:-1] if unplaced else (), 1):
        if before.text.lower() in BEFORE_QUERY and (name := dotted_name(tokens, index))[0] in unplaced:
            start = (before if before.key == "TABLE" else tokens[index]).start
            yield TableName(name[0], tokens[index], start, name[1].end, is_query=True)


def _placed(node: dict[str, Any], tokens: list[Token], index: int) -> TableName | TableCall:
    if index + 2 < len(tokens) and tokens[index + 1].text == ":":  # An alias in front.
        index += 2
    if node["type"] == "BASE_TABLE":
        parts = node["qualified_name"]["path"]
        first, last = tokens[index], dotted_name(tokens, index)[1]
        clause: list[Token] = []
        if node.get("at_clause"):
            start = next(at for at in range(index + 1, len(tokens)) if starts_at_clause(tokens, at))
            clause = tokens[start : item_end(tokens, start + 4) + 1]
        name, aliased = ".".join(parts), bool(node["alias"])
        return TableName(name, first, first.start, last.end, aliased, parts=tuple(parts), at=tuple(clause))
    end = next(at for at in range(index, len(tokens)) if tokens[at].text == "(")
    arguments: list[list[Token]] = []
    while not arguments or tokens[end].text == ",":
        start, end = end + 1, item_end(tokens, end + 1)
        arguments.append(tokens[start:end])
    return TableCall(node["function"]["function_name"].lower(), arguments, tokens[index].start, tokens[end].end)


@cached(LRUCache(_KEPT_CHARACTERS, getsizeof=len), key=lambda _, query: digest(query), lock=threading.Lock())
def _tree(connection: duckdb.DuckDBPyConnection, query: str) -> str:
    # A bound parameter would make DuckDB import pandas.
    return str(connection.execute(f"SELECT system.main.json_serialize_sql({literal(query)})").fetchall()[0][0])


def _nodes(connection: duckdb.DuckDBPyConnection, query: str) -> list[dict[str, Any]]:
    tree = _tree(connection, query)
    if tree.startswith('{"error":true'):  # What cannot be looked into must not be run.
        connection.extract_statements(query)  # A syntax error, in DuckDB's words.
        raise QueryError("Expected a single SELECT statement, in which each PIVOT lists its values with IN")
    try:
        return [json.JSONDecoder().raw_decode(tree, match.start())[0] for match in _NODE.finditer(tree)]
    except RecursionError:
        raise QueryError("The arguments of a table function are nested too deeply") from None
