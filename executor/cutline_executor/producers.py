"""The outputs of an earlier stage as one whole, whichever executors hold them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

import pyarrow as pa

from cutline_common.shuffle import MAX_PER_REQUEST, Between, Fetch, Locate, Piece, paginate
from cutline_common.shuffle_client import PAGE_BYTES, ShuffleClient, one_ahead
from cutline_common.tasks import HashShare
from cutline_executor.context import TaskContext
from cutline_executor.store import Store

T = TypeVar("T")

CANCEL_CHECK_SECONDS = 0.05


class Producers:
    def __init__(self, stage: int, context: TaskContext, store: Store, client: ShuffleClient) -> None:
        self.sources = context.task.context.sources[stage]
        self._job = context.task.id.job
        self._stage = stage
        self._context = context
        self._store = store
        self._client = client

    def locate(
        self, tasks: Iterable[int], columns: tuple[str, ...], selection: Between | HashShare | None = None
    ) -> list[Piece]:
        """Where these producers' selected rows lie, by producer and run. Holders search at the same time."""
        held = defaultdict(list)
        for task in tasks:
            held[self.sources[task].address].append((task, self.sources[task].attempt))
        requests = [
            (address, Locate(self._job, self._stage, tuple(outputs[at : at + MAX_PER_REQUEST]), columns, selection))
            for address, outputs in held.items()
            for at in range(0, len(outputs), MAX_PER_REQUEST)
        ]
        with self._context.phase("fetch"):
            here = self._store.address
            answers = [self._client.locate(address, request) for address, request in requests if address != here]
            pieces = [
                piece for address, request in requests if address == here for piece in self._store.locate(request)
            ]
            for answer in answers:
                pieces += self._wait(answer)
        return sorted(pieces, key=lambda piece: (piece.task, piece.run, piece.start))

    def fetch(self, pieces: Iterable[Piece], columns: tuple[str, ...]) -> Iterator[list[pa.RecordBatch]]:
        """The pieces' rows in the pieces' order, a page at a time, with one request to each holder for a page."""
        page_bytes = max(1, min(PAGE_BYTES, self._context.memory // 4))
        for page, local, answers in one_ahead(self._request(page, columns) for page in paginate(pieces, page_bytes)):
            with self._context.phase("fetch"):
                arrived = {self._store.address: iter(self._store.fetch(local))}
                arrived |= {address: iter(self._wait(answer)) for address, answer in answers.items()}
                batches = [next(arrived[self.sources[piece.task].address]) for piece in page]
            self._context.bytes_in += round(sum(piece.size for piece in page))
            yield batches

    def _request(
        self, page: Sequence[Piece], columns: tuple[str, ...]
    ) -> tuple[Sequence[Piece], Fetch, dict[str, Future[list[pa.RecordBatch]]]]:
        """Ask peers for their part of the page. This executor's own part is read when it is needed."""
        held = defaultdict(list)
        for piece in page:
            held[self.sources[piece.task].address].append(piece)
        local = Fetch(self._job, self._stage, tuple(held.pop(self._store.address, ())), columns)
        answers = {
            address: self._client.fetch(address, Fetch(self._job, self._stage, tuple(pieces), columns))
            for address, pieces in held.items()
        }
        return page, local, answers

    def _wait(self, answer: Future[T]) -> T:
        while True:
            try:
                return answer.result(CANCEL_CHECK_SECONDS)
            except TimeoutError:
                self._context.check_cancelled()
