"""Looks at what was written, with readers that are not Cutline's."""

import os
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from cutline_common.sql.quoting import literal


def q(path):
    return literal(str(path))


def below(folder, pattern="*"):
    """Like `rglob`, which fails if a running cluster deletes a folder during the walk."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files)
    return [path for path in paths if path.relative_to(folder).match(pattern)]


def everything(folder):
    """Every file and folder, hidden ones too."""
    return sorted(str(path.relative_to(folder)) for path in below(folder))


def data_files(folder):
    return sorted(path for path in below(folder) if path.is_file())


def column(folder, name):
    """Its values in the order of the files' names, on which DuckDB and pyarrow must agree."""
    with duckdb.connect() as duck:
        values = [value for (value,) in duck.sql(f"SELECT {name} FROM {q(f'{folder}/**/*.parquet')}").fetchall()]
    assert pq.read_table(folder)[name].to_pylist() == values
    return values


def assert_tidy(folder):
    """No staged file, hidden folder or empty folder is left."""
    for path in below(folder):
        assert not path.name.startswith("."), path
        assert any(path.iterdir()) if path.is_dir() else path.suffix != ".staged", path


def count(result):
    return result.arrow()["Count"][0].as_py()


def rows(result):
    return [tuple(row.values()) for row in result.arrow().to_pylist()]


def writers(result):
    """How many tasks the stage that wrote had."""
    return len(result.report()["stages"][-1]["tasks"])
