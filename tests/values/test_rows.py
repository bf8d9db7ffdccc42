"""Rows as Python values."""

import pytest

from tests.values.samples import EVERY_TYPE

BITS = """
    SELECT '01'::BIT AS b, [b, NULL] AS list, [b]::BIT[1] AS array, MAP {1: b} AS map, (1, b) AS tuple,
        {'b': b, 'x': 'x'::BLOB} AS struct, union_value(a := b) AS one_of, {'BIT': 'x'::BLOB} AS named
"""
TIMES = "SELECT TIMETZ '01:00:00+00' AS a, [a], TIMESTAMPTZ '2031-01-01 00:00:00+00' AS b, {'a': a, 'b': b}"


def assert_same_rows(twins, query):
    twins.both("SET TimeZone = 'Asia/Tokyo'")
    ours, theirs = twins.db.cursor().execute(query), twins.duck.execute(query)
    assert [column[:2] for column in ours.description] == [(name, str(type_)) for name, type_, *_ in theirs.description]
    for our_row, their_row in zip(ours.fetchall(), theirs.fetchall(), strict=True):
        assert list(map(repr, our_row)) == list(
            map(repr, their_row)
        )  # Unlike ==, it tells 1 from 1.0, and zones apart.


def test_values_and_type_names_are_duckdbs(twins, query):
    assert_same_rows(twins, query)


def test_exact_types_bring_what_arrow_cannot_hold(twins):
    twins.set(exact_types=True)
    assert_same_rows(twins, f"FROM ({EVERY_TYPE}) ORDER BY id")


@pytest.mark.parametrize("query", [BITS, TIMES, "SELECT NULL AS a, [NULL] AS a, 1::UHUGEINT"])
def test_types_that_arrow_disguises(twins, query):
    assert_same_rows(twins, query)
