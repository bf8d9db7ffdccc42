import pyarrow.parquet as pq
import pytest

import cutline
from tests.oracle import Twins


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    with cutline.local(executors=1, memory="200MB") as db, Twins(db, tmp_path_factory.mktemp("cramped")) as twins:
        twins.table("t", "SELECT n, repeat('x', 60) || n AS s FROM range(1500000) AS r(n)", group_rows=100_000)
        twins.set(broadcast_bytes=0)
        yield twins


@pytest.mark.parametrize(
    "rows",
    [
        "SELECT s, sum(n) AS n FROM (FROM t UNION ALL FROM t) GROUP BY s",  # Unique keys would need no hash table.
        "SELECT a.n, s FROM t AS a JOIN t AS b USING (s)",
    ],
)
def test_work_larger_than_memory_takes_more_partitions_or_spills(cramped, rows):
    def largest_stage(partitions):
        cramped.set(partitions=partitions)
        report = cramped.check(f"SELECT count(*), sum(hash(s, n)) FROM ({rows})", distributed=False)
        return report["stages"][-2]["tasks"]

    assert len(largest_stage(0)) > 2
    (alone,) = largest_stage(1)
    assert alone["bytes_spilled"] > 0


def test_rows_that_grow_wider_are_written_in_order_in_small_groups(cramped):
    path = cramped.folder / "growing.parquet"
    text = "CASE WHEN n < 5000 THEN '' ELSE repeat(md5(n::VARCHAR), 128) END"
    cramped.db.sql(f"COPY (SELECT n, {text} AS s FROM t WHERE n < 50000) TO '{path}' (COMPRESSION zstd)")
    assert pq.read_table(path, columns=["n"])["n"].to_pylist() == list(range(50_000))
    footer = pq.read_metadata(path)
    assert max(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups)) < 50e6
