"""A shop's clicks, users and orders, and a market's trades and quotes, with the types and the skew of real ones."""

from pathlib import Path

import duckdb

from cutline_common.sql.quoting import literal

_MACROS = """
    CREATE MACRO draw(n, salt) AS hash(n * 64 + salt) / 2.0 ** 64;
    CREATE MACRO even(n, salt, size) AS floor(draw(n, salt) * size)::BIGINT;
    CREATE MACRO skewed(n, salt, size) AS floor(draw(n, salt) ** 3 * size)::BIGINT;
    CREATE MACRO one_of(n, salt, choices) AS choices[1 + skewed(n, salt, len(choices))];
    CREATE MACRO user_name(n) AS 'u-' || md5(n::VARCHAR)[:12];
    CREATE MACRO some_uuid(n, salt) AS md5(salt || n)::UUID;
    CREATE MACRO country(n, salt) AS chr(65 + skewed(n, salt, 8)::INT) || chr(65 + even(n, salt + 1, 5)::INT);
    CREATE MACRO moment(n, size, days) AS TIMESTAMP '2026-03-01' + to_microseconds((n / size * days * 864e8)::BIGINT);
    CREATE MACRO symbol(n) AS 'S' || skewed(n, 30, 500);
"""
# By name: its share of the rows, and its columns. `n` numbers the rows, of which there are `size`.
_TABLES = {
    "events": (
        1,
        """n AS event_id, moment(n + even(n, 1, 5000), size, 30) AS ts, user_name(skewed(n, 2, size // 20)) AS user_id,
        some_uuid(n // 4000 * 1000 + even(n, 3, 1000), 'visit') AS visit_id,
        'https://shop.example/' || one_of(n, 4, ['product', 'search', 'category', 'basket', 'help']) || '/'
            || md5(skewed(n, 5, size // 10)::VARCHAR)[:12 + even(n, 6, 2) * 16] || '?src=' || skewed(n, 7, 9) AS url,
        one_of(n, 8, ['view', 'click', 'scroll', 'add', 'buy']) AS kind, country(n, 9) AS country,
        skewed(n, 11, 5000)::INTEGER AS product_id,
        CASE WHEN draw(n, 12) < 0.3 THEN (draw(n, 13) ** 2 * 900)::DECIMAL(10, 2) END AS amount,
        -ln(1 - draw(n, 14)) * 180 AS latency""",
    ),
    "users": (
        1 / 20,
        """user_name(n) AS user_id, md5(n || 'mail')[:10] || '@mail.example' AS email, country(n, 15) AS home,
        one_of(n, 17, ['free', 'plus', 'team', 'trial']) AS plan,
        DATE '2022-01-01' + even(n, 18, 1500)::INT AS joined""",
    ),
    "orders": (
        1 / 4,
        """some_uuid(n, 'order') AS order_id, user_name(skewed(n, 19, size // 4)) AS user_id,
        some_uuid(even(n, 20, size * 2), 'visit') AS visit_id, moment(even(n, 21, size), size, 30) AS placed_at,
        one_of(n, 22, ['delivered', 'shipped', 'paid', 'returned']) AS status,
        (5 + draw(n, 23) ** 2 * 500)::DECIMAL(12, 2) AS total""",
    ),
    "trades": (
        1 / 2,
        """n AS trade_id, moment(n, size, 2) AS ts, symbol(n) AS symbol,
        round(100 + sin(n / size * 40) * 5 + draw(n, 24), 2) AS price, 1 + skewed(n, 25, 1000)::INTEGER AS shares""",
    ),
    "quotes": (
        1 / 2,
        """moment(n + 0.5, size, 2) AS ts, symbol(n + size) AS symbol,
        round(99 + sin(n / size * 40) * 5 + draw(n, 26), 2) AS bid, round(bid + draw(n, 27) / 5, 2) AS ask""",
    ),
    "outages": (
        1 / 50,
        """n AS outage_id, moment(even(n, 28, size * 50), size * 50, 30) AS began,
        began + to_microseconds((draw(n, 29) * 30 * 864e8 / size / 2)::BIGINT) AS ended""",
    ),
}
_PRODUCTS = """
    SELECT range::INTEGER AS product_id, 'Product ' || md5(range::VARCHAR)[:8] AS title,
        'department ' || even(range, 31, 25) AS department FROM range(5000)
"""


def tables(data: Path, rows: int) -> dict[str, Path]:
    """A Parquet file for each table. `events` has this many rows."""
    folder = data / f"everyday-{rows}"
    queries = {
        name: f"SELECT {columns} FROM (SELECT range AS n, {int(rows * share)} AS size FROM range({int(rows * share)}))"
        for name, (share, columns) in _TABLES.items()
    } | {"products": _PRODUCTS}
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        unfinished.mkdir(exist_ok=True)
        with duckdb.connect() as duck:
            duck.execute(f"SET enable_progress_bar = false; {_MACROS}")
            for name, query in queries.items():
                duck.execute(f"COPY ({query}) TO {literal(f'{unfinished}/{name}.parquet')}")
        unfinished.rename(folder)
    return {name: folder / f"{name}.parquet" for name in queries}
