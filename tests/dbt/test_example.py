"""examples/dbt, as its README runs it."""

import shutil
from pathlib import Path

from tests.client.command import CUTLINE, environment
from tests.deploy.checkout import ROOT, call
from tests.oracle import assert_same

BARS = """
    SELECT symbol, ts::DATE AS day, first(price ORDER BY ts) AS open, last(price ORDER BY ts) AS close,
        sum(size)::BIGINT AS volume
    FROM trades GROUP BY ALL
"""
SECTORS = """
    SELECT sector, day, sum(size)::BIGINT AS volume_to_date
    FROM trades JOIN symbols USING (symbol) JOIN (SELECT DISTINCT ts::DATE AS day FROM trades) ON ts::DATE <= day
    GROUP BY ALL
"""
HISTORY = """
    SELECT symbol, price, ts AS dbt_valid_from, lead(ts) OVER (PARTITION BY symbol ORDER BY ts) AS dbt_valid_to
    FROM seen
"""


def test_two_builds_leave_duckdbs_rows(twins, tmp_path):
    db, duck = twins.db, twins.duck
    project = shutil.copytree(ROOT / "examples/dbt", tmp_path / "project", ignore=shutil.ignore_patterns("target"))
    duck.execute(f"CREATE TABLE symbols AS FROM '{project}/seeds/symbols.csv'")
    duck.execute("CREATE TABLE seen (symbol VARCHAR, price DECIMAL(9, 2), ts TIMESTAMP)")
    trades = (project / "models/trades.sql").read_text()
    for hours in (30, 60):
        dbt = Path(CUTLINE).with_name("dbt")
        said = call(dbt, "build", "--vars", f"hours: {hours}", cwd=project, env=environment(db))
        assert "PASS=8 WARN=0 ERROR=0" in said
        duck.execute("CREATE OR REPLACE VIEW trades AS " + trades.replace("{{ var('hours') }}", str(hours)))
        duck.execute("INSERT INTO seen SELECT symbol, price, ts FROM trades ORDER BY ts DESC LIMIT 3")
        for ours, theirs in {
            "FROM market.symbols": "FROM symbols",
            "FROM market.daily_bars": BARS,
            "FROM market.sector_volume": SECTORS,
            "SELECT symbol, price, dbt_valid_from, dbt_valid_to FROM market.last_prices": HISTORY,
        }.items():
            assert_same(db.sql(ours).arrow(), duck.sql(theirs).to_arrow_table(), label=ours)
    assert "merge into" in (project / "target/run/market/models/daily_bars.sql").read_text()
    comments = db.sql("SELECT comment FROM duckdb_columns() WHERE table_name = 'daily_bars' AND comment NOTNULL")
    assert comments.fetchall() == [("The price of the day's last trade.",)]
    db.sql("DROP SCHEMA market CASCADE")
