"""DuckDB's profile of a task's query, as a short list of operators."""

import re
from typing import Any

import duckdb
import msgspec
from msgspec.structs import replace

from cutline_common.plan.reports import MOST_OPERATORS, OperatorProfile
from cutline_common.plan.scans import Split
from cutline_common.plan.stages import Files, Input
from cutline_common.plan.tasks import Task

_DETAIL_LETTERS = 400
_DETAILS = ("Join Type", "Conditions", "Aggregates", "Groups", "Expression", "Order By", "Projections", "Function")


class _Node(msgspec.Struct):
    type: str
    timing: float = 0.0
    intermediate_rows: int = 0
    extra_info: dict[str, Any] = {}
    children: list["_Node"] = []

    def texts(self, *names: str) -> list[str]:
        values = (self.extra_info.get(name, []) for name in names)
        return [str(each) for value in values for each in (value if isinstance(value, list) else [value]) if each]


class _Profile(msgspec.Struct):
    operator: list[_Node] = []


def is_profiled(task: Task) -> bool:
    return task.context.profile_every > 0 and task.id.task % task.context.profile_every == 0


def start_profile(connection: duckdb.DuckDBPyConnection) -> None:
    connection.execute("SET enable_profiling = 'no_output'")  # `enable_profiling()` would print it.


def read_profile(connection: duckdb.DuckDBPyConnection, task: Task) -> tuple[OperatorProfile, ...]:
    """The operators of the query that has just ended, each before its inputs. None of a plan that is too large."""
    try:
        roots = msgspec.json.decode(connection.get_profiling_information(), type=_Profile).operator
        found = tuple(each for root in roots for child in root.children for each in _operators(child, 0, task))
    except RecursionError:
        return ()
    return found if len(found) <= MOST_OPERATORS else ()


def _operators(node: _Node, depth: int, task: Task) -> list[OperatorProfile]:
    """Tasks differ in their projections, in what a scan filters and in how many pieces it has, so those are folded."""
    if node.type == "PROJECTION":
        first, *rest = _operators(node.children[0], depth, task)
        return [replace(first, projection_seconds=first.projection_seconds + node.timing), *rest]
    below = [each for child in node.children for each in _operators(child, depth + 1, task)]
    inputs = [each for each in below if each.depth == depth + 1]
    rows = node.intermediate_rows
    if node.type in ("UNION", "CTE"):  # They only pass rows on, and count none.
        rows = sum(each.rows for each in (inputs if node.type == "UNION" else inputs[-1:]))
    if node.type in ("UNION", "FILTER") and (names := _common_inputs(below)):
        seconds = node.timing + sum(each.seconds for each in below)
        projecting = sum(each.projection_seconds for each in below)
        return [OperatorProfile(depth, "TABLE_SCAN", "", names, rows, seconds, projecting)]
    texts = node.texts(*_DETAILS)
    if "GROUP_BY" in node.type or "AGGREGATE" in node.type:  # It knows its columns only by their places.
        texts = _by_name(texts, node.children[0].texts("Projections"))
    names = _inputs(node, task) if node.type == "TABLE_SCAN" else ()
    return [OperatorProfile(depth, node.type, ", ".join(texts)[:_DETAIL_LETTERS], names, rows, node.timing), *below]


def _common_inputs(operators: list[OperatorProfile]) -> tuple[str, ...]:
    return tuple(name for name in operators[0].inputs if all(name in each.inputs for each in operators))


def _by_name(texts: list[str], columns: list[str]) -> list[str]:
    names = {f"#{place}": name for place, name in enumerate(columns)}
    return [re.sub(r"#\d+", lambda place: names.get(place[0], place[0]), text) for text in texts]


def _inputs(node: _Node, task: Task) -> tuple[str, ...]:
    """The inputs that fit the scan best. A profile does not say which it read."""
    stage, function = task.context.stage, "".join(node.texts("Function")).upper()
    branch = stage.branches.get(task.spec.branch)
    inputs = [each for each in stage.inputs if not branch or each.name in branch.inputs]
    columns = {*node.texts("Projections"), *re.findall(r"\w+", " ".join(node.texts("Filters")))}
    paths = " ".join(node.texts("Filename(s)"))

    def fit(input: Input) -> tuple[bool, int, int] | None:
        if isinstance(source := input.source, Files):
            if function and not re.search("PARQUET|CSV|JSON", function):  # One that is stopped early has no name.
                return None
            split, scan = source.whole or task.spec.partitions.get(input.name), source.scan
            named = isinstance(split, Split) and any(part.file.path in paths for part in split.parts)
            stored = {each.name: at for each, at in scan.wanted if isinstance(at, int) and at < len(scan.names)}
            own = {name if name in columns else scan.names[at] for name, at in stored.items()}  # Parquet's are aliased.
        elif "ARROW" in function:
            named, own = False, {column.name for column in input.columns}
        else:
            return None
        return named, len(own & columns), -len(own - columns)

    fits = {input.name: score for input in inputs if (score := fit(input))}
    best = max(fits.values(), default=None)
    return tuple(name for name, score in fits.items() if score == best)
