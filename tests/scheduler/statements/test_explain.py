"""What EXPLAIN and EXPLAIN ANALYZE tell a person."""

import re

import pytest

import cutline
from cutline_common.sql.quoting import literal

JOIN = "SELECT sector, sum(size) AS volume FROM trades t JOIN symbols AS s ON t.symbol = s.symbol GROUP BY 1"


@pytest.fixture
def market(twins):
    symbol = "if(range % 3 = 0, '<hot>', 'S' || range % 50)"
    twins.table("trades", f"SELECT range AS id, {symbol} AS symbol, range % 7 AS size FROM range(20_000)", 4000, 5)
    twins.table("symbols", "SELECT 'S' || range % 50 AS symbol, range % 4 AS sector FROM range(500)")
    twins.set(partitions=3, split_bytes=1)
    return twins


def rows_of(text, operator):
    (rows,) = re.findall(rf"^ +([\d,]+) +[\d.]+ m?s +{re.escape(operator)}", text, re.MULTILINE)
    return int(rows.replace(",", ""))


def test_a_plan_has_the_user_s_names(market):
    plan = market.explain(f"{JOIN.replace('GROUP', 'WHERE id < 8000 GROUP')} ORDER BY volume DESC")
    for line in (
        "Scan trades AS t (2 of 5 files): id, symbol, size",
        "INNER join on t.symbol = s.symbol",
        "Partial aggregate sum(size) by sector",
        "Final aggregate sum(size) AS volume by sector",
        "range exchange on volume DESC\n",
    ):
        assert line in plan


def test_the_sides_of_a_self_join_get_their_aliases_only_if_their_columns_tell_them_apart(market):
    plan = market.explain("SELECT b.symbol FROM trades a JOIN trades b ON a.size = b.id")
    assert re.search(r"Scan trades AS a .*: size$", plan, re.MULTILINE)
    assert re.search(r"Scan trades AS b .*: id, symbol$", plan, re.MULTILINE)
    plan = market.explain("SELECT count(*) FROM trades a JOIN trades b ON a.id = b.id + 1")
    assert set(re.findall(r"Scan trades AS (\w+)", plan)) == {"trades_1", "trades_2"}


def test_each_side_of_a_self_join_has_its_own_rows(market):
    market.set(partitions=1, split_bytes=1 << 30)
    join = "FROM symbols a JOIN symbols b ON a.symbol = b.symbol WHERE b.sector = 1"
    text = market.explain(f"ANALYZE SELECT count(*) {join}")
    assert rows_of(text, "Scan symbols AS b") == 125
    assert rows_of(text, "Scan symbols AS a") > 125


def test_samples_are_called_samples(twins):
    twins.table("big", "SELECT (range % 10)::TINYINT AS k FROM range(5_000_000)", 500_000)
    assert "-> sample\n  Sample the first 65,536 rows of big," in twins.explain("SELECT count(*) FROM big GROUP BY k")
    assert "Sample 10%" in twins.explain("FROM big USING SAMPLE 10%")


@pytest.mark.parametrize("broadcast_bytes", [0, 1 << 20])
def test_a_join_that_multiplies_rows_under_an_aggregate_is_seen(market, broadcast_bytes):
    market.set(broadcast_bytes=broadcast_bytes)
    text = market.explain(f"ANALYZE {JOIN}")
    ((joined,),) = market.duck.sql("SELECT count(*) FROM trades JOIN symbols USING (symbol)").fetchall()
    assert rows_of(text, "INNER join on") == joined
    assert re.search(r"INNER join on .* <- multiplies its rows by", text)
    assert rows_of(text, "Final aggregate") == 4
    assert not re.search(r"\bc\d+_|input\d", text)


def test_an_ordinary_job_profiles_a_sample_of_the_tasks_that_join(market):
    def profiled(sql):
        return [(stage["tasks_profiled"], len(stage["tasks"])) for stage in market.check(sql)["stages"]]

    assert profiled(JOIN) == [(1, 5), (0, 3)]
    market.explain(f"ANALYZE {JOIN}")
    assert profiled("SELECT id + 1 FROM trades") == [(0, 5)]
    market.set(profile_tasks=True)
    assert profiled(JOIN) == [(5, 5), (3, 3)]


@pytest.mark.parametrize(
    ("sql", "output", "key"),
    [
        ("FROM trades ORDER BY symbol", "range", "<hot>"),
        ("FROM trades ORDER BY nullif(symbol, '<hot>')", "range", None),
        ("SELECT median(id) FROM trades GROUP BY symbol", "hash", "<hot>"),
        ("SELECT median(id) FROM trades GROUP BY nullif(symbol, '<hot>')", "hash", None),
    ],
)
def test_a_hot_key_is_named(market, sql, output, key):
    stage = market.check(sql)["stages"][0]
    assert (stage["output"], stage["hot_keys"]) == (output, [{"key": [key], "share": pytest.approx(1 / 3, abs=0.03)}])
    assert f"hot key {repr(key) if key else 'NULL'} has about 3" in market.explain(f"ANALYZE {sql}")


def test_even_keys_are_not_hot(market):
    assert market.check("SELECT median(id) FROM trades GROUP BY id % 100")["stages"][0]["hot_keys"] == []


@pytest.mark.parametrize("temporary", ["", "TEMP"])
def test_writes_really_run(market, temporary):
    writes = [
        f"CREATE {temporary} TABLE analysed AS FROM trades",
        "INSERT INTO analysed SELECT id + 20_000, symbol, size FROM analysed WHERE size = 1",
        "UPDATE analysed SET size = 9 WHERE id % 100 = 5",
        "DELETE FROM analysed WHERE size = 2",
        "MERGE INTO analysed USING (SELECT 7 AS id) USING (id) WHEN MATCHED THEN UPDATE SET size = -1",
    ]
    try:
        for sql in writes:
            market.duck.execute(sql)
            text = market.explain(f"ANALYZE {sql}")
            assert "-> write" in text
            assert ("Scan trades" if "CREATE" in sql else "Scan analysed") in text
        market.check("FROM analysed")
    finally:
        market.db.sql("DROP TABLE IF EXISTS analysed")


def test_an_analysed_write_is_part_of_its_transaction_and_copy_writes_its_file(market, tmp_path):
    market.db.sql("BEGIN; EXPLAIN ANALYZE CREATE TABLE undone AS FROM trades; FROM undone LIMIT 1; ROLLBACK")
    with pytest.raises(cutline.QueryError, match="does not exist"):
        market.db.sql("FROM undone")
    path = literal(str(tmp_path / "out.parquet"))
    assert "written to 1 file" in market.explain(f"ANALYZE COPY trades TO {path}")
    assert market.duck.sql(f"SELECT count(*) FROM {path}").fetchall() == [(20_000,)]


def test_a_plan_prints_whole(market, capsys):
    sql = "SELECT symbol, sum(size) FROM trades WHERE symbol <> '<b>\x1b' GROUP BY 1"
    plan, result = market.explain(sql), market.db.sql(f"EXPLAIN {sql}")
    result.show()
    assert capsys.readouterr().out == f"{plan}\n" == f"{result!r}\n"
    assert "'<b>\\x1b'" in plan
    assert result._repr_html_().count("\n") == plan.count("\n")
    assert "<b>" not in result._repr_html_()


def test_a_task_that_calls_python_has_operators_too(market):
    market.db.create_function("twice", lambda n: 2 * n, ["BIGINT"], "BIGINT")
    text = market.explain("ANALYZE SELECT sum(twice(id)) FROM trades WHERE id < 100")
    assert rows_of(text, "Scan trades (1 of 5 files) where id < 100") == 100
    assert "sum(twice(id))" in text
