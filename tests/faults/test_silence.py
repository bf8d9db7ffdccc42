"""Executors that are frozen, cut off, busy, absent or slow."""

import socket
import threading
from contextlib import suppress

import pytest

from cutline import QueryError
from cutline.cluster import LocalCluster
from cutline_common.addresses import split_address
from tests.faults import scenes
from tests.faults.scenes import PHASES, assert_rows, eventually, logged, retried, strike

TIMEOUT = 1.0


@pytest.fixture(scope="module")
def cluster():
    # On a loaded machine so short a timeout drops the wrong executor now and then, which must not fail a job.
    options = {"executor_timeout": TIMEOUT, "task_crashes": 100, "task_attempts": 100, "straggler_seconds": 600}
    with LocalCluster(scheduler_options=options) as started:
        yield started


@pytest.fixture
def db(cluster, table):
    with scenes.connect(cluster, table[0], direct=False) as connection:
        scenes.await_rest(cluster, connection)
        yield connection
    for node in cluster.executors:
        node.thaw()


@pytest.mark.parametrize("phase", PHASES)
def test_frozen(cluster, db, table, phase):
    before = len(logged(cluster.scheduler, "executor_lost", reason="it was silent for 1 s"))
    if phase == "delivery":  # Or the scheduler might have relayed the whole result before the fault.
        result = db.sql(scenes.query())
        cluster.executors[0].freeze()
        job, rows = result, result.arrow()
    else:
        job, rows = strike(cluster, db, phase, lambda node: node.freeze())
    assert_rows(rows, table[1])
    assert retried(job.report())
    assert len(logged(cluster.scheduler, "executor_lost", reason="it was silent for 1 s")) > before


class Wire:
    """Carries connections to an address, until it is cut. Then it takes bytes and passes none on."""

    def __init__(self, target):
        self.cut = False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._threads = [], []
        self._start(self._accept, target)

    def _start(self, work, *arguments):
        self._threads.append(threading.Thread(target=work, args=arguments))
        self._threads[-1].start()

    def _accept(self, target):
        with suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(split_address(target))]
                self._sockets += ends
                self._start(self._carry, *ends)
                self._start(self._carry, *reversed(ends))

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.cut:
                    sink.sendall(data)

    def mend(self):
        """The connections that lost bytes are reset, as the peers' own stacks would do."""
        self.cut = False
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        self.mend()
        for thread in self._threads:
            thread.join()
        for each in (self._listener, *self._sockets):
            each.close()


def test_an_executor_that_is_cut_off_from_the_scheduler_comes_back_clean(cluster, db, table):
    wire = Wire(cluster.address)
    try:
        node = cluster.add_executor(scheduler=wire.address)
        job = db.submit(scenes.query(1, pause_ms=400))
        eventually(lambda: scenes.shuffle_files(node))
        wire.cut = True
        assert_rows(job.result().arrow(), table[1])
        eventually(lambda: logged(cluster.scheduler, "executor_lost", executor=node.options["name"]))
        wire.mend()
        scenes.await_rest(cluster, db)
        node.kill()
        cluster.executors.remove(node)
    finally:
        wire.close()


def test_a_busy_executor_is_not_dropped(table):
    with LocalCluster(1, scheduler_options={"executor_timeout": 3}) as cluster, cluster.connect() as db:
        db.sql("SET timeout_seconds = 4")
        with pytest.raises(QueryError, match="timed out"):
            db.sql("SELECT sum(hash(i)) FROM range(1_000_000_000_000) r(i)")
        assert not logged(cluster.scheduler, "executor_lost")


def test_waiting_for_executors_and_for_a_straggler(table):
    options = {"executor_timeout": 600, "straggler_seconds": 0.2, "executor_wait": 600}
    with LocalCluster(0, scheduler_options=options) as cluster, scenes.connect(cluster, table[0]) as db:
        job = db.submit(scenes.query())
        eventually(lambda: logged(cluster.scheduler, "job_waiting", job_id=job.id))
        cluster.add_executor()
        assert_rows(job.result().arrow(), table[1])

        cluster.add_executor().freeze()  # It takes tasks, and is not dropped for ten minutes.
        result = db.sql("SELECT id FROM t WHERE id % 4000 = 0")
        assert result.arrow()["id"].to_pylist() == list(range(0, scenes.ROWS, 4000))
        assert {task["executor"] for task in result.report()["stages"][0]["tasks"]} == {"executor-1"}
        assert eventually(lambda: logged(cluster.scheduler, "task_straggling", executor="executor-2"))
