"""SQL text as DuckDB's lexer sees it, for the few edits that must work on any kind of statement."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain, pairwise

import duckdb

# DuckDB's parser reads these as spaces, but its lexer does not.
_UNICODE_SPACE = re.compile("[\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff]")
_WORDS = (duckdb.token_type.keyword, duckdb.token_type.identifier)
_FIRST_WINDOW = 256
_LARGEST_WINDOW = 32_768
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


@dataclass(frozen=True, slots=True)
class Token:
    text: str
    start: int
    is_word: bool

    @property
    def key(self) -> str:
        """What to compare with a keyword or a sign. Quoted text never matches, since it keeps its quotes."""
        return self.text.upper()

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def name(self) -> str | None:
        """The identifier that this token spells, if it is one."""
        quote = self.text[0]
        if quote in "\"'":
            closed = len(self.text) > 2 and self.text.endswith(quote)
            return self.text[1:-1].replace(quote * 2, quote) if closed else None
        return self.text if self.is_word else None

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


def tokens(sql: str) -> Iterator[Token]:
    """Every token but comments. The lexer holds the GIL, so it is given a window of the text at a time."""
    base, window = 0, _FIRST_WINDOW
    while base < len(sql):
        text = _UNICODE_SPACE.sub(" ", sql[base : base + window])
        data = text.encode()  # The lexer counts bytes.
        found = [*duckdb.tokenize(text), (len(data), None)]
        last = base + window >= len(sql)
        if not last:
            del found[-3:]  # The window may end inside a token, which can also change the one before.
            if len(found) < 2:
                window *= 2
                continue
        base += len(data[: found[0][0]].decode())
        for (start, kind), (stop, _) in pairwise(found):
            piece = data[start:stop].decode()
            if kind != duckdb.token_type.comment and piece.strip():
                yield Token(sql[base : base + len(piece.rstrip())], base, kind in _WORDS)
            base += len(piece)
        if last:
            return
        window = min(window * 4, _LARGEST_WINDOW)


def digest(sql: str) -> bytes:
    """Stands for a text of any length as a cache's key."""
    return sha256(sql.encode(errors="surrogatepass")).digest()


def parameter_marks(sql: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each `?`, `?1`, `$1` and `$name`. A bare `?` follows the highest number before it."""
    if "?" not in sql and "$" not in sql:
        return
    highest = 0
    for sign, after in pairwise(chain(tokens(sql), [Token(";", len(sql), False)])):
        if sign.text in ("?", "$") and after.text.isdecimal():
            highest = max(highest, int(after.text))
            yield str(int(after.text)), sign.start, after.end
        elif sign.text == "$":
            yield after.name or after.text, sign.start, after.end
        elif sign.text == "?":
            highest += 1
            yield str(highest), sign.start, sign.end


def replace_parameters(sql: str, replacement: Callable[[str], str]) -> str:
    """The statement with other text for each parameter, by its name."""
    pieces, done = [], 0
    for name, start, end in parameter_marks(sql):
        # `LIMIT?OFFSET?` needs no spaces, and what takes a parameter's place may.
        before, after = (" " * text.isalnum() for text in (sql[start - 1 : start], sql[end : end + 1]))
        pieces += [sql[done:start], before, replacement(name), after]
        done = end
    return "".join([*pieces, sql[done:]])


def item_end(tokens: list[Token], first: int) -> int:
    """The index of the comma or the closing bracket that ends the list item which starts at `first`."""
    depth = 0
    for index in range(first, len(tokens)):
        depth += _DEPTH.get(tokens[index].text, 0)
        if depth < 0 or (depth == 0 and tokens[index].text == ","):
            return index
    return len(tokens)
