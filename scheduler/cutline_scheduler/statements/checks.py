"""What text must pass before DuckDB binds it. The sandbox guards files; this guards the engine and the catalog."""

import re
import threading
from itertools import accumulate, pairwise

import duckdb
from cachetools import LRUCache, cached

from cutline_common.config import limits
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.readers.table_functions import ENGINE_FUNCTIONS
from cutline_common.sql.tokens import digest, tokens

# `extract_statements` is quick but holds the GIL, about 0.7 ms for each KB.
_SHORT = 16_384
_MAY_MODIFY = re.compile("copy|insert|update|delete|merge|truncate", re.IGNORECASE)
_INSPECT = """
    SELECT system.main.json_extract_string(tree, '$.error_message'),
           system.main.json_array_length(tree, '$.statements'),
           system.main.json_extract_string(tree, '$.statements[0].named_param_map[*].key'),
           system.main.regexp_extract(tree, '"type":"([A-Z_]+)_QUERY_NODE"', 1)
    FROM (SELECT system.main.json_serialize_sql(CAST($1 AS VARCHAR)) AS tree)
"""


@cached(LRUCache(1024), key=lambda _, sql: digest(sql), lock=threading.Lock())
def check_query(cursor: duckdb.DuckDBPyConnection, sql: str) -> frozenset[str]:
    """Refuse anything but one query that only reads. Returns the names of its parameters."""
    check_text(sql)
    if len(sql) <= _SHORT:
        statement = _only_statement(cursor, sql)
        if statement.type == duckdb.StatementType.MULTI:
            raise QueryError("A PIVOT in this place must list its values: PIVOT ... ON x IN (value, ...).")
        if statement.type != duckdb.StatementType.SELECT:
            raise QueryError(f"{statement.type.name} is not supported here: this must be a query.")
        if not _MAY_MODIFY.search(sql):
            return frozenset(statement.named_parameters)
    [(error, statements, parameters, change)] = cursor.execute(_INSPECT, [sql]).fetchall()
    if error:
        raise QueryError(f"Parser Error: {error}")
    if statements != 1:
        raise QueryError("Parser Error: expected one statement")
    if change:
        raise QueryError(f"{change} inside WITH is not supported. Run it as a statement of its own.")
    return frozenset(parameters)


def check_statement(cursor: duckdb.DuckDBPyConnection, sql: str) -> None:
    """Refuse anything but one statement. The caller knows its kind and has limited its size."""
    check_text(sql)
    _only_statement(cursor, sql)


def check_syntax(cursor: duckdb.DuckDBPyConnection, sql: str) -> None:
    """Ahead of a statement's turn. A long one is parsed only then."""
    if len(sql) <= _SHORT:
        cursor.extract_statements(sql)


def _only_statement(cursor: duckdb.DuckDBPyConnection, sql: str) -> duckdb.Statement:
    statements = cursor.extract_statements(sql)
    if len(statements) != 1:
        raise QueryError("Parser Error: expected one statement")
    return statements[0]


def check_text(sql: str) -> None:
    if sql.count("(") + sql.count("[") + sql.count("{") > limits.BRACKET_DEPTH:
        steps = ((token.text in ("(", "[", "{")) - (token.text in (")", "]", "}")) for token in tokens(sql))
        if any(depth > limits.BRACKET_DEPTH for depth in accumulate(steps)):
            raise QueryError(
                f"The statement nests brackets more than {limits.BRACKET_DEPTH} deep, which is the limit.",
                ErrorKind.RESOURCE,
            )
    lowered = sql.lower()
    if any(name in lowered for name in (*ENGINE_FUNCTIONS, "setseed")):
        for token, following in pairwise(tokens(sql)):
            if following.text == "(" and token.word == "setseed":
                raise QueryError(
                    "setseed() is not supported: tasks draw their own numbers. For draws that repeat, use "
                    "hash(a key, a seed) / 2^64, or USING SAMPLE with REPEATABLE."
                )
            if following.text == "(" and token.word in ENGINE_FUNCTIONS:
                raise QueryError(f"{token.word}() is not supported: SQL cannot change the engine.")
