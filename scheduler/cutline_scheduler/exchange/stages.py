"""Dividing a stage into tasks, once its inputs have ended."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cutline_common.config.settings import Settings
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.plan.stages import Input, ReadMode, Shuffle
from cutline_common.plan.tasks import InputPartition, ProducerPartition, RangePartition, TaskSpec
from cutline_scheduler.exchange.buckets import even_edges, hash_partitions
from cutline_scheduler.exchange.counts import task_count
from cutline_scheduler.exchange.exchange import Exchange
from cutline_scheduler.exchange.ranges import JobCuts
from cutline_scheduler.plans import Capacity, PlannedStage


def size_stage(
    planned: PlannedStage, exchanges: Mapping[int, Exchange], cuts: JobCuts, settings: Settings, capacity: Capacity
) -> tuple[TaskSpec, ...]:
    """The stage's tasks, branch after branch. A stage whose inputs are all read whole has one."""
    if planned.stage.in_place:
        return (TaskSpec(0, {}),) * len(planned.stage.in_place.blocks)
    settings = replace(
        settings, partitions=planned.tasks if planned.stage.merges else settings.partitions or planned.tasks
    )
    branches: dict[int, list[Input]] = {}
    for each in planned.stage.inputs:
        if each.name in planned.splits or (isinstance(each.source, Shuffle) and each.source.reading != ReadMode.WHOLE):
            branches.setdefault(each.branch, []).append(each)
    specs = tuple(
        TaskSpec(branch, partitions)
        for branch, inputs in sorted(branches.items())
        for partitions in _branch_partitions(planned, inputs, exchanges, cuts, settings, capacity)
    )
    return specs or (TaskSpec(0, {}),)


def _branch_partitions(
    planned: PlannedStage,
    inputs: list[Input],
    exchanges: Mapping[int, Exchange],
    cuts: JobCuts,
    settings: Settings,
    capacity: Capacity,
) -> list[dict[str, InputPartition]]:
    shuffles = {each.name: each.source for each in inputs if isinstance(each.source, Shuffle)}
    if not shuffles:
        tasks = zip(*(planned.splits[each.name] for each in inputs), strict=True)
        return [{each.name: split for each, split in zip(inputs, splits, strict=True)} for splits in tasks]
    sources = {name: exchanges[shuffle.stage] for name, shuffle in shuffles.items()}
    readings = {shuffle.reading for shuffle in shuffles.values()} if len(shuffles) == len(inputs) else set()
    if readings == {ReadMode.HASH}:
        return hash_partitions(sources, planned.splittable, settings, capacity)
    if readings == {ReadMode.RANGE}:
        covered = {shuffle.stage: exchanges[shuffle.stage] for shuffle in shuffles.values()}
        bounds = cuts.bounds(planned.stage.id, covered, settings, capacity)
        ranges = enumerate(pairwise((None, *bounds, None)))
        return [dict.fromkeys(sources, RangePartition(index, lower, upper)) for index, (lower, upper) in ranges]
    sizes = [exchange.producer_sizes() for exchange in sources.values()]
    if readings == {ReadMode.PART} and len(set(map(len, sizes))) == 1:
        edges = _coalesce(np.sum(sizes, axis=0), settings, capacity)
        return [dict.fromkeys(sources, ProducerPartition(start, stop)) for start, stop in pairwise(edges)]
    names = ", ".join(each.name for each in inputs)
    raise QueryError(f"The inputs {names} of stage {planned.stage.id} cannot be divided alike.", ErrorKind.INTERNAL)


def _coalesce(sizes: np.ndarray, settings: Settings, capacity: Capacity) -> list[int]:
    """Edges between producers: one task for each, or fewer where fewer are wanted."""
    return even_edges(sizes, min(task_count(int(sizes.sum()), settings, capacity), len(sizes)))
