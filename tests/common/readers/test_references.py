"""Paths are found wherever a statement can name them, and nowhere else."""

import pytest

from cutline_common.readers.database import open_database
from cutline_common.readers.locating import locate
from cutline_common.storage.scope import Storage


@pytest.mark.parametrize(
    "script",
    [
        "SELECT n /* é */ FROM\u3000{t} -- FROM {t}\n WHERE 'é' <> {t}",
        "SELECT named.n FROM {t} JOIN named: {t} USING (n)",
        "SELECT t.n FROM range(1), {t}",
        "TABLE {t}",
        "SELECT count(*) * 7 FROM (DESCRIBE {t})",
        "SELECT n FROM r: read_csv(({t})::VARCHAR, (header = true)) WITH ORDINALITY",
        "SELECT CASE (FROM {t}) WHEN 1 THEN 1 WHEN 7 THEN 7 END",
        "SELECT n" + " + 0" * 400 + " FROM {t}",
        "CREATE VIEW v (n) WITH (defer_binding) AS SELECT n AS m FROM {t}; FROM v",
        "CREATE MACRO m(a) AS a, (a, b) AS (FROM {t}); SELECT m(1, 2)",
        "CREATE MACRO m(a) AS TABLE (SELECT 1, (a) AS b), (a, b := 2) AS TABLE FROM {t}; FROM m(1, 2)",
        'CREATE MACRO m() AS TABLE SELECT 1, (FROM {t}) AS TABLE FROM range(1); SELECT "TABLE" FROM m()',
    ],
    ids=lambda script: script[:40],
)
def test_a_folder_is_found(tmp_path, script):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/a.csv").write_text("n\n7\n")
    storage = Storage((str(tmp_path),))
    with open_database(storage, threads=1) as connection:
        for sql in script.format(t=f"'{tmp_path}/t'").split(";"):
            rows = connection.execute(locate(connection, sql, storage)).fetchall()
    assert rows == [(7,)]


def test_a_statement_whose_strings_are_values_is_not_parsed():
    sql = "SELECT json_valid(a), 'x' FROM t WHERE a IN ('b', 'c/d')"
    assert locate(None, sql, Storage(unrestricted=True)) == sql
