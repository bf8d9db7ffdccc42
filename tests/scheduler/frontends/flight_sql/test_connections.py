import asyncio
from contextlib import closing
from types import SimpleNamespace

import pyarrow as pa
import pytest
from adbc_driver_manager import Error
from pyarrow import flight

from cutline_common.rpc.auth import Access
from cutline_common.storage.scope import Storage
from cutline_scheduler.frontends.flight_sql.connections import FlightConnections, Refused
from cutline_scheduler.options import SchedulerOptions
from cutline_scheduler.session.session import UnknownSession
from cutline_scheduler.session.sessions import Sessions
from cutline_scheduler.state_store import StateStore
from tests.scheduler.frontends.flight_sql.clients import RawClient, adbc

NULLS = "SELECT list(x ORDER BY x) FROM (VALUES (1), (NULL)) t(x)"


def one(connection, sql):
    with connection.cursor() as cursor:
        return cursor.execute(sql).fetchone()[0]


def run(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


@pytest.mark.filterwarnings("ignore:Cannot disable autocommit")  # A clone does not inherit it.
@pytest.mark.parametrize("way", ["bearer", "password", "cookies"])
def test_connections_of_one_database_keep_their_own_state(cluster, way):
    bearer = {"adbc.flight.sql.authorization_header": f"Bearer {cluster.token}"}
    options = {
        "bearer": bearer,
        "password": {"username": "anyone", "password": cluster.token},
        "cookies": bearer | {"adbc.flight.sql.rpc.with_cookie_middleware": "true"},
    }[way]
    with adbc(cluster, **options) as first:
        run(first, "SET VARIABLE v = 1; SET default_null_order = 'nulls_first'; CREATE TEMP VIEW own AS SELECT 7")
        with first.adbc_clone() as second:
            run(second, "SET VARIABLE v = 2")
            assert [one(each, "SELECT getvariable('v')") for each in (first, second)] == [1, 2]
            assert [one(each, NULLS) for each in (first, second)] == [[None, 1], [1, None]]
            with pytest.raises(Error, match="own does not exist"):
                one(second, "FROM own")
        assert one(first, "FROM own") == 7


def test_settings_are_session_options(cursor):
    connection, name = cursor.connection.adbc_connection, "adbc.flight.sql.session.option.partitions"
    connection.set_options(**{name: "5"})
    assert connection.get_option(name) == "5"
    with pytest.raises(Error, match="say USE catalog"):
        cursor.connection.adbc_current_catalog = "other"


def test_a_cookie_keeps_a_session_until_it_is_closed(cluster, raw):
    _, bearer = raw.client.authenticate_basic_token("", cluster.token)
    raw.headers.append((b"cookie", b"other=1; arrow_flight_session_id=" + bearer.split()[1]))
    raw.query("SET VARIABLE v = 3")
    assert raw.reader(raw.query("SELECT getvariable('v') AS v")).read_all().to_pylist() == [{"v": 3}]
    raw.act("CloseSession")
    with pytest.raises(flight.FlightUnauthenticatedError, match="Connect again"):
        raw.query("SELECT 1")


def test_a_driver_whose_session_is_gone_is_told_so_and_can_close(cluster, raw):
    _, bearer = raw.client.authenticate_basic_token("", cluster.token)
    options = {"adbc.flight.sql.authorization_header": bearer.decode()}
    with adbc(cluster, **options) as connection, connection.cursor() as cursor:
        cursor.execute("SET partitions = 3")
        RawClient(raw.client, bearer.split()[1].decode()).act("CloseSession")
        for sql in ("SELECT 1", "SELECT 2"):
            with pytest.raises(Error, match="Connect again"):
                cursor.execute(sql)


@pytest.mark.parametrize(
    "options",
    [
        {"adbc.flight.sql.authorization_header": "Bearer wrong"},
        {"adbc.flight.sql.authorization_header": "Basic !"},
        {"adbc.flight.sql.rpc.timeout_seconds.query": "60"},
        {"username": "anyone", "password": "wrong"},
    ],
)
def test_the_driver_is_refused_without_the_token(cluster, options):
    with pytest.raises(Error, match="token is missing or wrong"), adbc(cluster, **options) as connection:
        one(connection, "SELECT 1")


def test_every_method_needs_the_token(raw):
    info, client = raw.query("SELECT 1"), raw.client

    def put():
        writer, _ = client.do_put(info.descriptor, pa.schema([]))
        writer.close()

    for call in (
        lambda: client.get_flight_info(info.descriptor),
        lambda: client.get_schema(info.descriptor),
        lambda: client.do_get(info.endpoints[0].ticket).read_all(),
        lambda: list(client.do_action("CloseSession")),
        client.list_actions,
        put,
    ):
        with pytest.raises((flight.FlightUnauthenticatedError, OSError), match="token is missing or wrong"):
            call()
    assert len(raw.reader(info).read_all()) == 1


def test_a_session_outlasts_expiry_and_a_crowd_that_keeps_no_pass():
    async def scenario(sessions):
        connections = FlightConnections(sessions, Access())
        own, forgetful = connections.admit([]), connections.admit([])
        async with connections.admit(own.headers).session() as session:
            await session.execute("SET partitions = 5; CREATE TEMP VIEW own AS SELECT 7")
        sessions.drop(session.id)
        async with forgetful.session() as busy:
            for _ in range(5000):
                connections.admit([])
            await busy.execute("SET partitions = 2")
        with pytest.raises(UnknownSession):
            sessions.get(busy.id)
        async with connections.admit(own.headers).session() as rebuilt:
            assert rebuilt is not session
            assert rebuilt.script == session.script
            assert [table.name for table in (await rebuilt.tables(bool)).tables] == ["own"]
        with pytest.raises(Refused):
            connections.admit(forgetful.headers)

    coordinator = SimpleNamespace(options=SchedulerOptions())  # These statements run no job.
    with (
        closing(StateStore(None)) as state,
        closing(Sessions(coordinator, Storage(unrestricted=True), state)) as sessions,
    ):
        asyncio.run(scenario(sessions))


def test_a_session_that_follows_a_job_is_not_idle(monkeypatch):
    monkeypatch.setattr("cutline_scheduler.session.session.IDLE_SECONDS", 0)

    async def scenario(sessions):
        waiting = await sessions.open()
        async with waiting.following():
            await sessions.open()
            assert sessions.get(waiting.id) is waiting
        await sessions.open()
        with pytest.raises(UnknownSession):
            sessions.get(waiting.id)

    coordinator = SimpleNamespace(options=SchedulerOptions())
    with (
        closing(StateStore(None)) as state,
        closing(Sessions(coordinator, Storage(unrestricted=True), state)) as sessions,
    ):
        asyncio.run(scenario(sessions))
