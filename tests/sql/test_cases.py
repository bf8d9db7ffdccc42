"""Runs the text files in cases/ against DuckDB, with tiny files and at several partition counts.

A case starts with `## its name`. Each CREATE TABLE becomes Parquet files of two row groups. After a query may come
`-- => rows` (the right value, as Python prints it), `-- error: text` or `-- serial: part of the reason`.
A query with an ORDER BY of its own is compared in order.
"""

import re
from pathlib import Path

import pytest

import cutline
from tests.oracle import serial_reasons

CASES = [
    pytest.param(body, id=f"{path.stem}: {name}")
    for path in sorted((Path(__file__).parent / "cases").glob("*.sql"))
    for name, body in re.findall(r"^## ([^\n]*)\n(.*?)(?=^## |\Z)", path.read_text(), re.MULTILINE | re.DOTALL)
]
# Partitions and broadcast_bytes. The last leaves both to the planner.
SETTINGS = [(1, 0), (2, 1 << 20), (3, 0), (7, 0), (7, 1 << 20), (0, 1 << 20)]


def is_ordered(sql):
    while (outer := re.sub(r"\([^()]*\)", "", sql)) != sql:
        sql = outer
    return "ORDER BY" in sql


@pytest.mark.parametrize("body", CASES)
def test_case(twins, body):
    for sql, note, expected in re.findall(r"^(\w.*?);$(?:\n-- (=>|error:|serial:) ([^\n]*))?", body, re.M | re.DOTALL):
        if made := re.match(r"CREATE TABLE (\w+) AS (.*)", sql, re.DOTALL):
            table = twins.duck.sql(made[2]).to_arrow_table()
            twins.table(made[1], table, group_rows=max(1, len(table) // 6), files=3)
            continue
        if note == "=>":
            assert repr(twins.duck.execute(sql).fetchall()) == expected
        for partitions, broadcast_bytes in SETTINGS:
            twins.set(partitions=partitions, broadcast_bytes=broadcast_bytes, split_bytes=min(1, partitions))
            if note == "error:":
                with pytest.raises(cutline.QueryError, match=expected):
                    twins.db.sql(sql).arrow()
                continue
            report = twins.check(sql, ordered=is_ordered(sql), distributed=partitions > 1 and note != "serial:")
            if note == "serial:" and partitions:
                assert any(expected in reason for reason in serial_reasons(report))
