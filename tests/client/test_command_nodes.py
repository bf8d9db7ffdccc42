"""The commands that start a cluster, look at it, and show it off."""

import csv
import io
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import fields

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from cutline.cli.main import main
from cutline_executor.options import ExecutorOptions
from cutline_scheduler.options import SchedulerOptions
from tests.client.command import CUTLINE, PATIENCE, environment, eventually, run


def invoke(*arguments, code=0, env=None):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome.output


@contextmanager
def node(*arguments, folder, env):
    ready = folder / f"{arguments[0]}.ready"
    with (folder / f"{arguments[0]}.log").open("w") as log:
        process = subprocess.Popen([CUTLINE, *arguments, "--ready-file", ready], env=env, stderr=log, cwd=folder)
    try:
        yield eventually(lambda: ready.exists() and ready.read_text().strip(), f"the {arguments[0]}")
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
        process.wait()


def test_a_cluster_started_by_flags_and_variables(tmp_path, monkeypatch):
    for name in ("first", "second one", ".cutline"):
        (tmp_path / name).mkdir()
    (tmp_path / "first/a.csv").write_text("n\n1\n")
    (tmp_path / "second one/b.csv").write_text("n\n2\n")
    (tmp_path / ".cutline/token").write_text("sesame\n")
    monkeypatch.chdir(tmp_path)  # Where client commands find that token.
    flags = ["--listen", "127.0.0.1:0", "--data", "first", "second one", "--token", "sesame", "--log-format", "json"]
    with node("scheduler", *flags, "--state-dir", "state", folder=tmp_path, env=environment()) as address:
        where = ("--scheduler", address)
        variables = {"CUTLINE_SLOTS": "2", "CUTLINE_MEMORY": "600MB", "CUTLINE_TOKEN_FILE": ".cutline/token"}
        with node("executor", folder=tmp_path, env=environment(CUTLINE_SCHEDULER=address, **variables)) as executor:
            assert "is serving" in invoke("health", address)
            assert "is serving" in invoke("health", "--ready-file", "executor.ready")
            (listed,) = json.loads(invoke("executors", *where, "--format", "json"))
            assert (listed["address"], listed["slots"], listed["memory_mb"]) == (executor, 2, 600)
            query = f"SELECT a.n + b.n AS n FROM 'a.csv' a, '{tmp_path}/second one/b.csv' b"
            assert invoke("sql", *where, query) == "n\n3\n"
        assert "does not answer" in invoke("health", executor, code=1)
    log = (tmp_path / "scheduler.log").read_text()
    assert "task_finished" in [json.loads(line)["event"] for line in log.splitlines()]
    assert "sesame" not in log


def test_jobs_and_cancel(db):
    env = {"CUTLINE_SCHEDULER": db.address, "CUTLINE_TOKEN": db.token}
    job = db.submit("SELECT sleep_ms(100000) IS NULL")
    db.sql("SELECT 'newer'")

    def states(limit):
        return {
            row["id"]: row["state"] for row in csv.DictReader(io.StringIO(invoke("jobs", "--limit", limit, env=env)))
        }

    assert states(0) == {job.id: "running"}
    assert invoke("cancel", job.id, env=env) == f"Cancelled {job.id}.\n"
    eventually(lambda: states(5)[job.id] == "cancelled", "the cancel")
    assert "already ended" in invoke("cancel", job.id, env=env)
    assert json.loads(invoke("jobs", job.id, env=env))["job_id"] == job.id
    assert "no job 'absent'" in invoke("cancel", "absent", env=env, code=1)


@pytest.mark.parametrize(("command", "options"), [("scheduler", SchedulerOptions), ("executor", ExecutorOptions)])
def test_every_option_is_a_flag_and_a_variable(command, options):
    shown = invoke(command, "--help")
    for field in fields(options):
        assert f"--{field.name.replace('_', '-')} " in shown
        assert f"CUTLINE_{field.name.upper()}" in shown


def test_a_bad_option_is_refused_before_anything_starts(cluster):
    assert "--slots must be at least 0" in invoke("executor", "--scheduler", cluster.address, "--slots", "-1", code=2)
    assert "unexpected argument (stray)" in invoke("scheduler", "--listen", "127.0.0.1:0", "stray", code=2)


def test_the_command_loads_nothing_heavy_before_it_runs():
    heavy = "{'duckdb', 'grpc', 'numba', 'numpy', 'prompt_toolkit', 'pyarrow', 'rich'}"
    code = f"import sys, cutline.cli.main; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_demo(tmp_path):
    done = run("demo", "--rows", 40_000, "--keep", tmp_path, env=environment())
    assert done.returncode == 0, done.stderr
    assert re.search(r"stage 0 scan large.* task \d of .* rows .*\n +sketch of .* keys from", done.stderr)
    assert len(re.findall(r"stage 1 .* task \d of 8 ", done.stderr)) == 8
    assert max(map(len, done.stderr.splitlines())) <= 120
    assert "warning" not in done.stderr
    assert "40,000 rows, the first 10 shown" in done.stdout
    assert re.search(r"\(result\): 8 tasks on [12] executors; the largest read 1\d%", done.stdout)

    large = pq.read_table(tmp_path / "large.parquet")
    assert sorted(large["id3"].to_pylist()) == list(range(1, 40_001))
    assert pc.min_max(large["id1"]).as_py() == {"min": 1, "max": 10}
    assert 1 <= pc.min(large["v2"]).as_py() < pc.max(large["v2"]).as_py() < 100
