"""The values that Arrow and Parquet cannot hold. DuckDB would change them without a word, so they are made errors."""

from collections.abc import Mapping
from dataclasses import dataclass

from cutline_common.sql.expressions import Expr, Template, string, template
from cutline_common.sql.quoting import literal
from cutline_common.sql.types import SqlType

_MICROSECONDS = "(hour({0}) * 3600000000 + minute({0}) * 60000000 + microsecond({0}))"  # Beside its months and days.
_VALUE = "\0"  # Where a condition's text has the value. No SQL holds this character.
_HAS_OFFSET = "date_part('timezone', {0}) <> 0"


@dataclass(frozen=True)
class Limits:
    format: str
    beyond: Mapping[str, tuple[str, str]]  # For a type: a condition on a value, and the values that meet it.
    advice: str

    def checked(self, value: Expr, type_: SqlType, title: str) -> Expr:
        """The same value, or an error if the format would change any part of it."""
        cases: list[Expr] = []
        for limited, (condition, values) in self.beyond.items():
            if found := type_.holds(limited) and _anywhere(_VALUE, type_, limited, condition):
                message = f"{self.format} cannot hold {values}, and column {title} has one. {self.advice}"
                pieces = tuple(found.split(_VALUE))
                cases += [Template((value,) * (len(pieces) - 1), pieces), string(message)]
        text = f"CASE{' WHEN {} THEN error({})' * (len(cases) // 2)} ELSE {{}} END"
        return template(text, *cases, value) if cases else value


ARROW = Limits(
    "Arrow",
    {
        "INTERVAL": (
            f"{_MICROSECONDS} NOT BETWEEN -{2**63 // 1000} AND {2**63 // 1000}",
            "an INTERVAL of more than 2,562,047 hours",
        ),
        "TIME WITH TIME ZONE": (_HAS_OFFSET, "a TIMETZ with an offset from UTC"),
        "UHUGEINT": (f"{{0}} >= CAST('{2**127}' AS UHUGEINT)", "a UHUGEINT of 2^127 or more"),
    },
    "Cast it to VARCHAR, or SET exact_types = true.",
)
PARQUET = Limits(
    "Parquet",
    {
        "INTERVAL": (
            f"(microsecond({{0}}) % 1000 <> 0 OR {_MICROSECONDS} >= {2**32 * 1000} "
            f"OR least(year({{0}}), month({{0}}), day({{0}}), {_MICROSECONDS}) < 0)",
            "an INTERVAL with a negative part, a fraction of a millisecond or more than 1,193 hours",
        ),
        "TIME WITH TIME ZONE": (
            f"({_HAS_OFFSET} OR hour({{0}}) = 24)",
            "a TIMETZ with an offset from UTC or at 24:00",
        ),
    },
    "Cast it to VARCHAR, or keep it in a table.",
)


def _anywhere(sql: str, type_: SqlType, limited: str, condition: str, depth: int = 0) -> str | None:
    """Whether a value of the limited type, at any depth of `sql`, meets the condition. None if it has no such part."""

    def within(part: str, child: SqlType) -> str | None:
        return _anywhere(part, child, limited, condition, depth + 1)

    def among(items: str, child: SqlType) -> str | None:
        found = within(f"item{depth}", child)
        return found and f"list_contains(list_transform({items}, lambda item{depth}: {found}), true)"

    if not type_.is_nested:
        return condition.format(sql) if type_.kind == limited else None
    members = type_.members
    match type_.kind:
        case "LIST" | "ARRAY":
            parts = [among(sql, members[0][1])]
        case "MAP":
            parts = [among(f"map_keys({sql})", members[0][1]), among(f"map_values({sql})", members[1][1])]
        case "UNION":
            parts = [within(f"union_extract({sql}, {literal(name)})", child) for name, child in members]
        case _:
            parts = [within(f"struct_extract_at({sql}, {at})", child) for at, (_, child) in enumerate(members, 1)]
    return f"({' OR '.join(filter(None, parts))})" if any(parts) else None
