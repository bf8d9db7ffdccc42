"""Tables and a state folder that commit b9938b6 stored. Never write the folder `released` again."""

import json
import multiprocessing
import os
import shutil
from contextlib import closing
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa
import pytest

from cutline.local_cluster.cluster import LocalCluster
from cutline_common.storage.schemes import filesystem_of
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.catalog.names import DEFAULT_SCHEMA, FullName
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.state_store import StateStore
from tests.oracle import Twins
from tests.reading_back import column, everything, rows
from tests.waiting import eventually

RELEASED = Path(__file__).with_name("released")
TABLES = ["plain", "kinds", "keyed", "empty", '"_odd.name"']
KEYED = FullName(DEFAULT_SCHEMA, "keyed")


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(RELEASED / "data", tmp_path / "data")


def test_everything_opens_and_migrates(data, tmp_path):
    state = shutil.copytree(RELEASED / "state", tmp_path / "state")
    tables, before = data / "cutline_tables", everything(data)
    cluster = LocalCluster(1, memory="1GB", data=[data], scheduler_options={"state_dir": state})
    with cluster, cluster.connect() as db, Twins(db, tmp_path) as pair:
        assert "deltalake" not in Path(f"/proc/{cluster.scheduler.pid}/maps").read_text()
        job = db.jobs()[0]
        assert ("remembered" in job["sql"], job["state"]) == (True, "succeeded")
        assert db.report(job["id"])["stages"]
        pair.duck.execute(f"SET file_search_path = '{data}'")
        pair.duck.execute((RELEASED / "statements.sql").read_text().split(";\n", 1)[1]).fetchall()

        def check():
            for name in *TABLES, "of_table", "of_files", "counting":
                for items in "typeof(COLUMNS(*))", "CAST(COLUMNS(*) AS VARCHAR)":
                    pair.check(f"SELECT {items} FROM {name}", ordered=name in TABLES, distributed=False)
            pair.check("FROM keyed WHERE name = 'ANN'", distributed=False)
            pair.check("SELECT table_name, table_type FROM information_schema.tables", distributed=False)

        check()
        assert everything(data) == before  # So a folder that is read-only can be read.
        for name in TABLES:
            pair.both(f"INSERT INTO {name} FROM {name} LIMIT 1")
        cluster.scheduler.start()
        check()

        assert set(everything(RELEASED / "data/cutline_tables/plain")) < set(everything(tables / "plain"))
        assert column(tables / "plain", "id") == [*range(15), 0]
        assert sorted(column(tables / "keyed", "name")) == ["Ann", "Ann", "bob"]
        theirs = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(tables / "keyed"))
        ids = pa.table(theirs.execute("SELECT id FROM t").read_all())["id"]
        assert max(ids.to_pylist()) == "ffffffff-0000-0000-0000-000000000002"
        for name in TABLES:
            db.sql(f"DROP TABLE {name}")
        eventually(lambda: not everything(tables), seconds=15)


def test_an_unfinished_commit_is_finished_first(data):
    """It replaces the first file of `plain` with a copy of the second, and had not begun to."""
    folder, home = data / "cutline_tables/plain", data / "cutline_tables/.plain.cutline-write"
    first, second = sorted(folder.iterdir())
    (home / "w").mkdir(parents=True)
    shutil.copy(second, home / "w/0.staged")
    record = {"version": 1, "write": "w", "added": {"0.staged": "part-000003-w-00000.parquet"}, "removed": [first.name]}
    (home / "commit").write_text(json.dumps(record))
    with LocalCluster(1, memory="1GB", data=[data]) as cluster, cluster.connect() as db:
        assert rows(db.sql("SELECT count(*) FROM plain")) == [(15,)]
        db.sql("BEGIN; FROM plain; INSERT INTO plain (id) VALUES (99); COMMIT; DROP TABLE kinds")
        assert not (data / "cutline_tables/kinds").exists()
        assert rows(db.sql("SELECT id FROM plain")) == [(id,) for id in [*range(10, 15), *range(10, 15), 99]]
    assert not home.exists()


def opened(tables, state):
    return Catalog(Storage(unrestricted=True), StateStore(Path(state)), str(tables))


def migrate(catalog, name=KEYED):
    catalog.released.migrate(catalog.folder.target(name), catalog.table(name), lambda: False)


def rename(catalog):
    table = catalog.table(KEYED)
    catalog.renames.move(table.version(), catalog.folder.location(FullName(DEFAULT_SCHEMA, "new")), table.drop)


def die_at(tables, state, step):
    """Ends this process just before it changes a file for the step-th time."""
    catalog, filesystem, left = opened(tables, state), type(filesystem_of(tables)), [step]

    def fatal(method):
        def call(*arguments, **options):
            left[0] -= 1
            if not left[0]:
                os._exit(9)
            return method(*arguments, **options)

        return call

    for name in "write", "publish", "remove":
        setattr(filesystem, name, fatal(getattr(filesystem, name)))
    table = type(catalog.table(KEYED))
    table.commit, table.drop = fatal(table.commit), fatal(table.drop)
    migrate(catalog)
    rename(catalog)


@pytest.mark.parametrize("step", range(1, 13))
def test_a_migration_and_a_rename_may_be_killed_at_any_step(data, tmp_path, step):
    tables, state = data / "cutline_tables", tmp_path / "state"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    (process := context.Process(target=die_at, args=(str(tables), state, step))).start()
    process.join(60)
    assert process.exitcode == 9
    with closing(opened(tables, state)) as catalog:
        session = SessionState(catalog)
        [name] = filter(session.version, [KEYED, FullName(DEFAULT_SCHEMA, "new")])
        files = [file.path for file in session.version(name).files]
        assert duckdb.execute("SELECT name FROM read_parquet(?)", [files]).fetchall() == [("Ann",), ("bob",)]
        migrate(catalog, name)
        assert column(catalog.table(name).location, "name") == ["Ann", "bob"]
