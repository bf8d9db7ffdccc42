"""DuckDB's errors as a user of Cutline should read them."""

import re
from collections.abc import Callable
from dataclasses import fields

from cutline_common.config.settings import Settings
from cutline_common.errors import QueryError
from cutline_common.readers.text.mending import STATE_ENCODING, with_real_names
from cutline_common.sql.quoting import identifier, literal

_SETTABLE = "|".join(["VARIABLE", "TimeZone", r"default_\w*order", *(field.name for field in fields(Settings))])
_STATEMENT = rf"(?:(?:FORCE )?INSTALL|LOAD|PRAGMA|ATTACH|CALL) [\w'(]|SET (?!{_SETTABLE})\w+ ?(?:=|TO )"
# A sentence that names such a statement. Lines that quote the user's SQL or data are matched first, and kept.
_ADVICE = re.compile(
    r"(?P<quoted>^(?:LINE \d+|Original Line):.*|\A[^.\n]*)"
    rf"|(?:^|(?<=\.) )(?:(?!\. ).)*?\b(?:{_STATEMENT})(?:(?!\. ).)*\.?",
    re.M,
)
_OF_EXTENSIONS = re.compile(
    r"^(?:Please try installing|Install it first|Alternatively, consider enabling auto).*", re.M
)
_OF_ENCODINGS = re.compile(r"(?<=Possible Solution: )Set the correct encoding.*")
_CAST_SOURCE = re.compile(r"( when casting from source column )(c\d+_)$")


def with_column_name(message: str, describe: Callable[[str], str]) -> str:
    """A failed cast names its column as the planner does. Only the scheduler can tell what the user calls that."""
    return _CAST_SOURCE.sub(lambda found: found[1] + describe(found[2]), message)


def without_column_name(message: str) -> str:
    return _CAST_SOURCE.sub("", message)


def other_column_error(path: str, column: str, folder: str) -> QueryError:
    return QueryError(
        f"{path} has the column {identifier(column)}, which the folder's first file lacks. Write "
        f"read_parquet({literal(folder)}, union_by_name = true), or false to leave it out"
    )


def reworded(message: str) -> str:
    """Without advice to run a statement that Cutline refuses, and with files by the names that the user knows."""
    message = re.sub(r"^Invalid Input Error: (?=Constraint Error: )", "", message)  # error() raised it.
    message = _OF_ENCODINGS.sub(STATE_ENCODING, with_real_names(message))
    kept = _OF_EXTENSIONS.sub("", _ADVICE.sub(lambda found: found["quoted"] or "", message))
    if kept == message:
        return message
    kept = re.sub(r"\n{3,}", "\n\n", kept).rstrip()
    return f"{kept}\nCutline cannot add extensions." if " extension" in message else kept
