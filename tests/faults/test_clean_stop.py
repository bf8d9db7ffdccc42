"""Stopping on purpose is no cause for a warning, and a follower of the log outlasts it."""

import json

from cutline.local_cluster.cluster import LocalCluster
from tests.faults.scenes import logged
from tests.waiting import eventually


def test_no_signal_in_either_order_logs_a_warning(tmp_path):
    log = tmp_path / "log"
    with LocalCluster(3, memory="500MB", logs=log) as cluster, cluster.connect() as db:
        scheduler, (first, second, _) = cluster.scheduler, cluster.executors
        job = db.sql("SELECT 1").job_id
        first.terminate()
        second.interrupt()
        assert (first.wait(30), second.wait(30)) == (0, 0)
        for joined, stop in enumerate((scheduler.terminate, scheduler.interrupt), 2):
            stop()
            assert scheduler.wait(30) == 0
            scheduler.start()
            eventually(lambda n=joined: len(logged(scheduler, "executor_registered", executor="executor-3")) == 2 * n)
        assert list(db.follow(job))[-1]["event"] == "job_finished"
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line for line in lines if line["level"] != "info"] == []
    assert sum(line["event"] == "executor_left" for line in lines) == 3


def test_a_follower_goes_on_after_the_scheduler_is_killed():
    with LocalCluster(1, memory="500MB") as cluster, cluster.connect() as db:
        job = db.submit("SELECT sleep_ms(100000) IS NULL")
        events = db.follow(job.id)
        assert next(events)["event"] == "job_submitted"
        cluster.scheduler.start()
        seen = (event["event"] for event in events)
        assert "scheduler_restarted" in seen
        assert "job_resumed" in seen
        job.cancel()
        assert list(events)[-1]["state"] == "cancelled"
