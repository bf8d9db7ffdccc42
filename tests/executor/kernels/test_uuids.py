import duckdb
import pytest

from cutline_executor.kernels.uuids import spell


@pytest.mark.parametrize("rows", [slice(None), slice(5, 77), slice(3, 4)])
def test_uuids_are_spelled_as_duckdb_exports_them(rows):
    uuids = "SELECT CASE WHEN i % 3 > 0 THEN md5(i::VARCHAR)::UUID END AS u FROM range(200) r(i)"
    with duckdb.connect() as duck:
        (batch,) = duck.sql(f"SELECT u::BLOB, u FROM ({uuids})").to_arrow_table().to_batches()
    spelled = spell(batch[0][rows])
    spelled.validate(full=True)
    assert spelled == batch[1][rows]
