"""One attempt that fails or stalls on a healthy executor, in each stage."""

import pytest

from tests.faults import scenes
from tests.faults.scenes import assert_rows, logged, retried
from tests.tripwire import wired_cluster


@pytest.fixture(scope="module")
def wire(tmp_path_factory):
    options = {"straggler_seconds": 1}
    with wired_cluster(tmp_path_factory.mktemp("wire"), memory="200MB", scheduler_options=options) as made:
        yield made


@pytest.fixture
def db(wire, table):
    with scenes.connect(wire.cluster, table[0]) as connection:
        scenes.await_rest(wire.cluster, connection)
        yield connection


@pytest.mark.parametrize("stage", range(3))
@pytest.mark.parametrize(("action", "event"), [("fail", "task_failed"), ("stall", "task_straggling")])
def test_the_task_runs_again_elsewhere(wire, db, table, stage, action, event):
    with wire.armed("open", f"/stage{stage}-task1-", action) as reached:
        result = db.sql(scenes.query())
        assert_rows(result.arrow(), table[1])
        struck = reached().options["name"]
    assert (stage, 1) in retried(result.report())
    assert logged(wire.cluster.scheduler, event, job_id=result.job_id, stage=stage, task=1, executor=struck)
    assert [task["executor"] for task in scenes.finished_tasks(result, stage) if task["task"] == 1] != [struck]


def test_a_read_that_fails_in_delivery(wire, db, table):
    _, _, rows = scenes.catch(wire.cluster, db, "delivery")
    with wire.armed("open", f"/stage2-task{scenes.TASKS - 1}-", "fail") as reached:
        assert_rows(rows(), table[1])
        assert reached() in wire.cluster.executors
