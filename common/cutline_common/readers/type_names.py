"""Spells out the user's own types in a reader's options. The instances that look at files have no catalog."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import duckdb

from cutline_common.readers.references import Edit
from cutline_common.readers.text.calls import TYPES
from cutline_common.sql.quoting import literal
from cutline_common.sql.tokens import Token
from cutline_common.sql.types import SqlType

_NAMING_TYPES = (*TYPES, "auto_type_candidates", "columns", "hive_types")


def spelled_out(options: list[list[Token]], connection: duckdb.DuckDBPyConnection) -> Iterator[Edit]:
    for token in (each for option in options for each in _type_names(option)):
        if token.string and not _is_built_in(token.string):
            with suppress(duckdb.Error):  # Binding the statement will say what is wrong.
                if (spelled := str(connection.dtype(token.string))) != token.string:
                    yield token.start, token.end, literal(spelled)


def _type_names(option: list[Token]) -> list[Token]:
    """The tokens of an option that lists types, but for the columns' names."""
    if not option or option[0].word not in _NAMING_TYPES:
        return []
    return [token for token, following in pairwise(option) if following.text != ":"]


def _is_built_in(name: str) -> bool:
    try:
        SqlType.parse(name)
    except duckdb.Error:
        return False
    return True
