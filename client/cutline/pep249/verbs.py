"""What each statement of a script does, as far as a cursor must know."""

from collections.abc import Iterator

from cutline_common.sql.tokens import tokens

CHANGING_ROWS = {"INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "COPY FROM"}
QUERYING = {"SELECT", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "WITH", "("}


def verbs(script: str) -> Iterator[str]:
    """The first word of each statement, or the first after its WITH clause. A COPY comes with its direction."""
    verb, before, depth = "", "", 0
    for token in tokens(script):
        key = token.key
        if key == ";":
            yield from filter(None, [verb])
            verb = ""
        elif not verb or (verb == "WITH" and not depth and before == ")" and key in CHANGING_ROWS | QUERYING):
            verb = key
        elif verb == "COPY" and not depth and key in ("FROM", "TO"):
            verb = f"COPY {key}"
        depth += (key == "(") - (key == ")")
        before = key
    yield from filter(None, [verb])
