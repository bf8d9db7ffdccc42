import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cutline.local_cluster.cluster import LocalCluster
from cutline_common.errors import CutlineError
from cutline_scheduler.state_store import StateStore


def test_a_state_folder_of_format_1_opens(tmp_path):
    """Its scheduler was killed with a view, two finished jobs and a waiting one. Never write this folder again."""
    folder = shutil.copytree(Path(__file__).with_name("state-format-1"), tmp_path / "state")
    with LocalCluster(1, scheduler_options={"state_dir": folder}) as cluster, cluster.connect() as db:
        waiting, failed, succeeded = db.jobs()[:3]
        assert db.job(waiting["id"]).result().arrow().to_pylist() == [{"most": 16}]
        assert (failed["state"], succeeded["state"]) == ("failed", "succeeded")
        assert "on purpose" in failed["error"]
        old, new = db.report(succeeded["id"]), db.report(waiting["id"])
        assert old["stages"][-1]["tasks"][0]["rows_out"] == 1
        assert old.keys() == new.keys()
        assert {"title", "destination", "outline", "operators", "hot_keys"} <= old["stages"][0].keys()
        assert db.sql("SELECT sum(square)::INT AS total FROM squares").arrow().to_pylist() == [{"total": 285}]


def test_entries_are_kept_in_order(tmp_path):
    with closing(StateStore(tmp_path)) as state:
        for key in "abca":
            state.put("views", key, key.encode())
        state.delete("views", "b")
        state.put("other", "d", b"")
    with closing(StateStore(tmp_path)) as state:
        assert list(state.entries("views").items()) == [("c", b"c"), ("a", b"a")]


def test_one_scheduler_at_a_time(tmp_path):
    with closing(StateStore(tmp_path)), pytest.raises(CutlineError, match="Another scheduler is using"):
        StateStore(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as database:
        database.execute("PRAGMA user_version = 7")
    with pytest.raises(CutlineError, match=r"has format 7\. This version reads 2"):
        StateStore(tmp_path)


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "state.sqlite").write_bytes(b"garbage" * 100)
    with pytest.raises(CutlineError, match=f"Cannot open the state folder {tmp_path}"):
        StateStore(tmp_path)
