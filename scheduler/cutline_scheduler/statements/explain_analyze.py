"""EXPLAIN ANALYZE: runs a query or a write, and gives the reports of its jobs as text."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from cutline_common.readable import duration, plural, size
from cutline_scheduler.statements.statement import Answer, Statement, Work

_CUTS_SHOWN = 8


def analyze(statement: Statement, handler: Callable[[Statement], Answer]) -> str:
    """A write may run several jobs, such as one that finds the rows to change and one that rewrites their files."""
    cluster, reports = statement.cluster, list[dict[str, Any]]()
    watched = replace(cluster, collect=lambda work: cluster.collect(replace(work, analyzed=reports.append)))
    if isinstance(work := handler(replace(statement, cluster=watched)), Work):
        cluster.run(replace(work, analyzed=reports.append))
    return "\n".join(map(describe_report, reports)) or "The statement needed no job."


def describe_report(report: dict[str, Any]) -> str:
    lines = [f"Job {report['job_id']}: {duration(report['seconds'])}"]
    for stage in report["stages"]:
        lines.extend(_stage_lines(stage))
    return "\n".join(lines)


def _stage_lines(stage: dict[str, Any]) -> Iterator[str]:
    tasks = stage["tasks"]

    def total(name: str) -> Any:
        return sum(task[name] for task in tasks)

    def most(name: str) -> Any:
        return max((task[name] for task in tasks), default=0)

    yield f"Stage {stage['id']} -> {stage['destination']}: {plural(len(tasks), 'task')}"
    if stage["serial_reason"]:
        yield f"  serial  {stage['serial_reason']}"
    borrowed = f" ({total('rows_borrowed'):,} borrowed)" if total("rows_borrowed") else ""
    made = f"{total('rows_out'):,} out"
    if stage["destination"] == "write":  # Its rows are one for each file.
        made = f"written to {plural(total('rows_out'), 'file')}"
    yield f"  rows    {total('rows_in'):,} in{borrowed}, {made}"
    spilled = f", {size(total('bytes_spilled'))} spilled" if total("bytes_spilled") else ""
    yield f"  bytes   {size(total('bytes_in'))} in, {size(total('bytes_out'))} out{spilled}"
    slowest = f" in all, {duration(most('seconds'))} in the slowest task" if len(tasks) > 1 else ""
    yield f"  time    {duration(total('seconds'))}{slowest}"
    if total("rows_in") and len(tasks) > 1:
        yield f"  skew    the largest task read {most('rows_in') * len(tasks) / total('rows_in'):.2f} times the mean"
    for hot in stage["hot_keys"]:
        yield f"  hot key {_key(hot['key'])} has about {hot['share']:.0%} of the rows"
    if stage["output"] == "range" and (cuts := stage["cuts"]):  # Those of hashes tell nothing.
        more = f" | and {len(cuts) - _CUTS_SHOWN} more" if len(cuts) > _CUTS_SHOWN else ""
        yield f"  cuts    {' | '.join(map(_key, cuts[:_CUTS_SHOWN]))}{more}"
    yield from _operator_lines(stage)


def _operator_lines(stage: dict[str, Any]) -> Iterator[str]:
    if not stage["operators"]:  # DuckDB did none of the user's work in it.
        lines = (line for line in stage["outline"].splitlines()[1:] if not line.startswith("  serial: "))
        yield from (f"  {'' if at else 'plan':6}{line}" for at, line in enumerate(lines))
        return
    yield f"  {'rows out':>15} {'time':>9}  operator"
    for each in stage["operators"]:
        note = f"  <- multiplies its rows by {each['multiplies']:,}" if each["multiplies"] else ""
        yield f"  {each['rows']:15,} {duration(each['seconds']):>9}  {'  ' * each['depth']}{each['operator']}{note}"


def _key(values: list[Any]) -> str:
    return ", ".join("NULL" if value is None else repr(value)[:40] for value in values)
