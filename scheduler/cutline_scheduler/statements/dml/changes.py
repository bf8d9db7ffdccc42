"""The query that finds what a statement changes: a row for each row to insert, update or delete.

UPDATE, DELETE and ON CONFLICT are forms of MERGE. The source is evaluated once and joined to the target once. Rows that
only one side has are those that the join lacks, so each clause's expressions see just the tables that DuckDB's see.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold, identifier, literal
from cutline_common.sql.tokens import tokens
from cutline_scheduler.sources.lake.binding import pinned
from cutline_scheduler.sources.lake.definition import Definition, TableColumn, UniqueKey
from cutline_scheduler.sources.lake.table import Version
from cutline_scheduler.statements.dml.columns import check_names, listed, packed, value_of
from cutline_scheduler.statements.dml.constraints import violation
from cutline_scheduler.statements.dml.source import NUMBER, SOURCE, ChangeSource, describe_source
from cutline_scheduler.statements.dml.stability import is_repeatable
from cutline_scheduler.statements.dml.syntax import Head, check_rowwise


class Match(Enum):
    BOTH = "WHEN MATCHED"
    SOURCE_ONLY = "WHEN NOT MATCHED"
    TARGET_ONLY = "WHEN NOT MATCHED BY SOURCE"


class Action(Enum):
    INSERT = auto()
    UPDATE = auto()
    DELETE = auto()
    NOTHING = auto()
    ERROR = auto()


@dataclass(frozen=True)
class When:
    match: Match
    condition: str | None
    action: Action
    values: Mapping[TableColumn, str] = field(default_factory=dict)
    message: str | None = None  # Of an ERROR, as SQL.


@dataclass(frozen=True)
class Merge:
    clauses: tuple[When, ...]
    source: ChangeSource | str | None  # As in a FROM clause.
    join: str  # ON, USING or WHERE, with what follows it.
    counts_matches: bool = True  # Otherwise a row that is matched twice counts once.
    unmatched_keys: tuple[UniqueKey, ...] = ()  # An inserted row cannot share one of these with an old row.

    def numbers(self, *actions: Action) -> str:
        """The clauses that have these actions, as a list for IN."""
        return ", ".join([str(at) for at, when in enumerate(self.clauses) if when.action in actions] or ["-1"])

    def changes_all(self, match: Match) -> bool:
        """Whether one clause changes every such row."""
        first = next((when for when in self.clauses if when.match is match), None)
        return bool(first and not first.condition and first.action not in (Action.NOTHING, Action.ERROR))

    @property
    def writes(self) -> bool:
        return any(when.action in (Action.INSERT, Action.UPDATE) for when in self.clauses)


# A file's path would be most of a change's bytes, so its hash stands for it. DuckDB's own `hash` would not do:
# it often gives one value for two paths that differ in two letters.
FILE_HASH = "system.main.md5_number_lower(cutline_file)"
PLACE = f"{FILE_HASH} AS cutline_hash, cutline_row"
_LEADING = (
    TableColumn("cutline_hash", "UBIGINT"),  # NULL for an insert.
    TableColumn("cutline_row", "BIGINT"),
    TableColumn("cutline_clause", "INTEGER"),
    TableColumn("cutline_new_key", "BOOLEAN"),
)


def change_columns(definition: Definition, merge: Merge) -> tuple[TableColumn, ...]:
    return _LEADING + (definition.columns if merge.writes else ())


def changes_query(head: Head, base: Version, merge: Merge) -> str:
    definition, matches = base.definition, {when.match for when in merge.clauses}
    target = target_item(head, base, merge)
    source, shared = merge.source, list[str]()
    if Match.SOURCE_ONLY in matches and isinstance(source, str):
        source = describe_source(head, definition, source)
    if isinstance(source, ChangeSource):
        shared.append(f"{SOURCE} AS MATERIALIZED ({source.query})")
    left = source.item if isinstance(source, ChangeSource) else source
    glue = "JOIN" if merge.join.startswith(("ON", "USING")) else ","
    joined = f"{f'{left} {glue} ' if left else ''}{target} {merge.join}"

    def prefix() -> str:
        return f"WITH {', '.join(shared)} " if shared else ""

    def changes(match: Match, place: str, tables: str) -> str:
        change = _change(head, definition, merge, match)
        check_rowwise(head, change, tables, prefix())
        old_key = "NULL" if match is Match.SOURCE_ONLY else _key(definition, identifier(head.alias))
        return f"SELECT {place}, {change} AS cutline_change, {old_key} AS cutline_key FROM {tables}"

    branches = {
        Match.BOTH: changes(Match.BOTH, f"{PLACE}, {NUMBER}" if Match.SOURCE_ONLY in matches else PLACE, joined)
    }
    if matches != {Match.BOTH}:
        shared.append(f"cutline_matched AS MATERIALIZED ({branches[Match.BOTH]})")
        branches = {Match.BOTH: "FROM cutline_matched"} if Match.BOTH in matches else {}
    if Match.SOURCE_ONLY in matches:
        assert isinstance(source, ChangeSource)
        tables = f"{source.item} ANTI JOIN cutline_matched USING ({NUMBER})"
        branches[Match.SOURCE_ONLY] = changes(Match.SOURCE_ONLY, "NULL AS cutline_hash, NULL AS cutline_row", tables)
    if Match.TARGET_ONLY in matches:
        tables = f"{target} {anti_join('cutline_matched')} {_candidates(head, merge)}"
        branches[Match.TARGET_ONLY] = changes(Match.TARGET_ONLY, PLACE, tables)
    return head.query(
        prefix() + " UNION ALL ".join(_unpacked(definition, merge, *branch) for branch in branches.items())
    )


def target_item(head: Head, base: Version, merge: Merge, only: Collection[str] | None = None) -> str:
    """The target with its rows' places. Its bare name, as in `t IS DISTINCT FROM s`, still means a row without them."""
    names = [column.name for column in base.definition.columns]
    check_names(names)
    rows, alias = pinned(base, positions=True, only=only), identifier(head.alias)
    texts = [merge.join, *(text for when in merge.clauses for text in (when.condition or "", *when.values.values()))]
    words = ["", *(fold(token.name or token.text) for token in tokens(" ".join(texts)) if token.string is None), ""]
    if "select" not in words and ("columns", "(") in pairwise(words):  # It would take in the places.
        raise QueryError("Binder Error: STAR expression is not supported here")
    bare = any(word == fold(head.alias) and "." not in words[at - 1 : at + 2] for at, word in enumerate(words))
    others = [title for title, _ in merge.source.columns] if isinstance(merge.source, ChangeSource) else []
    if bare and fold(head.alias) not in map(fold, [*names, *others]):
        rows = f"(SELECT *, {packed(names)} AS {alias} FROM {rows})"
    return f"{rows} AS {alias}"


def anti_join(changes: str) -> str:
    """Follows the target, and leaves the rows that are not among these."""
    return (
        f"ANTI JOIN (SELECT cutline_hash, cutline_row FROM {changes}) AS gone(cutline_gone_hash, cutline_gone_row) "
        f"ON cutline_row = cutline_gone_row AND {FILE_HASH} = cutline_gone_hash"
    )


def _change(head: Head, definition: Definition, merge: Merge, match: Match) -> str:
    """The first clause that applies and the new row, as one struct, so that each condition is evaluated once."""

    def row(number: int, when: When) -> str:
        if when.action is Action.ERROR:
            text = f"Merge error condition {match.value}{f' AND {when.condition}' if when.condition else ''}"
            return violation(f"concat_ws(': ', {literal(text)}, CAST(({when.message or 'NULL'}) AS VARCHAR))")
        values = [f"clause := {'NULL::INTEGER' if when.action is Action.NOTHING else number}"]
        for at, column in enumerate(definition.columns if merge.writes else ()):
            old = f"{identifier(head.alias)}.{identifier(column.name)}" if when.action is Action.UPDATE else "NULL"
            values.append(f"c{at} := {when.values.get(column) or value_of(column, old)}")
        return f"struct_pack({', '.join(values)})"

    clauses = [(at, when) for at, when in enumerate(merge.clauses) if when.match is match]
    if merge.changes_all(match):
        return row(*clauses[0])
    cases = " ".join(f"WHEN {when.condition or 'true'} THEN {row(at, when)}" for at, when in clauses)
    # Being volatile, it is not copied into a filter below the join, where it could fail on a row that it is not for.
    nothing = row(0, When(match, None, Action.NOTHING))
    return f"CASE {cases} WHEN system.main.random() < 0 THEN NULL ELSE {nothing} END"


def _key(definition: Definition, row: str, *, new: bool = False) -> str:
    """The values of all of a row's keys, without collations."""
    keyed = dict.fromkeys(column for key in definition.keys for column in listed(definition, key.columns))
    fields = {c: f"{row}.{f'c{definition.columns.index(c)}' if new else identifier(c.name)}" for c in keyed}
    values = (f"system.main.encode({sql})" if column.collation else sql for column, sql in fields.items())
    return f"struct_pack({', '.join(f'k{at} := {sql}' for at, sql in enumerate(values))})" if keyed else "NULL"


def _unpacked(definition: Definition, merge: Merge, match: Match, branch: str) -> str:
    inserts = f"cutline_change.clause IN ({merge.numbers(Action.INSERT)})"
    items = [f"CAST(CASE WHEN NOT {inserts} THEN {column.name} END AS {column.type})" for column in _LEADING[:2]]
    items += ["cutline_change.clause", "false"]
    if merge.writes:
        items[-1] = f"{inserts} OR cutline_key IS DISTINCT FROM {_key(definition, 'cutline_change', new=True)}"
        items += (f"cutline_change.c{at}" for at in range(len(definition.columns)))
    chosen = "" if merge.changes_all(match) else " WHERE cutline_change.clause IS NOT NULL"
    return f"SELECT {', '.join(items)} FROM ({branch}){chosen}"


def _candidates(head: Head, merge: Merge) -> str:
    """A filter that lets the scan for NOT MATCHED BY SOURCE skip files."""
    conditions = " OR ".join(f"({w.condition or 'true'})" for w in merge.clauses if w.match is Match.TARGET_ONLY)
    return f"WHERE {conditions}" if is_repeatable(head.statement, conditions) else ""
