"""Python functions that hang or crash, nodes that do not allow them, and restarts."""

import ctypes
import os
import re
import time

import psutil
import pytest

import cutline
from cutline.local_cluster.cluster import LocalCluster


@pytest.fixture(scope="module")
def nodes():
    with LocalCluster(1, memory="500MB", scheduler_options={"read_only_token": "analyst"}) as cluster:
        yield cluster


def value(result):
    return result.arrow()[0][0].as_py()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def hanging_job(db, mark):
    """A job, and its worker, which is in a call that never gives up the GIL."""

    def hang():
        mark.write_text(str(os.getpid()))
        return bool(re.match("(a+)+b", "a" * 99))

    db.create_function("hang", hang, [], "BOOLEAN")
    job = db.submit("SELECT hang()")
    return job, psutil.Process(int(wait_for(lambda: mark.exists() and mark.read_text())))


def telltale(folder):
    """A function whose unpickling makes the folder."""

    class Telltale:
        def __call__(self):
            return 1

        def __reduce__(self):
            return os.mkdir, (str(folder),)

    return Telltale()


def test_a_crash_fails_only_its_job(nodes):
    with nodes.connect() as db:
        executor = nodes.executors[0].pid
        db.create_function("leave", lambda: os._exit(3), [], "INT")
        db.create_function("crash", lambda: ctypes.string_at(0), [], "BLOB")
        for name, message in [("leave", "leave exited with status 3"), ("crash", "crash crashed: Segmentation")]:
            with pytest.raises(cutline.QueryError, match=message):
                db.sql(f"SELECT {name}()")
        db.create_function("parent", os.getppid, [], "INT")
        assert value(db.sql("SELECT parent()")) == executor


def test_a_hanging_function_is_cancelled(nodes, tmp_path):
    with nodes.connect() as db:
        job, worker = hanging_job(db, tmp_path / "mark")
        assert job.cancel()
        assert value(db.sql("SELECT count(*) FROM range(9)")) == 9  # In the only slot.
        assert has_ended(worker)


def test_functions_and_their_jobs_outlast_a_restart(nodes, tmp_path):
    gate = tmp_path / "gate"

    def patient(number):
        while not gate.exists():
            time.sleep(0.02)
        return number + 1

    with nodes.connect() as db:
        db.create_function("patient", patient, ["INT"], "INT")
        db.create_function("removed", lambda: 1, [], "INT").remove_function("removed")
        db.sql("CREATE TEMP MACRO through(n) AS patient(n)")
        job = db.submit("SELECT through(1)")
        nodes.scheduler.kill()
        nodes.scheduler.start()
        gate.touch()
        assert value(job.result()) == 2
        assert value(db.sql("SELECT through(5)")) == 6
        with pytest.raises(cutline.QueryError, match="removed does not exist"):
            db.sql("SELECT removed()")


def test_the_read_only_token_makes_no_function(nodes, tmp_path):
    with cutline.connect(nodes.address, "analyst") as db:
        for create in (db.create_function, db.create_window_function):
            with pytest.raises(cutline.QueryError, match="read-only, so it cannot create a Python function"):
                create("f", telltale(tmp_path / "unpickled"), [], "INT")
    assert not (tmp_path / "unpickled").exists()


def test_a_worker_ends_with_its_executor_and_no_flag_means_no_unpickling(nodes, tmp_path):
    unpickled = tmp_path / "unpickled"
    with nodes.connect() as db:
        job, worker = hanging_job(db, tmp_path / "mark")
        nodes.executors[0].kill()
        wait_for(lambda: has_ended(worker))
        job.cancel()

        nodes.add_executor(allow_python=False)
        db.create_function("f", telltale(unpickled), [], "INT")
        with pytest.raises(cutline.QueryError, match="Start every executor with --allow-python"):
            db.sql("SELECT f()")

        nodes.scheduler.kill()
        nodes.scheduler.options["allow_python"] = False
        nodes.scheduler.start()
        with pytest.warns(cutline.CutlineWarning, match="lacks `create_function.*--allow-python"):
            db.sql("SET partitions = 2")
        with pytest.raises(cutline.QueryError, match="Start the scheduler and the executors with --allow-python"):
            db.create_function("f", telltale(unpickled), [], "INT")
    assert not unpickled.exists()
