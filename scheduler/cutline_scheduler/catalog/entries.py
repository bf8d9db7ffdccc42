"""What SQL defines besides tables: schemas, types, views, macros and attachments."""

import re
from enum import Enum
from functools import cached_property, lru_cache

import msgspec

from cutline_common.sql.quoting import fold, identifier, literal
from cutline_scheduler.catalog.names import DEFAULT_SCHEMA, FullName
from cutline_scheduler.state_store import StateStore

_OBJECTS, _VIEWS = "objects", "views"
_NAME = r'"(?:[^"]|"")*"'
_VIEW_OF_FORMAT_1 = re.compile(
    rf"CREATE OR REPLACE (RECURSIVE )?VIEW ({_NAME}) (?:\(((?:{_NAME}|, )*)\) )?WITH \(defer_binding\) AS (.*)", re.S
)
_WORD = re.compile(r"\w+", re.ASCII)
_PIECE, _LONGEST_WORD = 65_536, 256


class Kind(Enum):
    SCHEMA = "SCHEMA"  # Its name is the schema itself, and its spelling.
    TYPE = "TYPE"
    VIEW = "VIEW"
    MACRO = "MACRO"
    TABLE_MACRO = "MACRO TABLE"
    ATTACHMENT = "ATTACHMENT"


MACROS = (Kind.MACRO, Kind.TABLE_MACRO)
Key = tuple[Kind, FullName]


class Entry(msgspec.Struct, frozen=True):
    """Shared ones are stored, so a field may be added but not changed."""

    kind: Kind
    name: FullName
    body: str = ""  # A view's query, a macro's parameters and expression, a type, or an attached folder.
    columns: tuple[str, ...] = ()  # Those that a view names.
    read_only: bool = False
    comments: tuple[tuple[str, str], ...] = ()  # By column. Its own is under the empty name.

    @property
    def key(self) -> Key:
        return self.kind, self.name.folded

    def create(self, *, replace: bool = True, deferred: bool = True) -> str:
        """A deferred view is made in any order, and while its files are missing."""
        head = f"CREATE {'OR REPLACE ' * replace}{'TEMP ' * self.name.temporary}"
        if self.kind is Kind.TYPE:
            return f"{head}TYPE {self.name.sql} AS {self.body}"
        if self.kind in MACROS:
            return f"{head}MACRO {self.name.sql}{self.body}"
        columns = f"({', '.join(map(identifier, self.columns))}) " if self.columns else ""
        return f"{head}VIEW {self.name.sql} {columns}{'WITH (defer_binding) ' * deferred}AS {self.body}"

    def commenting(self) -> list[str]:
        return [comment_on(self.kind.value, self.name, column, text) for column, text in self.comments]


def comment_on(kind: str, name: FullName, column: str, text: str) -> str:
    target = f"COLUMN {name.sql}.{identifier(column)}" if column else f"{kind} {name.sql}"
    return f"COMMENT ON {target} IS {literal(text)}"


def recursive(name: str, columns: str, query: str) -> str:
    """The query of a recursive view, which then no longer depends on the view's name."""
    return f"WITH RECURSIVE {identifier(name)}({columns}) AS ({query}\n) FROM {identifier(name)}"


class Mentions:
    """The names that a text may use. It errs towards yes."""

    def __init__(self, text: str) -> None:
        self.text = fold(text)

    @cached_property
    def words(self) -> frozenset[str]:
        """A piece at a time, so that a long text does not keep the interpreter from other threads."""
        pieces = (self.text[start : start + _PIECE + _LONGEST_WORD] for start in range(0, len(self.text), _PIECE))
        return frozenset(word for piece in pieces for word in _WORD.findall(piece) if not word.isdecimal())

    def __contains__(self, folded: str) -> bool:
        if len(folded) < _LONGEST_WORD and folded.isidentifier() and folded.isascii():
            return folded in self.words
        return any(folded.replace(quote, quote * 2) in self.text for quote in "\"'")


@lru_cache(maxsize=1024)
def mentions_of(body: str) -> Mentions:
    return Mentions(body)


class StoredEntries:
    def __init__(self, state: StateStore) -> None:
        self._state = state

    def load(self) -> dict[Key, Entry]:
        if views := self._state.entries(_VIEWS):
            with self._state.transaction():
                self.change([_migrated(statement.decode()) for statement in views.values()], [])
                for name in views:
                    self._state.delete(_VIEWS, name)
        entries = (msgspec.json.decode(data, type=Entry) for data in self._state.entries(_OBJECTS).values())
        return {entry.key: entry for entry in entries}

    def change(self, added: list[Entry], removed: list[Entry]) -> None:
        with self._state.transaction():
            for entry in removed:
                self._state.delete(_OBJECTS, _stored_key(entry))
            for entry in added:
                self._state.put(_OBJECTS, _stored_key(entry), msgspec.json.encode(entry))


def _stored_key(entry: Entry) -> str:
    return f"{entry.kind.value} {entry.name.folded.sql}"


def _migrated(statement: str) -> Entry:
    parts = _VIEW_OF_FORMAT_1.fullmatch(statement)
    assert parts, statement
    name, *columns = (quoted[1:-1].replace('""', '"') for quoted in re.findall(_NAME, f"{parts[2]} {parts[3] or ''}"))
    query = recursive(name, parts[3], parts[4]) if parts[1] else parts[4]
    return Entry(Kind.VIEW, FullName(DEFAULT_SCHEMA, name), query, tuple(columns))
