"""Whether a join's probe side waits for the size of its build side."""

from contextlib import closing
from dataclasses import replace

import pytest

from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.state_store import StateStore
from tests.scheduler.statements.test_plan_cache import CAPACITY, Planner, write


@pytest.mark.parametrize(
    ("join", "started"),
    [("FULL JOIN b USING (k)", 2), ("JOIN b USING (k)", 2), ("JOIN b USING (k) WHERE v % 2 = 0", 1)],
)
def test_both_sides_start_unless_the_keys_of_one_may_filter_the_other(tmp_path, join, started):
    write(tmp_path / "a.parquet", k=range(400_000))
    write(tmp_path / "b.parquet", k=range(300_000), v=range(300_000))
    with closing(StateStore(None)) as state, closing(Catalog(Storage(unrestricted=True), state)) as catalog:
        planner = Planner(catalog)
        for name in "ab":
            planner.run(f"CREATE VIEW {name} AS FROM '{tmp_path}/{name}.parquet'")
        planner.session.settings = replace(planner.session.settings, broadcast_bytes=0, partitions=2)
        plan = planner.run(f"FROM a {join}").plan
        assert len(plan.advance({}, CAPACITY).stages) == started
