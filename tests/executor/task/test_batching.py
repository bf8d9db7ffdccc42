import duckdb
import pytest

from cutline_common.config.settings import MIB
from cutline_common.plan.records import Column
from cutline_executor.operators.streams import stream
from cutline_executor.task.batching import MOST_ROWS, VECTOR_ROWS, next_batch, rows_at_a_time

SIZE = 8 * MIB


def batches_of(values, rows):
    query = f"SELECT {', '.join(values)} FROM range({rows}) AS r(i)"
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as duck:
        columns = [Column(name, type) for name, type, *_ in duck.sql(f"DESCRIBE {query}").fetchall()]
        with stream(duck, query, rows_at_a_time(columns, SIZE)) as reader:
            batches = [(len(each), each.nbytes) for each in iter(lambda: next_batch(reader, SIZE), None)]
    assert sum(count for count, _ in batches) == rows
    return batches


@pytest.mark.parametrize(
    "values",
    [
        [f"i + {column}" for column in range(200)],
        ["repeat('x', 1000) || i"],
        ["range(i, i + 100)"],
        ["{'text': repeat('x', 1000) || i}"],
        ["CASE WHEN i < 5000 THEN '' ELSE repeat('x', 1000) END"],
    ],
    ids=["columns", "strings", "lists", "structs", "growing"],
)
def test_wide_rows_come_in_batches_of_a_bounded_size(values):
    sizes = [size for _, size in batches_of(values, 30_000)]
    assert max(sizes) <= SIZE < sum(sizes) / 2


@pytest.mark.parametrize("values", [["i", "i::DOUBLE"], ["i", "i::VARCHAR"]])
def test_narrow_rows_come_in_large_batches(values):
    assert batches_of(values, 100 * VECTOR_ROWS)[0][0] == MOST_ROWS
