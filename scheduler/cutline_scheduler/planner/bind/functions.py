"""What DuckDB says of its built-in functions."""

import re
from functools import cache
from typing import NamedTuple

import duckdb

# Each has one value for a whole statement. DuckDB's own list lacks some.
STABLE = frozenset(
    {
        *("now", "get_current_timestamp", "transaction_timestamp", "current_date", "today", "get_current_time"),
        *("current_localtime", "current_localtimestamp", "txid_current", "current_setting", "current_database"),
        *("current_schema", "current_schemas", "current_connection_id", "current_query_id", "current_transaction_id"),
        "current_query",
    }
)
_CLOCK_WORDS = ("age", "current_time", "current_timestamp", "localtime", "localtimestamp")
_LISTING = """
    SELECT function_name, function_type, stability, macro_definition, len(parameters) = 0 FROM duckdb_functions()
"""


class Functions(NamedTuple):
    aggregate: frozenset[str]
    volatile: frozenset[str]
    changing: frozenset[str]  # Those, and macros and keywords, that may give the next statement another value.


@cache
def built_in_functions() -> Functions:
    with duckdb.connect(config={"threads": 1}) as connection:
        rows = connection.execute(_LISTING).fetchall()
    # DuckDB calls error() volatile only so that it is never folded.
    volatile = frozenset(name for name, _, stability, _, _ in rows if stability == "VOLATILE") - {"error"}
    # It also calls a function inconsistent if that heeds the time zone or a variable. Those have parameters.
    clocks = (name for name, _, stability, _, bare in rows if bare and stability == "CONSISTENT_WITHIN_QUERY")
    changing = {*STABLE, *_CLOCK_WORDS, *volatile, *clocks}
    macros = [(name, set(re.findall(r"\w+", body.lower()))) for name, _, _, body, _ in rows if body]
    while more := {name for name, words in macros if name not in changing and words & changing}:
        changing |= more
    return Functions(frozenset(name for name, kind, *_ in rows if kind == "aggregate"), volatile, frozenset(changing))
