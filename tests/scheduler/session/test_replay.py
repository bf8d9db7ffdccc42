"""The one way in which a session's state is restored."""

from contextlib import closing

import msgspec
import pyarrow as pa
import pytest

from cutline_common import ipc
from cutline_common.sql import parameters
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog import scripts
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.catalog.scripts import SessionSnapshot
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.plans import Capacity
from cutline_scheduler.session import replay
from cutline_scheduler.state_store import StateStore
from cutline_scheduler.statements.statement import JobAccess

CLUSTER = JobAccess(lambda: Capacity(1, 1 << 30), pytest.fail, pytest.fail)
TABLES = {"t": ipc.to_bytes(pa.table({"n": [1, 2]}))}


@pytest.fixture
def catalog():
    with closing(StateStore(None)) as state, closing(Catalog(Storage(unrestricted=True), state)) as opened:
        yield opened


def test_a_statement_that_fails_is_named_and_the_rest_take_effect(catalog):
    session, bad = SessionState(catalog), ("CREATE MACRO m() AS absent()", "FROM range(9)")
    failures = replay.restore(SessionSnapshot((*bad, "SET partitions = '3'"), TABLES), session, CLUSTER)
    assert tuple(failures) == bad
    assert scripts.snapshot(session, "FROM t") == SessionSnapshot(("SET partitions = '3'",), TABLES)


def test_a_request_saved_in_state_format_1_is_planned_again(catalog):
    stored = {"sql": "FROM t", "parameters": parameters.encode(None), "script": ["SET partitions = '3'"]}
    request = replay.replan(msgspec.msgpack.encode(stored | {"tables": TABLES, "attended": True}), catalog, CLUSTER)
    assert (request.plan.schema.names, request.settings.partitions, request.attended) == (["n"], 3, True)
