"""What each statement of a script does, as far as a cursor must know."""

from collections.abc import Iterator

from cutline_common.sql.tokens import tokens

CHANGING_ROWS = {"INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "COPY FROM"}
QUERYING = {"SELECT", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "WITH", "("}


def verbs(script: str) -> Iterator[str]:
    """The first word of each statement, or the first after its WITH clause. A COPY comes with its direction.

    EXPLAIN ANALYZE runs its statement, so it gives that one's word and then its own.
    """
    verb, explain, before, depth = "", "", "", 0
    for token in tokens(script):
        key = token.key
        if key == ";":
            yield from filter(None, [verb, explain])
            verb = explain = ""
        elif verb == "EXPLAIN" and key in ("ANALYZE", "ANALYSE") and before in ("EXPLAIN", "("):
            verb, explain = "", verb
        elif not verb and key == ")":  # Of EXPLAIN (ANALYZE).
            pass
        elif not verb or (verb == "WITH" and not depth and before == ")" and key in CHANGING_ROWS | QUERYING):
            verb = key
        elif verb == "COPY" and not depth and key in ("FROM", "TO"):
            verb = f"COPY {key}"
        depth += (key == "(") - (key == ")")
        before = key
    yield from filter(None, [verb, explain])
