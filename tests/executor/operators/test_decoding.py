"""Arrow's reader counts rows, and a task's memory is in bytes."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cutline_common.plan.scans import File, FilePart
from cutline_executor.operators.scan import decoding


@pytest.mark.parametrize(("length", "largest"), [(4, 32_768), (4092, 4096)])
def test_a_batch_has_fewer_rows_where_a_dictionary_s_strings_are_long(tmp_path, length, largest):
    strings = pa.DictionaryArray.from_arrays(np.zeros(40_000, np.int32), ["x" * length])
    pq.write_table(pa.table({"s": strings}), path := tmp_path / "t.parquet", store_schema=False)
    context = SimpleNamespace(phase=nullcontext, rows_decoded=0)
    with pq.ParquetFile(path) as file:
        rows = list(map(len, decoding._batches(FilePart(File(str(path), 0, 0), 0), file, ["s"], context)))
    assert sum(rows) == 40_000
    assert max(rows) == pytest.approx(largest, rel=0.01)
