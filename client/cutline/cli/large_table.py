"""The `large` table of the h2o window benchmark, and the query that Cutline was built around."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HEADLINE = "SELECT id1, id2, id3, v2, sum(v2) OVER (ORDER BY v2 RANGE BETWEEN 3 PRECEDING AND CURRENT ROW) FROM large"

_SCHEMA = pa.schema({"id1": pa.int64(), "id2": pa.int64(), "id3": pa.int64(), "v2": pa.float64()})


def write_large(path: Path, rows: int = 10_000_000, *, group_rows: int = 250_000) -> None:
    """id1 is in 1..10, id2 in 1..10,000, id3 a permutation of 1..rows, and v2 uniform in [1, 100)."""
    random = np.random.default_rng(0)
    permutation = random.permutation(rows) + 1
    with pq.ParquetWriter(path, _SCHEMA, use_dictionary=["id1", "id2"]) as writer:
        for start in range(0, rows, group_rows):
            id3 = permutation[start : start + group_rows]
            id1, id2 = random.integers(1, 11, len(id3)), random.integers(1, 10_001, len(id3))
            writer.write_table(pa.table([id1, id2, id3, random.uniform(1, 100, len(id3))], schema=_SCHEMA))
