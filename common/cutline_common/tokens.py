"""SQL text as DuckDB's tokenizer sees it, for the few edits that must work on any kind of statement."""

import re
from dataclasses import dataclass

import duckdb

_UNICODE_SPACE = re.compile("[\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


@dataclass(frozen=True, slots=True)
class Token:
    text: str
    start: int  # In bytes of UTF-8, as DuckDB counts.
    stop: int

    @property
    def word(self) -> str:
        """A keyword or an identifier, as the catalog compares it."""
        return self.text.strip('"').lower()

    @property
    def quoted(self) -> str | None:
        """The value of a string, or of a quoted identifier."""
        return self.text[1:-1].replace('""', '"') if self.text.startswith('"') else self.string

    @property
    def string(self) -> str | None:
        """The value of an ordinary string constant."""
        if len(self.text) > 1 and self.text[0] == self.text[-1] == "'":
            return self.text[1:-1].replace("''", "'")
        return None


def tokenize(sql: str) -> list[Token]:
    # DuckDB's parser reads these as spaces, but its tokenizer does not.
    spaced = _UNICODE_SPACE.sub(lambda space: " " * len(space[0].encode()), sql)
    data, plain, marks = sql.encode(), spaced.encode(), duckdb.tokenize(spaced)
    stops = [start for start, _ in marks[1:]] + [len(data)]
    return [
        Token(data[start : (end := start + len(plain[start:stop].rstrip()))].decode(), start, end)
        for (start, kind), stop in zip(marks, stops, strict=False)
        if kind != duckdb.token_type.comment
    ]


def item_end(tokens: list[Token], first: int) -> int:
    """The index of the comma or the closing bracket that ends the list item which starts at `first`."""
    depth = 0
    for index in range(first, len(tokens)):
        depth += _DEPTH.get(tokens[index].text, 0)
        if depth < 0 or (depth == 0 and tokens[index].text == ","):
            return index
    return len(tokens)
