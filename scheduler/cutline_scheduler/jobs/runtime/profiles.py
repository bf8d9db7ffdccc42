"""The operators of a stage, summed over its tasks' profiles."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from cutline_common.config.settings import Settings
from cutline_common.plan.reports import MOST_OPERATORS, OperatorProfile
from cutline_common.plan.stages import Plain
from cutline_scheduler.plans import FOR_THE_PLANNER, SAMPLE, PlannedStage

# A profile costs a task a third of a millisecond and up to a tenth of its time, so an ordinary job has a sample.
_ONE_IN = 8
_LEAST_TASKS, _LEAST_ROWS = 4, 1_000_000
_NOTABLE_SHARE = 0.05  # Of the stage's time. A projection that takes less is counted with its input.
_MULTIPLIED_ROWS = 10_000  # A join that makes fewer is no trouble.

_Key = tuple[str, int]  # What an operator does, and how many before it in its task did the same.


def profile_every(planned: PlannedStage, tasks: int, shuffled_rows: int, settings: Settings) -> int:
    """One task in so many is profiled, or none if it is 0."""
    if planned.stage.output in (Plain(SAMPLE), Plain(FOR_THE_PLANNER)):  # None of their operators is the user's.
        return 0
    if settings.profile_tasks:
        return 1
    rows = shuffled_rows + sum(split.rows for splits in planned.splits.values() for split in splits)
    return _ONE_IN if tasks >= _LEAST_TASKS and (planned.joins or rows >= _LEAST_ROWS) else 0


@dataclass
class _Total:
    parent: _Key | None
    rows: int = 0
    seconds: float = 0.0
    projection_seconds: float = 0.0


class StageProfile:
    """Tasks' plans may differ, since DuckDB optimises each. This is the union of their trees."""

    def __init__(self) -> None:
        self._totals: dict[_Key, _Total] = {}
        self._tasks = 0  # A bit for each, so that a task that is run again is not counted twice.

    @property
    def tasks(self) -> int:
        return self._tasks.bit_count()

    def add(self, planned: PlannedStage, task: int, operators: tuple[OperatorProfile, ...]) -> None:
        if not operators or self._tasks >> task & 1:
            return
        self._tasks |= 1 << task
        keys, above = _keys(map(planned.name_operator, operators)), list[_Key]()
        for at, (operator, key) in enumerate(zip(operators, keys, strict=True)):
            del above[operator.depth :]
            if key not in self._totals:
                if len(self._totals) >= 2 * MOST_OPERATORS:
                    return
                self._totals[key] = total = _Total(above[-1] if above else None)
                has_input = at + 1 < len(keys) and operators[at + 1].depth > operator.depth
                if has_input and (known := self._totals.get(keys[at + 1])):  # It goes in between.
                    total.parent, known.parent = known.parent, key
            self._totals[key].rows += operator.rows
            self._totals[key].seconds += operator.seconds
            self._totals[key].projection_seconds += operator.projection_seconds
            above.append(key)

    def describe(self) -> list[dict[str, Any]]:
        """Each operator before its inputs."""
        notable = _NOTABLE_SHARE * sum(total.seconds + total.projection_seconds for total in self._totals.values())
        inputs: dict[_Key | None, list[_Key]] = {}
        for key, total in self._totals.items():
            inputs.setdefault(total.parent, []).append(key)

        def lines(key: _Key, depth: int) -> Iterator[dict[str, Any]]:
            total, below = self._totals[key], [self._totals[each].rows for each in inputs.get(key, ())]
            seconds = total.seconds
            if total.projection_seconds > notable:
                yield _line(depth, "Compute expressions", total.rows, total.projection_seconds)
                depth += 1
            else:
                seconds += total.projection_seconds
            multiplies = len(below) > 1 and total.rows > max(_MULTIPLIED_ROWS, 2 * sum(below))
            yield _line(depth, key[0], total.rows, seconds, total.rows / max(1, *below) if multiplies else None)
            for each in inputs.get(key, ()):
                yield from lines(each, depth + 1)

        return [line for key in inputs.get(None, ()) for line in lines(key, 0)]


def _line(depth: int, text: str, rows: int, seconds: float, factor: float | None = None) -> dict[str, Any]:
    multiplies = factor and round(factor, 1)
    return {"depth": depth, "operator": text, "rows": rows, "seconds": round(seconds, 6), "multiplies": multiplies}


def _keys(texts: Iterable[str]) -> list[_Key]:
    seen, keys = Counter[str](), []
    for text in texts:
        keys.append((text, seen[text]))
        seen[text] += 1
    return keys
