"""Brings a result's rows: straight from the executors that can be reached, and through the scheduler otherwise."""

import json
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cutline.errors import Unreachable
from cutline.transport.channel import Channel
from cutline.transport.read_ahead import ReadAhead, read_whole
from cutline_common import ipc
from cutline_common.errors import CutlineError, ErrorKind, QueryError
from cutline_common.plan.tasks import TaskId
from cutline_common.proto import client_pb2 as pb
from cutline_common.rpc.addresses import is_loopback, split_address

if TYPE_CHECKING:
    from cutline_common.rpc.shuffle_client import ShuffleClient

_KEEP_SECONDS = 1.0
_PROBE_SECONDS = 0.5
_STREAMS = 4


class Delivery:
    def __init__(self, link: Channel, direct: bool) -> None:
        self.link = link
        self._direct = direct and not link.read_only
        self._reachable: dict[str, bool] = {}
        self._lock = threading.Lock()
        self._shuffle: ShuffleClient | None = None

    def stream(
        self, job_id: str, parts: Iterable[pb.Part], schema: pa.Schema, ahead: ReadAhead
    ) -> Iterator[pa.RecordBatch]:
        """One batch at a time, in order. From the first part that cannot be read, the scheduler sends the rest."""
        place, keep = pb.FetchRequest(job_id=job_id), self._keeper(job_id)
        ahead.stop()  # The first rows are not to wait for a whole part.
        for part in parts:
            if place.edition and part.edition != place.edition:
                break
            if part.index < place.part:
                continue  # A watch that reconnects tells of every part again.
            try:
                for batch in ahead.take(part, keep) or self.read(part, schema, keep):
                    keep()
                    place.edition = part.edition
                    place.skip += len(batch)
                    yield batch
            except QueryError:
                break
            if place.edition:
                place.part, place.skip = part.index + 1, 0
        else:
            return
        yield from self._relay(place, schema)

    def gather(self, job_id: str, parts: list[pb.Part], schema: pa.Schema, ahead: ReadAhead) -> pa.Table:
        """All the rows, from several executors at once."""
        try:
            return pa.Table.from_batches(self._read_all(job_id, parts, schema, ahead), schema)
        except QueryError:
            pass
        try:
            return pa.Table.from_batches(self._relay(pb.FetchRequest(job_id=job_id), schema), schema)
        except QueryError as error:
            if error.kind is not ErrorKind.LOST_INPUT or isinstance(error, Unreachable):
                raise
        # The result was rebuilt differently on the way. The caller has seen none of it, so start over.
        return pa.Table.from_batches(self._relay(pb.FetchRequest(job_id=job_id), schema), schema)

    def report(self, job_id: str) -> dict[str, Any]:
        if not job_id:
            return {"job_id": None, "stages": []}
        return json.loads(self.link.persist(lambda: self.link.call("Report", pb.JobRef(job_id=job_id))).json)

    def close(self) -> None:
        if self._shuffle:
            self._shuffle.close()

    def _keeper(self, job_id: str) -> Callable[[], None]:
        """To be called often. The scheduler cannot see a direct read, and would let the result expire."""
        kept_at = time.monotonic()

        def keep() -> None:
            nonlocal kept_at
            if time.monotonic() - kept_at > _KEEP_SECONDS:
                self.link.keep(job_id)
                kept_at = time.monotonic()

        return keep

    def _read_all(self, job_id: str, parts: list[pb.Part], schema: pa.Schema, ahead: ReadAhead) -> list[pa.RecordBatch]:
        stop, keep = threading.Event(), self._keeper(job_id)

        def read(part: pb.Part) -> list[pa.RecordBatch]:
            return ahead.take(part, keep) or read_whole(partial(self.read, part, schema), stop, keep)

        if sum(part.HasField("output") for part in parts) < 2:
            return [batch for part in parts for batch in read(part)]
        with ThreadPoolExecutor(_STREAMS, thread_name_prefix="cutline-fetch") as threads:
            try:
                return [batch for batches in threads.map(read, parts) for batch in batches]
            finally:
                stop.set()

    def read(self, part: pb.Part, schema: pa.Schema, waiting: Callable[[], None]) -> Iterator[pa.RecordBatch]:
        """One part, straight from its executor."""

        def check() -> None:
            self.link.check_open()
            waiting()

        if part.rows == 0:
            return
        if part.HasField("inline"):
            batches: Iterable[pa.RecordBatch] = ipc.to_table(part.inline).to_batches()
        else:
            output = part.output
            task = TaskId(output.job, output.stage, output.task, output.attempt)
            client = self._client_for(output.address).checking(check).sharing(output.shared_memory)
            batches = client.read_result(output.address, task)
        for batch in batches:
            yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    def _relay(self, place: pb.FetchRequest, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for rows in self.link.resumable("Fetch", lambda: place):
            if rows.part != place.part:
                place.part, place.skip = rows.part, 0
            place.edition = rows.edition
            for batch in pa.ipc.open_stream(rows.arrow):
                place.skip += len(batch)
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    def _client_for(self, address: str) -> "ShuffleClient":
        self.link.check_open()
        with self._lock:
            if address not in self._reachable:
                self._reachable[address] = self._direct and self._probe(address)
            if not self._reachable[address]:
                raise QueryError(f"Cannot reach the executor at {address}", ErrorKind.LOST_INPUT)
            if self._shuffle is None:
                from cutline_common.rpc.shuffle_client import ShuffleClient  # Small results never need Flight.

                self._shuffle = ShuffleClient(self.link.access)
            return self._shuffle

    def _probe(self, address: str) -> bool:
        try:
            if is_loopback(address) and not is_loopback(self.link.address):
                return False  # That is the scheduler's machine, not this one.
            socket.create_connection(split_address(address), _PROBE_SECONDS).close()
        except (OSError, CutlineError):
            return False
        return True
