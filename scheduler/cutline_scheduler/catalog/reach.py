"""Finds what a statement may use, also through views and macros, without binding it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from cutline_common.sql.quoting import fold
from cutline_scheduler.catalog.entries import MACROS, Entry, Kind, Mentions, mentions_of
from cutline_scheduler.catalog.names import FullName

_COMPUTES_NAMES = re.compile(r'query(_table)?"?\s*[(/-]')


@dataclass(frozen=True)
class Reach:
    texts: list[Mentions]  # The statement, and the bodies of the entries.
    entries: list[Entry]  # Types, views and macros.
    tables: list[FullName]

    def mentions(self, folded: str) -> bool:
        return any(folded in text for text in self.texts)


def reach(statements: Iterable[str], entries: Iterable[Entry], tables: Iterable[FullName]) -> Reach:
    texts, found = [Mentions("\n".join(statements))], []
    left = [entry for entry in entries if entry.kind in (Kind.TYPE, Kind.VIEW, *MACROS)]
    any_table = False
    for text in texts:  # It grows.
        any_table = any_table or ("query" in text.text and bool(_COMPUTES_NAMES.search(text.text)))
        others = []
        for entry in left:
            if fold(entry.name.name) in text or (any_table and entry.kind not in MACROS):
                found.append(entry)
                texts.append(mentions_of(entry.body))
            else:
                others.append(entry)
        left = others
    return Reach(texts, found, [name for name in tables if any_table or any(name.name in text for text in texts)])


def callees_first(entries: list[Entry]) -> list[Entry]:
    """An order in which they can be made: DuckDB binds a macro at once, also through the views that it reads."""
    macros, seen = [], set()

    def visit(entry: Entry) -> None:
        if entry.key not in seen:
            seen.add(entry.key)
            text = mentions_of(entry.body)
            for other in entries:
                if fold(other.name.name) in text:
                    visit(other)
            if entry.kind in MACROS:
                macros.append(entry)

    for entry in entries:
        if entry.kind in MACROS:
            visit(entry)
    return [entry for entry in entries if entry.kind not in MACROS] + macros
