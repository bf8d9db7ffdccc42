"""Schedulers that share a folder of tables remove the temporary ones of the dead, and of no other."""

import subprocess
import sys
from contextlib import closing

import pytest

from cutline_common.storage.schemes import filesystem_of
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.tables import TableFolder
from cutline_scheduler.catalog.temporary import TemporaryFolders
from tests.waiting import eventually

DIES = """
import os, sys
from cutline_common.storage.s3 import lease
from tests.scheduler.catalog.test_temporary import scheduler
lease.LEASE_SECONDS = 0.6
scheduler(sys.argv[1], "dead").claim("w")
os._exit(0)
"""


def scheduler(path, owner):
    folders = TemporaryFolders(TableFolder(path, Storage(unrestricted=True)), owner)
    folders.open()
    return folders


@pytest.fixture(params=["disk", "s3"])
def path(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("s3").url("sweeping")


def test_only_the_tables_of_the_dead_are_swept(path, request):
    filesystem = filesystem_of(path)
    with closing(scheduler(path, "live")) as live:
        live.claim("w")
        subprocess.run([sys.executable, "-c", DIES, path], check=True, cwd=request.config.rootpath)
        # The last is of a version that took no claim, and may be alive.
        files = {owner: f"{path}/.temporary-{owner}/w/t/a.parquet" for owner in ("dead", "live", "unclaimed")}
        for file in files.values():
            filesystem.open_folder(file.rpartition("/")[0])
            filesystem.write(file, b"rows")
        with closing(scheduler(path, "newcomer")) as newcomer:
            eventually(lambda: newcomer.sweep() or not filesystem.exists(files["dead"]))
            newcomer.sweep()
        assert filesystem.contents(f"{path}/.temporary-claims") == [f"{path}/.temporary-claims/live"]
        assert filesystem.exists(files["live"])
    assert [owner for owner, file in files.items() if filesystem.exists(file)] == ["unclaimed"]
