"""Executors that the scheduler hears, and whose rows come late or never."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from cutline import QueryError
from cutline.local_cluster.cluster import LocalCluster
from tests.faults import scenes
from tests.faults.scenes import logged
from tests.faults.wire import Wire

TIMEOUT = 2.0  # A fetch has twice as long.
CLIENTS = 64
SORT = "SELECT id, pad FROM t WHERE id % 4 = 0 ORDER BY id DESC"


class SlowWire(Wire):
    """Holds back rows until a given time. Greetings and requests are small, and pass."""

    until = 0.0
    abandoned = 0  # Answers that were held until their reader hung up.

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if len(data) > 8000:
                    time.sleep(max(0, self.until - time.monotonic()))
                if not self.cut:
                    sink.sendall(data)
        self.abandoned += time.monotonic() < self.until


@pytest.fixture(scope="module")
def cluster():
    options = {"executor_timeout": TIMEOUT, "task_attempts": 2, "straggler_seconds": 600}
    with LocalCluster(0, scheduler_options=options) as started:
        yield started


@pytest.fixture(scope="module")
def wires(cluster):
    """Each executor's rows go through one."""
    with ExitStack() as held:
        made = []
        for _ in range(2):
            with socket.create_server(("127.0.0.1", 0)) as free:
                listen = f"127.0.0.1:{free.getsockname()[1]}"
            made.append(held.enter_context(closing(SlowWire(listen))))
            cluster.add_executor(listen=listen, advertise=made[-1].address, memory=500_000_000)
        yield made


def test_a_slow_holder_and_64_clients_lose_nothing(cluster, wires, table):
    wanted = list(range(scenes.ROWS - 4, -1, -4))
    with ExitStack() as held, ThreadPoolExecutor(CLIENTS) as threads:
        clients = [held.enter_context(scenes.connect(cluster, table[0], direct=n % 2 == 0)) for n in range(CLIENTS)]
        for client in clients:
            client.sql("SET shared_memory = false")
        stored = [client.sql("SELECT id, pad FROM t") for client in clients[:8]]
        wires[0].until = time.monotonic() + 3 * TIMEOUT
        fetched = [threads.submit(result.arrow) for result in stored]
        answers = list(threads.map(lambda client: client.sql(SORT).arrow()["id"].to_pylist(), clients[8:]))
        assert answers == [wanted] * (CLIENTS - 8)
        assert [each.result()["id"].to_pylist() for each in fetched] == [list(range(scenes.ROWS))] * 8
    assert wires[0].abandoned
    assert not logged(cluster.scheduler, "output_lost")
    assert not logged(cluster.scheduler, "task_failed")


def test_holders_that_nobody_can_reach_end_in_an_error_that_names_one(cluster, wires, table):
    for wire in wires:
        wire.mend()
        wire.cut = True
    addresses = "|".join(wire.address for wire in wires)
    with scenes.connect(cluster, table[0]) as db, pytest.raises(QueryError, match=f"Cannot fetch .* ({addresses})"):
        db.sql(SORT).arrow()
