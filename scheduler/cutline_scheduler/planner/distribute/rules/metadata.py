"""`count`, `min` and `max` of a whole table become a constant, if its metadata proves them."""

from cutline_common.ipc import to_bytes
from cutline_common.sql.expressions import ColumnRef
from cutline_scheduler.planner.logical.nodes import Aggregate, Constant, Project, Scan
from cutline_scheduler.planner.physical.fragment import Fragment
from cutline_scheduler.sources.summaries import Question, summarise


def from_metadata(node: Aggregate, source: Fragment) -> Constant | None:
    *above, scan = source.node.walk()
    if node.groups or node.sets is not None or not node.calls or not isinstance(scan, Scan):
        return None
    if not all(isinstance(each, Project) and len(each.copies) == len(each.outputs) for each in above):
        return None
    questions: dict[str, Question] = {}
    for name, call in node.calls.items():
        if call.filter or call.distinct or call.export_state:
            return None
        match call.function, call.arguments:
            case "count_star", ():
                questions[name] = "count", None
            case "count" | "min" | "max", (ColumnRef(name=column),):
                if not (found := source.scanned(column)) or not isinstance(at := scan.wanted[found[1]], int):
                    return None
                questions[name] = call.function, at
            case _:
                return None
    row = summarise(scan.table, questions)
    return None if row is None else Constant(node.columns, to_bytes(row), 1)
