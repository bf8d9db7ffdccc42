"""What a reader may ask of the executor that holds some outputs: where its rows lie, then the rows."""

import math
from collections.abc import Iterable, Iterator

from cutline_common.plan.ordering import Bound
from cutline_common.plan.records import Record
from cutline_common.plan.tasks import HashPartition


class RunSlice(Record, frozen=True, array_like=True, tag=False):
    """Rows `start` up to `stop` of one run."""

    task: int
    attempt: int
    run: int
    start: int
    stop: int
    row_bytes: float  # An estimate, for the columns that it was located with.

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def size(self) -> float:
        return self.rows * self.row_bytes

    def slice(self, start: int, stop: int) -> "RunSlice":
        return RunSlice(self.task, self.attempt, self.run, start, stop, self.row_bytes)


class Pivot(Record, frozen=True):
    """The point just before one row, whose key row is `key`, in the total order."""

    key: bytes
    task: int
    run: int
    position: int


class Between(Record, frozen=True):
    lower: Bound | Pivot | None
    upper: Bound | Pivot | None


class Locate(Record, frozen=True):
    """Asks for the slices that hold the selected rows. Without a selection those are all rows."""

    job: str
    stage: int
    outputs: tuple[tuple[int, int], ...]  # (task, attempt)
    columns: tuple[str, ...] | None  # None is every column.
    selection: Between | HashPartition | None = None
    eager_bytes: int = 0  # If the slices come to less than this, send their rows too, which saves a request.
    compress: bool = False


class Fetch(Record, frozen=True):
    """Asks for the slices' rows, in order."""

    job: str
    stage: int
    slices: tuple[RunSlice, ...]
    columns: tuple[str, ...] | None
    compress: bool = False

    @property
    def size(self) -> float:
        return sum(run_slice.size for run_slice in self.slices)

    @property
    def outputs(self) -> tuple[tuple[int, int], ...]:
        return tuple(dict.fromkeys((run_slice.task, run_slice.attempt) for run_slice in self.slices))


class Borrow(Record, frozen=True):
    """Asks for the same rows as a loan."""

    fetch: Fetch
    seal: bytes


class Refusal(Record, frozen=True):
    """Why a holder could not answer."""

    message: str
    lost: tuple[tuple[int, int], ...]  # The outputs that are missing or corrupt, if that is why.
    busy: bool = False  # It may answer later, or if it is asked for less.


# No request names more outputs or slices than this, so no message grows with the job.
MAX_PER_REQUEST = 1024


def paginate(slices: Iterable[RunSlice], page_bytes: int) -> Iterator[tuple[RunSlice, ...]]:
    """The same rows in the same order, in pages of about `page_bytes` at most."""
    page: list[RunSlice] = []
    size = 0.0
    for whole in slices:
        for run_slice in _divide(whole, page_bytes):
            if page and (size + run_slice.size > page_bytes or len(page) == MAX_PER_REQUEST):
                yield tuple(page)
                page, size = [], 0.0
            page.append(run_slice)
            size += run_slice.size
    if page:
        yield tuple(page)


def _divide(whole: RunSlice, page_bytes: int) -> list[RunSlice]:
    if whole.size <= page_bytes:
        return [whole] if whole.rows > 0 else []
    step = math.ceil(whole.rows / math.ceil(whole.size / page_bytes))
    return [whole.slice(start, min(start + step, whole.stop)) for start in range(whole.start, whole.stop, step)]
