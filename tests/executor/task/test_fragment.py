"""What a fragment relies on DuckDB for."""

import duckdb

from cutline_executor.operators.streams import stream


def test_a_query_is_streamed_in_the_default_arrow_types():
    query = "SELECT i, i::HUGEINT AS wide, i::VARCHAR AS text FROM range(10_000_000_000) AS r(i)"
    with duckdb.connect(config={"threads": 1}) as duck:
        expected = duck.sql(f"{query} LIMIT 5000").to_arrow_table().to_batches()
        with stream(duck, query, 5000) as reader:
            assert [reader.read_next_batch()] == expected


def test_a_query_that_runs_whole_has_its_joins_ordered(db):
    """As written, the first two tables would make ten billion pairs."""
    query = """
        WITH RECURSIVE once(n) AS (SELECT 1 UNION SELECT n FROM once)
        SELECT count(*) FROM range(100000) a(x), range(100000) b(y), range(100000) c(z), once
        WHERE x = z AND y = z
    """
    result = db.sql(query)
    assert result.report()["stages"][0]["serial_reason"]
    assert result.arrow().column(0).to_pylist() == [100_000]
