"""The path and options of COPY. Cutline acts on those that concern files and folders, and hands the rest to DuckDB."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cutline_common.config.sizes import parse_bytes
from cutline_common.errors import CutlineError, QueryError
from cutline_common.sql.quoting import fold, identifier, literal
from cutline_scheduler.statements.clauses import Clauses, evaluate
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.token_reader import TRUTH

_NAMES = "Cutline names the files, so that they sort in key order and no two writes collide."
_SIZE = "Use FILE_SIZE_BYTES."
REFUSED = {
    "BATCHES_PER_FILE": _SIZE,
    "ENCRYPTION_CONFIG": "SQL cannot hold keys here. Encrypt the disk or the bucket.",
    "FILENAME_PATTERN": _NAMES,
    "FILE_EXTENSION": _NAMES,
    "HIVE_FILE_PATTERN": "Partitions are always folders.",
    "RETURN_COLUMN_TYPES": "Use DESCRIBE.",
    "RETURN_STATS": "Use RETURN_FILES, and then parquet_metadata().",
    "ROW_GROUPS_PER_FILE": _SIZE,
}


def read_path(reader: Clauses, statement: Statement) -> str:
    if reader.take("''"):
        raise QueryError("The path of COPY is empty. Name a file or a folder.")
    if reader.take("("):
        sql = f"({', '.join(reader.items())})"
    else:
        sql = f"${reader.until('(', 'WITH')}" if reader.take("$") else literal(reader.name())
    if not isinstance(path := evaluate(statement, sql), str):
        raise QueryError(f"The file of COPY must be a path, not {path!r}.")
    return path


class Options:
    """Each is taken once, by whoever acts on it."""

    def __init__(self, reader: Clauses, statement: Statement) -> None:
        self._statement = statement
        self._texts: dict[str, str] = {}
        reader.take("WITH")
        if reader.peek() and not reader.take("("):
            raise QueryError("Put the options of COPY in brackets, as in COPY t TO 'out.csv' (HEADER, DELIMITER '|').")
        for item in reader.items() if reader.peek() else ():
            option = Clauses(item)
            name = option.name().upper()
            if name in REFUSED:
                raise QueryError(f"COPY's option {name} is not supported. {REFUSED[name]}")
            if name in self._texts:
                raise QueryError(f"COPY's option {name} is given twice.")
            self._texts[name] = option.until() if option.peek() else "true"
        reader.end()

    def __contains__(self, name: str) -> bool:
        return name in self._texts

    def value(self, name: str) -> Any:
        return evaluate(self._statement, self._texts.pop(name)) if name in self._texts else None

    def flag(self, name: str, default: bool = False) -> bool:
        if name not in self._texts:
            return default
        value = self.value(name)
        if str(value).lower() not in TRUTH:
            raise QueryError(f"COPY's option {name} must be true or false, not {value!r}.")
        return TRUTH[str(value).lower()]

    def size(self, name: str) -> int | None:
        if name not in self._texts:
            return None
        value = self.value(name)
        if isinstance(value, str):
            with suppress(CutlineError):
                value = parse_bytes(value)
        if type(value) is not int or not 0 < value < 2**63:
            raise QueryError(f"COPY's option {name} must be a positive size, such as '100MB'.")
        return value

    def items(self, name: str) -> list[str]:
        """One item, or a bracketed list of them, as SQL."""
        if name not in self._texts:
            return []
        reader = Clauses(self._texts.pop(name))
        items = reader.items() if reader.take("(") else [reader.until()]
        reader.end()
        return items

    def columns(self, name: str, titles: Sequence[str]) -> tuple[int, ...]:
        positions = {fold(title): position for position, title in enumerate(titles)}
        chosen: list[int] = []
        for item in self.items(name):
            reader = Clauses(item)
            column = reader.take("*") or reader.name()
            if reader.peek() or (item != "*" and fold(column) not in positions):
                raise QueryError(f"Binder Error: {name} takes columns of the query, and {item} is not one.")
            chosen += positions.values() if item == "*" else [positions[fold(column)]]
        return tuple(dict.fromkeys(chosen))

    def rest(self, titles: Sequence[str]) -> dict[str, str]:
        """Those that are left, as constants for DuckDB's COPY."""
        quoted = ", ".join(identifier(titles[position]) for position in self.columns("FORCE_QUOTE", titles))
        for name in self._texts:
            if not name.isidentifier():
                raise QueryError(f"COPY has no option {name}.")
        rest = {name: _constant(self.value(name)) for name in list(self._texts)}
        return rest | ({"FORCE_QUOTE": f"({quoted})"} if quoted else {})


def _constant(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool() | int():
            return str(value)
        case bytes():
            return f"unhex('{value.hex()}')"
        case list():
            return f"[{', '.join(map(_constant, value))}]"
        case dict():
            return "{" + ", ".join(f"{literal(str(key))}: {_constant(item)}" for key, item in value.items()) + "}"
    return literal(str(value))
