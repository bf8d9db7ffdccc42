"""The client needs none of the modules that Windows lacks."""

import subprocess
import sys

import pytest

from tests.client.command import PATIENCE, environment

BLOCK = """
import os, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "uvloop"]))
"""
LIBRARY = """
import cutline, cutline.dbapi, pyarrow
with cutline.connect(os.environ["CUTLINE_SCHEDULER"], os.environ["CUTLINE_TOKEN"]) as db:
    db.register("given", pyarrow.table({"n": [40, 2]}))
    print(db.sql("SELECT sum(n)::INTEGER FROM given").fetchone()[0])
"""
COMMAND = """
from cutline.cli.main import main
main(["sql", "--format", "{}", "SELECT sum(n) AS total FROM (VALUES (40), (2)) AS given(n)"])
"""


@pytest.mark.parametrize("program", [LIBRARY, *map(COMMAND.format, ["csv", "table"])], ids=["library", "csv", "table"])
def test_a_query_runs_without_them(cluster, program):
    command = [sys.executable, "-c", BLOCK + program]
    done = subprocess.run(command, env=environment(cluster), input="", capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert "42" in done.stdout
