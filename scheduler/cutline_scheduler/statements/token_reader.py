"""Enough reading of tokens to split a script and to follow a statement's first words.

Nothing here decides what is safe to run. DuckDB's parser does that, in `checks`.
"""

from itertools import islice, pairwise

from cutline_common.errors import QueryError
from cutline_common.sql.tokens import Token, parameter_marks, tokens

TRUTH = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


def split(script: str) -> list[str]:
    """The statements of a script, without their semicolons. Empty ones are left out."""
    body = script.rstrip().removesuffix(";")
    if ";" not in body and "--" not in body.rpartition("\n")[2]:  # Most are one statement, and need not be read.
        return [body.strip()] if next(tokens(body), None) else []
    ends = [token.start for token in tokens(script) if token.text == ";"]
    pieces = (script[start + 1 : stop] for start, stop in pairwise([-1, *ends, len(script)]))
    return [piece.strip() for piece in pieces if next(tokens(piece), None)]


def first_words(sql: str, count: int) -> tuple[str, ...]:
    return tuple(token.key for token in islice(tokens(sql), count))


def parameter_names(sql: str) -> list[str]:
    """Numbered ones in numerical order, and named ones in the order of their first use."""
    names = (name for name, _, _ in parameter_marks(sql))
    return sorted(dict.fromkeys(names), key=lambda name: int(name) if name.isdecimal() else 0)


class TokenReader:
    """Walks over the opening words of one statement."""

    def __init__(self, sql: str) -> None:
        self._sql = sql
        self._tokens = tokens(sql)
        self._ahead: list[Token] = []

    def peek(self, offset: int = 0) -> Token | None:
        self._ahead.extend(islice(self._tokens, max(0, offset + 1 - len(self._ahead))))
        return self._ahead[offset] if offset < len(self._ahead) else None

    def sees(self, *phrases: str) -> str | None:
        """The first of these phrases that comes next."""
        for phrase in phrases:
            if all((token := self.peek(offset)) and token.key == word for offset, word in enumerate(phrase.split())):
                return phrase
        return None

    def take(self, *phrases: str) -> str | None:
        """Move past the first of these phrases that comes next, and return it."""
        if phrase := self.sees(*phrases):
            del self._ahead[: len(phrase.split())]
        return phrase

    def expect(self, *phrases: str) -> str:
        phrase = self.take(*phrases)
        if phrase is None:
            raise self._unexpected(" or ".join(phrases))
        return phrase

    def name(self) -> str:
        token = self.peek()
        if token is None or token.name is None:
            raise self._unexpected("a name")
        del self._ahead[0]
        return token.name

    def names(self, separator: str) -> list[str]:
        names = [self.name()]
        while self.take(separator):
            names.append(self.name())
        return names

    def rest(self) -> str:
        token = self.peek()
        if token is None:
            raise self._unexpected("more")
        return self._sql[token.start :]

    def end(self) -> None:
        if self.peek():
            raise self._unexpected("the end of the statement")

    def _unexpected(self, wanted: str) -> QueryError:
        token = self.peek()
        place = f'at or near "{token.text[:40]}"' if token else "at end of input"
        return QueryError(f"Parser Error: syntax error {place}: expected {wanted}")
