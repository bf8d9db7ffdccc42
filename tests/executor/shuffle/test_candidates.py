"""The rows that are kept ahead of a QUALIFY, against DuckDB's ranks."""

import threading

import duckdb
import pyarrow as pa
import pytest

from cutline_common.plan.ordering import SortField
from cutline_common.plan.stages import Ranged
from cutline_common.plan.windows import Top
from cutline_executor.context import TaskContext
from cutline_executor.shuffle.candidates import candidates

ROWS = """
    SELECT range AS i, 'p' || nullif(i % 13, 0) AS p, i % 2 = 0 AS q, nullif(hash(i) % 90, 3)::BIGINT - 45 AS whole,
        if(whole = 7, 'nan', whole / 4) AS float, (whole / 4)::DECIMAL(9, 2) AS exact, whole::VARCHAR AS text
    FROM range(3000)
"""


@pytest.mark.parametrize("key", ["whole", "float", "exact", "text"])
@pytest.mark.parametrize(
    ("partition", "limit", "descending"), [((), 2, False), (("p",), 1, True), (("p", "q"), 3, False)]
)
def test_just_the_best_values_stay(key, partition, limit, descending):
    with duckdb.connect() as duck:
        field = SortField(descending=descending, nulls_first=descending)
        output = Ranged(
            (*partition, key), (SortField(),) * len(partition) + (field,), True, Top(len(partition), "rank", limit)
        )
        batches = duck.sql(ROWS).to_arrow_table().to_batches(700)
        kept = pa.Table.from_batches(candidates(batches, output, TaskContext(None, duck, 1 << 30, threading.Event())))
        over = f"PARTITION BY {', '.join(partition) or 0} ORDER BY {key} {'DESC NULLS FIRST' * descending}"
        best = duck.sql(f"SELECT i FROM ({ROWS}) QUALIFY dense_rank() OVER ({over}) <= {limit} ORDER BY i").fetchall()
    assert kept["i"].to_pylist() == [i for (i,) in best]
