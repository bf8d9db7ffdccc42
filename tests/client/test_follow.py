"""Following the log from a client, and what it says of failures and long tasks."""

import csv
import io
import json
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cutline import QueryError
from cutline_common.proto import client_pb2 as pb
from tests.client.command import CUTLINE, PATIENCE, Terminal, environment, eventually, run
from tests.scheduler.frontends.flight_sql.clients import ENDLESS


@pytest.fixture
def failures(db):
    """Gives the next statement that the log says has failed."""
    pages = db._link.stream("Follow", pb.FollowRequest())
    next(pages)
    events = (json.loads(line) for page in pages for line in page.json)
    yield lambda: next(event for event in events if event["event"] == "statement_failed")
    pages.close()


def test_a_failed_job_names_its_task_everywhere(db):
    job = db.submit("SELECT error('no ' || range || chr(27) || '[2J') FROM range(1)")
    with pytest.raises(QueryError):
        job.result()
    task = job.report()["failed_task"]
    assert task.items() >= {"stage": 0, "task": 0, "task_count": 1, "attempt": 0}.items()
    assert "no 0" in task["error"]
    name = f"stage 0, task 1 of 1, attempt 1, on {task['executor']}"
    listed = csv.DictReader(io.StringIO(run("jobs", env=environment(db)).stdout))
    assert [row["failed_task"] for row in listed if row["id"] == job.id] == [name]
    assert f"{job.id} failed in {name}\n" in run("jobs", "--format", "table", env=environment(db)).stdout
    followed = run("jobs", "--follow", job.id, env=environment(db))
    assert (followed.returncode, followed.stderr) == (1, "")
    assert name in followed.stdout
    assert r"no 0\x1b[2J" in followed.stdout


def test_one_job_is_followed_from_its_start_to_its_end(db):
    result = db.sql("SELECT sum(range) FROM range(10)")
    db.sql("SELECT 'another'")
    events = list(db.follow(result.job_id))
    assert {event["job_id"] for event in events} == {result.job_id}
    assert [event["event"] for event in events] == ["job_submitted", "task_finished", "stage_finished", "job_finished"]
    assert [job["failed_task"] for job in db.jobs() if job["id"] == result.job_id] == [None]
    with pytest.raises(QueryError, match="no job 'absent'"):
        next(db.follow("absent"))


def test_a_long_task_shows_progress_and_ctrl_c_only_stops_following(db):
    job = db.submit(ENDLESS)
    try:
        assert next(each for status in job.watch() for each in status.stages if each.running_done).running_done < 1
        with Terminal("jobs", "--follow", job.id, env=environment(db)) as terminal:
            terminal.expect(r"stage 0 .* task 1 of 1 .* at \d+% +[\d.]+ s")
            terminal.type("\x03")
            assert terminal.process.wait(PATIENCE) == 130
        assert job.report()["state"] == "running"
    finally:
        job.cancel()


def test_a_task_with_the_end_of_a_file_counts_its_share_from_its_own_start(db, tmp_path):
    path, rows = tmp_path / "t.parquet", 1_000_000
    pq.write_table(pa.table({"n": pa.array(range(rows))}), path, row_group_size=10_000)
    # The second of two tasks stalls when it has read 0.6 of its rows, and 0.8 of the file's.
    stall = "CASE WHEN n = 800_000 THEN sleep_ms(100_000 + n) END"
    job = db.submit(f"SET split_bytes = {path.stat().st_size * 51 // 100}; SELECT count({stall}) FROM '{path}'")
    try:
        scans = (status.stages[0] for status in job.watch() if status.stages)
        scan = next(each for each in scans if each.finished and each.running_done > 0.3)
        assert (scan.tasks, scan.running) == (2, 1)
        assert scan.running_done < 0.66
    finally:
        job.cancel()


def test_a_closed_pipe_ends_following_quietly(db):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([CUTLINE, "jobs", "--follow"], env=environment(db), **pipes) as follower:
        try:
            follower.stdout.close()
            eventually(lambda: db.sql("SELECT 1").arrow() and follower.poll() is not None)
            assert (follower.returncode, follower.stderr.read()) == (141, b"")
        finally:
            follower.kill()


def test_a_statement_that_does_not_bind_is_logged(db, failures):
    with pytest.raises(QueryError):
        db.sql("SET partitions = 2; SELECT amont FROM range(1) WHERE 'a' < 'b'")
    line = failures()
    assert line["sql"] == "SELECT amont FROM range(1) WHERE '…' < '…'"
    assert line["error"].startswith('Binder Error: Referenced column "amont" not found')


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        ("CREATE SECRET (TYPE s3, KEY_ID hunter2, SECRET 'hunter2')", None),
        ("CREATE SECRT (TYPE s3, SECRET hunter2)", None),
        ('SET s3_secret_access_key = "hunter2"', None),
        ("ATTACH 'postgres://me:hunter2@db/x' AS x", None),
        ("SELECT 1 'hunter2' 'hunter2'", None),
        ("SELECT 'a, 'hunter2'", None),
        ("SELECT 'hunter2", None),
        ("SELECT nothing, $x$hunter2$x$, e'\\'hunter2' /* hunter2 */ -- hunter2", None),
        ("FROM 'absent/it''s hunter2.csv'", None),
        ("FROM read_csv(?)", ["absent/hunter2.csv"]),
        ("FROM range(?::INT)", ["hunter2"]),
        ("SET partitions = 'hunter2'", None),
        ("SET VARIABLE v = 'hunter2'; FROM range(getvariable('v')::INT)", None),
    ],
)
def test_its_line_has_no_secret_or_parameter(db, failures, sql, parameters):
    with pytest.raises(QueryError):
        db.sql(sql, parameters)
    assert "hunter2" not in json.dumps(failures())
