"""A failed cast names the user's column, and never the planner's."""

import duckdb
import pytest

from cutline import QueryError


@pytest.fixture
def prices(twins):
    twins.table("prices", "SELECT range AS id, 'n/a' AS \"Unit Price\", 1000 AS big FROM range(40)", group_rows=10)
    twins.set(partitions=2)
    return twins


def messages(twins, sql):
    with pytest.raises(duckdb.ConversionException) as theirs:
        twins.duck.execute(sql).fetchall()
    with pytest.raises(QueryError) as ours:
        twins.db.sql(sql).arrow()
    return str(ours.value), str(theirs.value).partition("\n\nLINE ")[0]


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT "Unit Price"::INT FROM prices',
        "SELECT big::TINYINT FROM prices",
        'FROM prices WHERE id = "Unit Price"',
        'SELECT id, "Unit Price"::DATE FROM prices ORDER BY id LIMIT 3',
        'FROM prices a JOIN prices b ON a.id = b."Unit Price"::INT',
        'SELECT "Unit Price"::INT FROM prices GROUP BY "Unit Price"',
        "SELECT max(big)::TINYINT FROM prices",
        'SELECT sum("Unit Price"::INT) OVER (ORDER BY id) FROM prices',
        'CREATE TEMP TABLE cast_to (a INT); INSERT INTO cast_to SELECT "Unit Price" FROM prices',
    ],
)
def test_the_message_is_duckdbs(prices, sql):
    ours, theirs = messages(prices, sql)
    assert "source column" in theirs
    assert ours == theirs


def test_a_subquerys_alias_is_named_by_what_it_stands_for(prices):
    ours, theirs = messages(prices, "SELECT top::TINYINT FROM (SELECT id, max(big) AS top FROM prices GROUP BY id)")
    assert ours == theirs.replace("column top", "column max(big)") != theirs
