"""The console's lines, whatever the names and sizes in them."""

import json
import random

import pytest
from rich.cells import cell_len

from cutline_common.logs import json_line
from cutline_common.logs.console import render
from cutline_common.readable import count, duration, size

FRAME = {"level": "info", "timestamp": "2026-12-25T16:51:02.197039Z", "job_id": "10c505701214-1"}
SKETCH = {"bytes": 7788, "k": 800, "count": 100_000, "nulls": 10, "min": 0, "max": [999.123456789, None]}
TASK = FRAME | {"event": "task_finished", "stage": 0, "title": "scan t", "output": "range", "task": 2, "task_count": 8}
TASK |= {"executor": "executor-1", "attempt": 0, "rows_in": 1_250_000, "rows_out": 100_000, "bytes_out": 2_400_000}
TASK |= {"bytes_spilled": 0, "seconds": 0.42, "sketch": SKETCH}
PIECES = [
    "a",
    " ",
    "漢",
    "😀",
    "e\u0301",
    "\n",
    "\r",
    "\n12:00:00 ",
    "\x1b[2J",
    "\x9b",
    "\u202e",
    "\u2028",
    "\t",
    "\x07",
]


def test_a_task_has_a_line_and_its_sketch_another():
    first, second = render(TASK).splitlines()
    assert first[9:] == (
        "10c505701214 stage 0 scan t                task 3 of 8     executor-1"
        "      1.25M ->  100k rows 2.40 MB   420 ms"
    )
    assert second.strip() == "sketch of 100k keys from 0 to (999.123, NULL), 10 NULL, in 7.79 kB"


def test_a_long_title_keeps_its_steps_before_its_names():
    assert "stage 0 scan, join, aggregate task" in render(TASK | {"title": "scan lineitem, scan part, join, aggregate"})


@pytest.mark.parametrize(
    ("unit", "value", "shown"),
    [
        (count, 999, "999"),
        (count, 999_499, "999k"),
        (count, 999_500, "1.00M"),
        (count, 9_996, "10.0k"),
        (size, 0, "0 B"),
        (size, 2**64, "18.4 EB"),
        (duration, 0.9996, "1.00 s"),
        (duration, 1200, "20.0 min"),
    ],
)
def test_units(unit, value, shown):
    assert unit(value) == shown


def test_no_text_or_number_makes_a_line_long_or_forges_one():
    chance = random.Random(1)

    def text():
        return "".join(chance.choices(PIECES, k=chance.choice([0, 3, 30, 400])))

    def number(digits):
        return int(10 ** chance.uniform(0, digits))

    for _ in range(50):
        task = TASK | {"title": text(), "executor": text(), "seconds": number(10) / 1000, "attempt": number(2)}
        task |= {name: number(19) for name in ("rows_in", "rows_out", "bytes_out", "bytes_spilled")}
        task |= {name: number(7) for name in ("stage", "task", "task_count")}
        task["sketch"] = SKETCH | {"min": text(), "max": [text(), text()]}
        line, _notes = render(task).split("\n")
        assert cell_len(line) <= 120
        assert line.endswith(duration(task["seconds"]))
        more = {"sql": text(), "error": text(), "state": "failed", "share": 0.5, "failed_task": task}
        for name in ("task_progress", "task_failed", "job_submitted", "job_finished", "statement_failed", "any_other"):
            event = task | more | {"event": name, "exception": text()}
            first, *rest = render(event).split("\n")
            assert all(each.isprintable() and max(len(each), cell_len(each)) <= 120 for each in (first, *rest))
            assert all(each.startswith(" ") for each in rest)
            assert json_line(event).isprintable()
            assert json.loads(json_line(event)) == event
