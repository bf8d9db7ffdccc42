"""What a table's folder holds, for a reader that knows nothing of its log."""

import deltalake
import duckdb

from tests.reading_back import below
from tests.waiting import eventually


def rows(db, sql):
    return [tuple(row.values()) for row in db.sql(sql).arrow().to_pylist()]


def data_files(folder):
    """Every file outside the log, hidden or not."""
    return {path for path in below(folder) if path.is_file() and "_delta_log" not in path.parts}


def assert_exact(folder, expected, columns="*"):
    """Soon, the folder holds just the files that its log lists, and those hold these rows."""
    listed = set(map(type(folder), deltalake.DeltaTable(folder).file_uris())) or {folder / "empty.parquet"}
    eventually(lambda: data_files(folder) == listed and not list(folder.glob(".*")), f"{folder} to be tidy", 20)
    with duckdb.connect() as duck:
        query = f"SELECT {columns} FROM read_parquet($1) ORDER BY ALL"
        assert (
            duck.execute(query, [f"{folder}/**/part-*.parquet" if expected else f"{folder}/*.parquet"]).fetchall()
            == expected
        )
