import numpy as np
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

ROWS = pa.table({"k": [1, 2], "the name": ["a", None]})


def fetched(cursor, sql):
    cursor.execute(sql)
    return cursor.fetchall()


@pytest.mark.parametrize("place", [{"temporary": True}, {"db_schema_name": "ingested"}])
def test_each_mode(cursor, place):
    cursor.execute("CREATE SCHEMA ingested")
    name, table = 'a "{t}', "ingested." * ("temporary" not in place) + '"a ""{t}"'
    with pytest.raises(dbapi.Error, match="does not exist"):
        cursor.adbc_ingest(name, ROWS, "append", **place)
    assert cursor.adbc_ingest(name, ROWS, "create_append", **place) == 2
    with pytest.raises(dbapi.Error, match="already exists"):
        cursor.adbc_ingest(name, ROWS, "create", **place)
    assert cursor.adbc_ingest(name, ROWS.select([1, 0]), "append", **place) == 2
    assert cursor.adbc_ingest(name, pa.table({"k": [3]}), "create_append", **place) == 1
    assert fetched(cursor, f"FROM {table}") == [(1, "a"), (2, None), (1, "a"), (2, None), (3, None)]
    assert cursor.adbc_ingest(name, pa.table({"other": [0.5]}), "replace", **place) == 1
    assert fetched(cursor, f"FROM {table}") == [(0.5,)]
    assert not [name for (name,) in fetched(cursor, "SHOW TABLES") if name.startswith("ingested ")]
    cursor.execute("DROP SCHEMA ingested CASCADE")


def test_a_large_stream_in_a_transaction(cursor, db):
    table = pa.table({"n": np.arange(1_500_000), "kind": pa.array(["a", "b", "c"] * 500_000).dictionary_encode()})
    cursor.execute("BEGIN")
    assert cursor.adbc_ingest("ingested_rows", table.to_reader(100_000)) == len(table)
    cursor.execute("ROLLBACK")
    cursor.execute("BEGIN")
    cursor.adbc_ingest("ingested_rows", table.to_reader(100_000))
    cursor.execute("COMMIT")
    assert db.sql("FROM ingested_rows").arrow() == table.cast(pa.schema({"n": pa.int64(), "kind": pa.string()}))
    db.sql("DROP TABLE ingested_rows")


def test_no_batches(cursor):
    with pytest.raises(dbapi.Error, match="no rows"):
        cursor.adbc_ingest("t", pa.Table.from_batches([], ROWS.schema), temporary=True)
    assert cursor.adbc_ingest("t", ROWS.to_batches()[0].slice(0, 0), temporary=True) == 0


def test_a_source_that_fails_writes_nothing(cursor):
    def batches():
        yield from ROWS.to_batches()
        raise ValueError("the source broke")

    cursor.adbc_ingest("t", ROWS, temporary=True)
    with pytest.raises(Exception, match="the source broke"):
        cursor.adbc_ingest("t", pa.RecordBatchReader.from_batches(ROWS.schema, batches()), "append", temporary=True)
    assert fetched(cursor, "SELECT count(*) FROM t") == [(2,)]


def test_a_batch_of_parameters_is_one_commit(cursor):
    cursor.execute("CREATE TABLE batched (k INT, v VARCHAR)")
    cursor.executemany("INSERT INTO batched VALUES (?, upper(?))", [(k, None if k % 2 else "v") for k in range(3000)])
    assert cursor.rowcount == 3000
    assert fetched(cursor, "SELECT count(*), count(v), max(v) FROM batched AT (VERSION => 1)") == [(3000, 1500, "V")]
    cursor.execute("DROP TABLE batched")
