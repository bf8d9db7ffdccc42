"""The statements over a table of parameter sets that do what a run for each set would."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from cutline_common.sql.tokens import tokens
from cutline_scheduler.catalog.entries import MACROS
from cutline_scheduler.statements.clauses import rows_of
from cutline_scheduler.statements.many.sets import NUMBER
from cutline_scheduler.statements.statement import Statement


@dataclass(frozen=True)
class BulkPlan:
    statements: list[str]
    count: int | None = None  # The answer, if not the sum of theirs.


def may_read_tables(statement: Statement, text: str) -> bool:
    """Through a subquery or a macro. It would have to see what the earlier sets did."""
    macros = (entry.body for entry in statement.session.reach(text).entries if entry.kind in MACROS)
    for each in (text, *macros):
        keys = [token.key for token in tokens(each)]
        if "SELECT" in keys or any(pair in {("(", "FROM"), ("(", "TABLE")} for pair in pairwise(keys)):
            return True
    return False


def by_key(key: list[str]) -> str:
    """A window over the sets that are about one row. A key with a NULL is shared with none."""
    alone = f"CASE WHEN {' OR '.join(f'{name} IS NULL' for name in key)} THEN {NUMBER} END"
    return f"PARTITION BY {', '.join(key)}, {alone} ORDER BY {NUMBER}"


def in_turns(statement: Statement, source: str, key: list[str], change: Callable[[str], str]) -> BulkPlan:
    """Sets with different keys cannot affect each other. So the first of each key go together, then the second."""
    turn = f"row_number() OVER ({by_key(key)})"
    [(turns,)] = rows_of(statement, f"SELECT max(turn) FROM (SELECT {turn} AS turn FROM {source})")
    return BulkPlan([change(f"{source} QUALIFY {turn} = {each}") for each in range(1, turns + 1)])
