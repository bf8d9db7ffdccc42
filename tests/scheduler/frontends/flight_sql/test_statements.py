import datetime
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_manager import Error, NotSupportedError, ProgrammingError
from pyarrow import flight

import cutline
from cutline_common.proto import flight_sql_pb2 as pb
from cutline_common.rpc.auth import Access
from cutline_common.sql.quoting import literal
from tests.scheduler.frontends.flight_sql.clients import ENDLESS, adbc, command, job_with
from tests.waiting import eventually

TYPES = """
    SELECT range AS i, range::HUGEINT AS h, range / 7 AS f, (range / 4)::DECIMAL(9, 2) AS d, 'é' || range AS s,
        nullif(range % 2, 0)::BOOLEAN AS b, DATE '2024-02-29' + range::INT AS day, to_days(range::INT) AS span,
        TIMESTAMP '2024-01-01' + to_seconds(range) AS at, ('x' || range)::BLOB AS blob, [range, NULL] AS list,
        {'a': range, 'e': 'v'::ENUM('u', 'v')} AS struct, MAP {'k': range} AS map,
        (['u', 'v'])[range % 2 + 1]::ENUM('u', 'v') AS enum, NULL AS nothing, 1 AS twice, 2 AS twice
    FROM range(5) ORDER BY i DESC
"""


def rows(cursor, sql, parameters=None):
    cursor.execute(sql, parameters)
    return cursor.fetchall()


def is_released(db, job):
    try:
        db.job(job).result()
    except cutline.QueryError as error:
        return "released" in str(error)
    return False


@pytest.mark.parametrize("sql", [TYPES, f"FROM ({TYPES}) WHERE i < 0", "DESCRIBE SELECT 1 AS a"])
def test_answers_are_duckdbs(cursor, sql):
    cursor.execute(sql)
    got = cursor.fetch_arrow_table()
    with duckdb.connect() as oracle:
        expected = oracle.sql(sql).to_arrow_table()
    assert got.schema.types == expected.schema.types
    assert got.column_names == expected.column_names
    assert [column.to_pylist() for column in got.columns] == [column.to_pylist() for column in expected.columns]


def test_a_distributed_sort_arrives_in_order_and_is_then_released(cursor, db, tmp_path):
    size = 300_000
    pq.write_table(
        pa.table({"k": [n * 7919 % size for n in range(size)]}), tmp_path / "t.parquet", row_group_size=50_000
    )
    cursor.execute("SET partitions = 6")
    cursor.execute(f"FROM {literal(str(tmp_path / 't.parquet'))} ORDER BY k DESC")
    assert cursor.fetch_arrow_table()["k"].to_pylist() == list(reversed(range(size)))
    job = job_with(db, str(tmp_path), "succeeded")
    assert len(db.report(job)["stages"][-1]["tasks"]) == 6
    eventually(lambda: is_released(db, job))


def test_pandas_and_polars(cluster):
    sql = "SELECT range AS n, 'row ' || range AS s FROM range(5) WHERE n >= ? ORDER BY n DESC"
    expected = {"n": [4, 3], "s": ["row 4", "row 3"]}
    with adbc(cluster) as connection, connection.cursor() as cursor:
        assert pd.read_sql(sql.replace("?", "3"), connection).to_dict("list") == expected
        frame = pl.read_database(sql, connection, execute_options={"parameters": (3,)})
        assert frame.to_dict(as_series=False) == expected
        cursor.execute(f"CREATE TEMP VIEW last_two AS {sql.replace('?', '3')}")
        assert pd.read_sql_table("last_two", connection).to_dict("list") == expected


def test_parameters_keep_their_values(cursor):
    moment = datetime.datetime(2024, 2, 29, 1, 2, 3, 456789)
    values = (
        2**62,
        0.1,
        "'; DROP VIEW v; --",
        b"\0\xff",
        None,
        True,
        Decimal("1.50"),
        moment,
        moment.date(),
        [1, None],
    )
    assert rows(cursor, f"SELECT {', '.join('?' * len(values))}", values) == [values]
    assert rows(cursor, "SELECT $2, $1, $2", (1, 2)) == [(2, 1, 2)]
    assert rows(cursor, "SELECT $2, $1, $2", (3, 4)) == [(4, 3, 4)]
    assert rows(cursor, "SELECT $a - $b", pa.record_batch({"b": [1], "a": [5]})) == [(4,)]
    assert rows(cursor, "SELECT ?", pa.record_batch([pa.array([moment], pa.timestamp("ns"))], ["t"])) == [(moment,)]
    assert cursor.adbc_prepare("SELECT $b, $a").names == ["b", "a"]


def test_several_rows_of_parameters_give_one_result_in_their_order(cursor):
    bound = pa.record_batch(
        {"n": [2, 0, 1, 1], "value": [None, 1, 2**40, 7], "s": pa.array("abab").dictionary_encode()}
    )
    got = rows(cursor, "SELECT range, $2, $3 FROM range($1)", bound)
    assert got == [(0, None, "a"), (1, None, "a"), (0, 2**40, "a"), (0, 7, "b")]


@pytest.mark.parametrize(
    ("sql", "parameters", "words"),
    [
        ("SELECT nope", None, "nope"),
        ("SELEC 1", None, "syntax error"),
        ("SELECT error('late ' || range) FROM range(1)", None, "late 0"),
        ("CALL range(1)", None, "CALL is not supported"),
        ("SELECT ?", None, r"No value was given for parameter \$1"),
        ("SELECT ?", (1, 2), "takes 1 parameter value"),
        ("SELECT ?", pa.record_batch([pa.array([1], pa.timestamp("ns"))], ["t"]), "would lose data"),
        ("SELECT ?", pa.record_batch([pa.array([[1]], pa.list_(pa.time64("ns")))], ["t"]), "would lose data"),
        ("SELECT ?", (pa.MonthDayNano([1, 2, 3]),), "its type is month_day_nano_interval"),
        ("SELECT COLUMNS(?) FROM (SELECT 1 a, 2 b)", pa.record_batch({"p": ["a", "b"]}), "different columns"),
    ],
)
def test_errors_name_their_cause_and_leave_the_connection_usable(cursor, sql, parameters, words):
    with pytest.raises(ProgrammingError, match=words):
        cursor.execute(sql, parameters)
    assert rows(cursor, "SELECT 1") == [(1,)]


def test_what_is_not_supported_says_so(cursor):
    with pytest.raises(NotSupportedError, match="Send SQL"):
        cursor.execute(b"a Substrait plan")


def test_updates_count_their_rows(cursor, raw, tmp_path):
    cursor.execute("CREATE TABLE flight_updates AS SELECT 0 AS n, 'zero' AS s")  # Nothing is fetched.
    try:
        cursor.executemany("INSERT INTO flight_updates SELECT ?, ? FROM range(2)", [(1, "one"), (2, None)])
        assert cursor.rowcount == 4
        assert rows(cursor, "FROM flight_updates ORDER BY n") == [(0, "zero"), *[(1, "one")] * 2, *[(2, None)] * 2]
        with adbc_statement(cursor, f"COPY flight_updates TO {literal(str(tmp_path / 'out.parquet'))}") as statement:
            assert statement.execute_update() == 5
        assert len(pq.read_table(tmp_path / "out.parquet")) == 5
    finally:
        cursor.execute("DROP TABLE flight_updates")


def adbc_statement(cursor, sql):
    """One that is not prepared."""
    statement = type(cursor.adbc_statement)(cursor.connection.adbc_connection)
    statement.set_sql_query(sql)
    return statement


def test_a_schema_is_told_without_running(cursor):
    assert cursor.adbc_execute_schema(f"SELECT ({ENDLESS})::DOUBLE AS total") == pa.schema({"total": pa.float64()})


def test_batches_are_sliced_by_bytes_wherever_the_bytes_are(cursor):
    cursor.execute("SELECT range AS n, repeat('x', if(n >= 2000, 500_000, 1)) AS s FROM range(2040)")
    batches = list(cursor.fetch_record_batch())
    assert max(batch.nbytes for batch in batches) <= 2 << 20
    table = pa.Table.from_batches(batches)
    assert table["n"].to_pylist() == list(range(2040))
    assert pa.compute.binary_length(table["s"]).to_pylist() == [1] * 2000 + [500_000] * 40


def test_a_slow_client_holds_the_rest_back_and_leaving_releases_it(raw, db):
    sql = "SELECT repeat('x', 1000) || range FROM range(100_000)"
    info = raw.query(sql)
    (job,) = json.loads(info.app_metadata)["jobs"]
    assert info.total_records == 100_000
    slow = raw.reader(info)
    slow.read_chunk()
    # In the time that another client takes to read the same, a server that buffered would have sent and released it.
    assert sum(len(chunk.data) for chunk in raw.reader(raw.query(sql))) == 100_000
    assert not is_released(db, job)
    slow.cancel()
    eventually(lambda: is_released(db, job))
    with pytest.raises(pa.ArrowInvalid, match="Run the query again"):
        raw.reader(info).read_all()


def test_closing_a_connection_releases_what_it_never_fetched(cluster, db):
    with adbc(cluster) as connection, connection.cursor() as cursor:
        cursor.adbc_execute_partitions("SELECT 'never fetched'")
        job = job_with(db, "never fetched", "succeeded")
        assert not is_released(db, job)
    eventually(lambda: is_released(db, job))


def test_the_driver_cancels_a_running_job(cursor, db):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(cursor.execute, f"{ENDLESS} -- by the driver")
        try:
            job_with(db, "by the driver", "running")
        finally:
            cursor.adbc_cancel()
        with pytest.raises(Error, match=r"(?i)cancel"):
            running.result(60)
    job_with(db, "by the driver", "cancelled")
    assert rows(cursor, "SELECT 1") == [(1,)]


def test_a_polled_query_gives_its_rows(cursor):
    cursor.adbc_statement.set_options(**{"adbc.statement.exec.incremental": "true"})
    (partition,), _ = cursor.adbc_execute_partitions("SELECT 42")
    assert cursor.adbc_statement.get_option_float("adbc.statement.exec.progress") == 1
    with cursor.connection.cursor() as reader:
        reader.adbc_read_partition(partition)
        assert reader.fetchall() == [(42,)]


def test_cancel_flight_info_stops_a_polled_query(cluster, raw, db):
    access = Access(cluster.token)
    with access.channel(cluster.address) as channel:
        call = channel.unary_unary("/arrow.flight.protocol.FlightService/PollFlightInfo")
        descriptor = command("CommandStatementQuery", pb.CommandStatementQuery(query=f"{ENDLESS} -- polled"))
        polled = pb.PollInfo.FromString(call(descriptor.serialize(), metadata=access.metadata, timeout=60))
    assert polled.HasField("flight_descriptor")
    job_with(db, "-- polled", "running")
    (answer,) = raw.act("CancelFlightInfo", pb.CancelFlightInfoRequest(info=polled.info).SerializeToString())
    assert pb.Ending.FromString(answer).status == pb.Ending.ENDED
    job_with(db, "-- polled", "cancelled")


def test_notices_come_with_the_flight_info(raw):
    (notice,) = json.loads(raw.query("SET threads = 3").app_metadata)["notices"]
    assert "threads" in notice


def test_parameters_that_are_not_valid_arrow_are_refused(raw):
    offsets = pa.array([0, 9, 2], pa.int32()).buffers()[1]
    values = pa.record_batch({"1": pa.Array.from_buffers(pa.binary(), 2, [None, offsets, pa.py_buffer(b"ab")])})
    update = command("CommandStatementUpdate", pb.CommandStatementQuery(query="SELECT ?"))
    writer, _ = raw.client.do_put(update, values.schema, raw.options)
    with pytest.raises(pa.ArrowInvalid, match="not valid Arrow"), writer:
        writer.write(values)


def test_malformed_requests_are_refused(raw):
    for descriptor, words in [
        (flight.FlightDescriptor.for_path("t"), "must be a command"),
        (flight.FlightDescriptor.for_command("SELECT 1"), "not a Flight SQL message"),
        (command("CommandPreparedStatementQuery", pb.Handle(handle=b"?")), "Prepare it again"),
    ]:
        with pytest.raises(pa.ArrowInvalid, match=words):
            raw.client.get_flight_info(descriptor, raw.options)
    with pytest.raises(NotImplementedError, match="turn autocommit on"):
        raw.act("BeginTransaction")
