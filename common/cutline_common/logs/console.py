"""A log event as people read it, in a node's log and in `cutline jobs --follow`.

Only an event's first line starts at the margin, so no text inside an event can pass for another.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

import click

from cutline_common.readable import cell, clip, count, duration, plural, size, width, wrap

Event = Mapping[str, Any]

WIDTH = 120
_JOB_ID = 12
_MARGIN = len("00:00:00 ")
_JOB_MARGIN = _MARGIN + _JOB_ID + 1
_MOST_LINES = 8  # Of an event, besides its traceback.
_KEY_COLUMNS = 24
_COLOURS = {"warning": "yellow", "error": "red"}
_SCANNED = re.compile(r"\bscan [^,]+(?:, scan [^,]+)*")
_FRAME = ("event", "level", "timestamp", "job_id", "exception")


def render(event: Event, *, colours: bool = False) -> str:
    level, job = event["level"], event.get("job_id")
    margin = _JOB_MARGIN if job else _MARGIN
    text = "\n".join(_WORDINGS.get(event["event"], _other)(event))
    if level in _COLOURS:
        text = f"{level}: {text}"
    lines = list(islice(wrap(text[: WIDTH * _MOST_LINES], WIDTH - margin), _MOST_LINES + 1))
    if lines[_MOST_LINES:]:
        lines[_MOST_LINES - 1 :] = ["…"]
    lines += wrap(event.get("exception", ""), WIDTH - margin)
    start = f"{datetime.fromisoformat(event['timestamp']).astimezone():%H:%M:%S} "
    if job:
        start += f"{cell(job.partition('-')[0], _JOB_ID)} "
    if colours:
        colour = "red" if event.get("state") == "failed" else _COLOURS.get(level)
        bold = event["event"] in ("job_submitted", "job_finished") or None
        start = click.style(start, dim=True)
        lines = [click.style(line, fg=colour, bold=bold) if colour or bold else line for line in lines]
    return start + f"\n{' ' * margin}".join(lines)


def task_name(task: Event) -> str:
    """Such as "stage 2, task 3 of 8, attempt 1, on executor-1". People count tasks and attempts from 1."""
    executor = f", on {clip(task['executor'], 40)}" if "executor" in task else ""
    return f"stage {task['stage']}, {_task_number(task)}, attempt {task['attempt'] + 1}{executor}"


def _task_number(task: Event) -> str:
    return f"task {task['task'] + 1}" + (f" of {task['task_count']}" if task.get("task_count") else "")


def _columns(event: Event, task: str, executor: str, rows: str, bytes_out: str, time: str) -> str:
    """A figure that outgrows its column takes from the title."""
    task = task if len(task) <= 15 else task.replace(" of ", "/")
    figures = f"{task:<15} {cell(executor, 15, keep_end=True)} {rows:>19} {bytes_out:>7} {time:>8}"
    stage, room = f"stage {event['stage']} {event['title']}", WIDTH - _JOB_MARGIN - 1 - width(figures)
    if len(stage) > room and ", " in stage:  # Its steps say more than its tables' names.
        stage = _SCANNED.sub("scan", stage)
    return f"{cell(stage, room)} {figures}"


def _rows(rows: int) -> str:
    return f"{count(rows):>5} {'row ' if rows == 1 else 'rows'}"


def _subject(kind: str, name: object) -> str:
    return str(name) if str(name).startswith(kind) else f"{kind} {name}"


def _task_finished(event: Event) -> Iterator[str]:
    rows = f"{count(event['rows_in'])} -> {_rows(event['rows_out'])}"
    yield _columns(
        event, _task_number(event), event["executor"], rows, size(event["bytes_out"]), duration(event["seconds"])
    )
    notes = [_sketch(event["sketch"], event["output"])] if event["sketch"] else []
    notes += [f"attempt {event['attempt'] + 1}"] if event["attempt"] else []
    notes += [f"spilled {size(event['bytes_spilled'])}"] if event["bytes_spilled"] else []
    if notes:
        yield clip(f"  {'; '.join(notes)}", WIDTH - _JOB_MARGIN)


def _sketch(sketch: Event, output: str) -> str:
    ranged, keys = output == "range", sketch["count"] - sketch["nulls"]
    words = f"sketch of {count(keys)} {'keys' if ranged else 'hashes'}"
    if ranged and keys:
        words += f" from {_key(sketch['min'], 20)} to {_key(sketch['max'], 20)}"
    nulls = f", {count(sketch['nulls'])} NULL" if sketch["nulls"] else ""
    return f"{words}{nulls}, in {size(sketch['bytes'])}"


def _key(key: Any, columns: int = _KEY_COLUMNS) -> str:
    values = key if isinstance(key, list | tuple) else [key]
    shown = ", ".join("NULL" if v is None else f"{v:.6g}" if isinstance(v, float) else str(v) for v in values)
    return clip(shown if len(values) == 1 else f"({shown})", columns)


def _task_progress(event: Event) -> Iterator[str]:
    rows = f"{count(event['rows_in'])} -> {_rows(event['rows_out'])}"
    done = "running" if event["share"] is None else f"at {event['share']:.0%}"
    yield _columns(event, _task_number(event), event["executor"], rows, done, duration(event["seconds"]))


def _task_failed(event: Event) -> Iterator[str]:
    yield f"{task_name(event)} failed"
    yield _below(event["error"])


def _stage_finished(event: Event) -> Iterator[str]:
    output = "read in place" if event["in_place"] else event["output"]
    rows = _rows(event["rows"])
    yield _columns(event, f"{plural(event['tasks'], 'task')} done", output, rows, size(event["bytes"]), "")
    if sizes := event["sizes"]:
        extremes = " to ".join(dict.fromkeys([count(min(sizes)), count(max(sizes))]))
        shares = f"  {plural(len(sizes), 'partition')} of {extremes} rows"
        cuts = ", ".join(map(_key, event["cuts"][:40])) if event["output"] == "range" else ""
        yield clip(f"{shares}, cut at {cuts}" if cuts else shares, WIDTH - _JOB_MARGIN)
    if event["tasks_skipped"]:
        yield f"  {plural(event['tasks_skipped'], 'more task')} not needed"
    if event["serial_reason"]:
        yield _below(f"in one task: {event['serial_reason']}")


def _job_submitted(event: Event) -> Iterator[str]:
    yield clip(f"job started: {' '.join(event['sql'].split())}", WIDTH - _JOB_MARGIN)


def _job_finished(event: Event) -> Iterator[str]:
    ending = f"job {event['state']} after {duration(event['seconds'])}"
    if "error" not in event:
        yield f"{ending}: {plural(event['rows'], 'row')}, {plural(event['tasks'], 'task')}"
        return
    yield f"{ending}, in {task_name(event['failed_task'])}" if event.get("failed_task") else ending
    yield _below(event["error"])


def _statement_failed(event: Event) -> Iterator[str]:
    yield clip(f"statement failed: {event['sql']}", WIDTH - _MARGIN)
    yield _below(event["error"])


def _scheduler_listening(event: Event) -> Iterator[str]:
    page = f", web page at {event['web']}" if event["web"] else ""
    yield f"scheduler listening on {event['address']}{' with TLS' if event['tls'] else ''}{page}"
    if event["data"]:
        yield _below(f"data: {', '.join(event['data'])}")


def _executor_registered(event: Event) -> Iterator[str]:
    name = _subject("executor", event["executor"])
    means = f"{plural(event['slots'], 'slot')}, {size(event['memory'])}"
    if "address" in event:
        yield f"{name} registered at {event['address']}: {means}"
    else:
        yield f"{name} ready: {means}"


def _other(event: Event) -> Iterator[str]:
    """Its name in words, what it is about, and then its other fields."""
    rest = {name: value for name, value in event.items() if name not in _FRAME}
    words = event["event"].replace("_", " ")
    if "task" in rest:
        words += f": {task_name(rest)}"
        for name in "stage", "task", "task_count", "attempt", "executor", "title":
            rest.pop(name, None)
    elif (subject := words.split()[0]) in rest:
        words = words.replace(subject, _subject(subject, rest.pop(subject)), 1)
    causes = [str(rest.pop(name)) for name in ("text", "reason", "problem", "error", "advice") if name in rest]
    details = ", ".join(_field(name, value) for name, value in rest.items())
    yield ": ".join([f"{words} ({details})" if details else words, *causes])


def _field(name: str, value: Any) -> str:
    if unit := {"bytes": size, "seconds": duration}.get(name):
        return unit(value)
    return name if value is True else f"{name.replace('_', ' ')} {value}"


def _below(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")


_WORDINGS: dict[str, Callable[[Event], Iterator[str]]] = {
    "task_finished": _task_finished,
    "task_progress": _task_progress,
    "task_failed": _task_failed,
    "stage_finished": _stage_finished,
    "job_submitted": _job_submitted,
    "job_finished": _job_finished,
    "statement_failed": _statement_failed,
    "scheduler_listening": _scheduler_listening,
    "executor_registered": _executor_registered,
}
