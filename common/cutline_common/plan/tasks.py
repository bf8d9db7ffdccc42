"""One attempt at one task of a stage, as an executor is given it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cutline_common.config.settings import Settings
from cutline_common.plan.ordering import Bound
from cutline_common.plan.records import Record
from cutline_common.plan.reports import Run
from cutline_common.plan.scans import Split
from cutline_common.plan.stages import Stage

if TYPE_CHECKING:
    import numpy as np


class RangePartition(Record, frozen=True):
    index: int
    lower: Bound | None  # None is unbounded.
    upper: Bound | None


class Buckets(Record, frozen=True):
    """Buckets `start` up to `stop`. Of a hot one, only stripe `stripe` of `stripes` equal stripes of each run."""

    start: int
    stop: int
    stripe: int = 0
    stripes: int = 1

    def rows_in(self, bucket_edges: "np.ndarray") -> tuple[int, int]:
        """Their first row in a run, and their end."""
        start = int(bucket_edges[self.start])
        rows = int(bucket_edges[self.stop]) - start
        return start + rows * self.stripe // self.stripes, start + rows * (self.stripe + 1) // self.stripes


class HashPartition(Record, frozen=True):
    buckets: tuple[Buckets, ...]


class ProducerPartition(Record, frozen=True):
    """The output of producers `start` up to `stop`."""

    start: int
    stop: int


InputPartition = Split | RangePartition | HashPartition | ProducerPartition


class TaskSpec(Record, frozen=True):
    """What sets a task apart from the others of its stage."""

    branch: int
    partitions: dict[str, InputPartition]  # By input name. An input that is read whole has none.


class Source(Record, frozen=True, array_like=True):
    """The accepted output of one producer. Its place among its stage's sources is its task number."""

    attempt: int
    address: str  # The shuffle server that holds it.
    # The ranges that its extremes overlap, both included. Only range inputs use them.
    first: int = 0
    last: int = 2**31 - 1
    inline: bytes | None = None  # Its rows, if they are few and so are the producers.
    runs: tuple[Run, ...] = ()  # Its blocks, if they are read in place.


class StageContext(Record, frozen=True):
    """What a stage's tasks have in common. An executor is sent it once, and again if a source moves."""

    stage: Stage
    settings: Settings
    sources: Mapping[int, tuple[Source, ...]]  # By producing stage.
    profile_every: int = 0  # One task in so many reports its operators. 0 is none.


@dataclass(frozen=True)
class TaskId:
    job: str
    stage: int
    task: int
    attempt: int


@dataclass(frozen=True)
class Task:
    id: TaskId
    context: StageContext
    spec: TaskSpec
