"""The outputs of an earlier stage as one whole, whichever executors hold them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

import msgspec
import pyarrow as pa

from cutline_common.plan.tasks import HashPartition, Source
from cutline_common.rpc.shuffle import MAX_PER_REQUEST, Between, Fetch, Locate, Pivot, RunSlice, paginate
from cutline_common.rpc.shuffle_client import FETCH_BYTES, ShuffleClient, one_ahead
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import concat
from cutline_executor.shuffle import inline
from cutline_executor.shuffle.cache import InputCache
from cutline_executor.shuffle.store import Store

Names = tuple[str, ...]
Outputs = tuple[tuple[int, int], ...]  # (task, attempt)
T = TypeVar("T")

EAGER_BYTES = 512 << 10
SMALL_BATCH_ROWS = 4096  # Below this a batch costs its reader more than a copy does.
SOURCE_BYTES = 256  # About what one producer takes in a layout.


class _Holdings(NamedTuple):
    local: Outputs
    remote: list[tuple[str, Outputs]]  # A holder's address and some of its outputs, for each request.


class _Layout(NamedTuple):
    """Where all of a stage's outputs are."""

    sources: tuple[Source, ...]  # Kept, so that no other tuple takes its id.
    holdings: _Holdings
    attempts: bytes  # A digest of the accepted attempts.


class Producers:
    def __init__(self, stage: int, context: TaskContext, store: Store, client: ShuffleClient) -> None:
        self.sources = context.task.context.sources[stage]
        self._job = context.task.id.job
        self._stage = stage
        self._context = context
        self._store = store
        self._client = client.checking(context.check_cancelled).sharing(context.task.context.settings.shared_memory)
        self._cache = InputCache.of(store)
        self._page_bytes = max(1, min(FETCH_BYTES, context.memory // 4))
        self._early: dict[tuple[RunSlice, Names], pa.RecordBatch] = {}  # Rows that came with their location.

    def pages(
        self, tasks: Sequence[int], columns: Names, buckets: HashPartition | None
    ) -> Iterator[list[pa.RecordBatch]]:
        """All of these producers' rows, or those in some buckets."""
        if (outputs := self._inline(tasks)) is None:
            yield from self.fetch(self.locate(tasks, columns, buckets, eager=True), columns)
        elif page := [batch.select(columns) for data in outputs for batch in inline.decode(data, buckets) if batch]:
            self._context.bytes_in += sum(batch.nbytes for batch in page)
            yield page

    def broadcast(self, columns: Names) -> Iterable[list[pa.RecordBatch]]:
        """All rows, for one of several tasks that read them. They are fetched once if they fit the cache."""
        tasks = range(len(self.sources))
        if self._inline(tasks) is not None:
            return self.pages(tasks, columns, None)

        def load() -> tuple[list[list[pa.RecordBatch]] | None, int]:
            slices = self.locate(tasks, columns, eager=True)
            if sum(run_slice.size for run_slice in slices) > self._cache.room(self._context):
                return None, 0
            pages = [join_small(page) for page in self.fetch(slices, columns)]
            return pages, sum(batch.nbytes for page in pages for batch in page)

        pages = self.once(("rows", columns), load)
        return self.pages(tasks, columns, None) if pages is None else pages

    def once(self, name: Hashable, make: Callable[[], tuple[T, int]]) -> T:
        """Something made of these very outputs, which the executor's tasks share. `make` gives its size too."""
        return self._cache.get(self._context, self._stage, (self._layout().attempts, name), make)

    def locate(
        self,
        tasks: Collection[int],
        columns: Names,
        selection: Between | HashPartition | None = None,
        eager: bool = False,
    ) -> list[RunSlice]:
        """Where these producers' selected rows lie, by producer and run. `eager` says that all will be fetched."""
        local, asked = self._layout().holdings if len(tasks) == len(self.sources) else self._holdings(tasks)
        eager_bytes = min(EAGER_BYTES, self._page_bytes // len(asked)) if eager and asked else 0
        with self._context.phase("fetch"):
            answers = [
                self._client.locate(address, Locate(self._job, self._stage, outputs, columns, selection, eager_bytes))
                for address, outputs in asked
            ]
            slices = self._store.locate(Locate(self._job, self._stage, local, columns, selection))
            for answer in answers:
                for run_slice, batch in answer.result().items():
                    slices.append(run_slice)
                    if batch is not None:
                        self._early[run_slice, columns] = batch
        return sorted(slices, key=attrgetter("task", "run", "start"))

    def fetch(self, slices: Iterable[RunSlice], columns: Names) -> Iterator[list[pa.RecordBatch]]:
        """The slices' rows in the slices' order, a page at a time, with one request to each holder for a page."""
        for receive in one_ahead(self._request(page, columns) for page in paginate(slices, self._page_bytes)):
            with self._context.phase("fetch"):
                batches = receive()
            yield batches

    def fetch_unordered(self, slices: Iterable[RunSlice], columns: Names) -> Iterator[list[pa.RecordBatch]]:
        """As `fetch`, for a reader to whom the order within a slice does not matter."""
        return self.fetch(slices, columns)

    def nearest(self, slices: list[RunSlice], rows: int, before: bool) -> list[RunSlice]:
        """The slices that may hold one of their last so many rows in the key's order, or of their first."""
        return slices

    def middle(self, slices: list[RunSlice]) -> Pivot | None:
        """The point before some row near the middle of the slices' order, if one is known without reading."""
        return None

    def _inline(self, tasks: Sequence[int]) -> list[bytes] | None:
        """These producers' rows, if all of them came with the task."""
        found = []
        for task in tasks:
            if (data := self.sources[task].inline) is None:
                return None
            found.append(data)
        return found

    def _layout(self) -> _Layout:
        def make() -> tuple[_Layout, int]:
            attempts = hashlib.sha256(msgspec.msgpack.encode([source.attempt for source in self.sources])).digest()
            layout = _Layout(self.sources, self._holdings(range(len(self.sources))), attempts)
            return layout, SOURCE_BYTES * len(self.sources)

        return self._cache.get(self._context, self._stage, id(self.sources), make)

    def _holdings(self, tasks: Iterable[int]) -> _Holdings:
        held = defaultdict(list)
        for task in tasks:
            held[self.sources[task].address].append((task, self.sources[task].attempt))
        local = tuple(held.pop(self._store.address, ()))
        remote = [
            (address, tuple(outputs[at : at + MAX_PER_REQUEST]))
            for address, outputs in held.items()
            for at in range(0, len(outputs), MAX_PER_REQUEST)
        ]
        return _Holdings(local, remote)

    def _request(self, page: Sequence[RunSlice], columns: Names) -> Callable[[], list[pa.RecordBatch]]:
        """Ask peers for their part of the page now. The result reads this executor's part, and waits for theirs."""
        early = [self._early.pop((run_slice, columns), None) for run_slice in page]
        held = defaultdict(list)
        for run_slice, batch in zip(page, early, strict=True):
            if batch is None:
                held[self.sources[run_slice.task].address].append(run_slice)
        local = Fetch(self._job, self._stage, tuple(held.pop(self._store.address, ())), columns)
        answers = {
            address: self._client.fetch(address, Fetch(self._job, self._stage, tuple(slices), columns))
            for address, slices in held.items()
        }

        def receive() -> list[pa.RecordBatch]:
            arrived = {self._store.address: iter(self._store.fetch(local))}
            arrived |= {address: iter(answer.result()) for address, answer in answers.items()}
            self._context.bytes_in += round(sum(run_slice.size for run_slice in page))
            return [
                next(arrived[self.sources[run_slice.task].address]) if batch is None else batch
                for run_slice, batch in zip(page, early, strict=True)
            ]

        return receive


def join_small(page: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    small = sum(batch.num_rows for batch in page) < SMALL_BATCH_ROWS * len(page)
    return [concat(page, page[0].schema)] if small else page
