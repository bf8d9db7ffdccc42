"""Mistakes in the call of a Python window function that only its text shows, since DuckDB binds it as a macro."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from cutline_common.plan.functions import FunctionKind
from cutline_common.sql.tokens import Token, item_end, tokens
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.planner.bind.python_windows import needs_over, takes_no


@contextmanager
def checked_calls(session: SessionState, sql: str) -> Iterator[None]:
    """Around the binding of a query."""
    names = {name for name, function in session.functions.items() if function.kind is FunctionKind.WINDOW}
    texts = [sql, *(entry.create() for entry in session.reach(sql).entries)] if names else []
    calls = [call for text in texts for call in _calls(list(tokens(text)), names)]
    try:
        yield
    except duckdb.BinderException as error:
        for name, _, has_over in calls:
            if not has_over and any(sign in str(error) for sign in ("GROUP BY clause", "cannot contain aggregates")):
                raise needs_over(name) from None  # DuckDB took it for an aggregate.
        raise
    for name, keys, has_over in calls:  # DuckDB drops these from the plan.
        if has_over and keys[:1] == ["DISTINCT"]:
            raise takes_no(name, "DISTINCT")
        if has_over and "ORDER" in keys:
            raise takes_no(name, "ORDER BY among its arguments")


def _calls(words: list[Token], names: set[str]) -> Iterator[tuple[str, list[str], bool]]:
    """Each one's function, the words of its arguments that are in no further brackets, and whether OVER may follow."""
    for at, word in enumerate(words[:-1]):
        if word.word in names and words[at + 1].text == "(":
            keys, next_ = [], at + 2
            while next_ < len(words) and words[next_].text != ")":
                keys.append(words[next_].key)
                next_ = _after(words, next_)
            yield word.word, keys, any(each.key in ("OVER", "FILTER") for each in words[next_ + 1 : next_ + 2])


def _after(words: list[Token], at: int) -> int:
    """The index after a word, or after all that its bracket holds."""
    if words[at].text == "(":
        while at < len(words) and words[at].text in ("(", ","):
            at = item_end(words, at + 1)
    return at + 1
