"""Fills a landing folder with made-up orders for 2026-01-30 and 2026-01-31, as three senders might save them."""

import argparse
from pathlib import Path

import duckdb

ORDERS = """
    CREATE TABLE orders AS
    SELECT n AS order_id,
           ['Zoë', 'José', 'Smith, Jones & Co', 'Ann "Nan" Lee'][1 + n % 4] AS customer,
           CAST(n * 37 % 10000 / 100 AS DECIMAL(18, 2)) AS amount,
           TIMESTAMP '2026-01-30' + INTERVAL (n * 7919 % 172800) SECOND AS placed_at,
           1 AS revision
    FROM range(3000) AS numbers(n)
"""
# The three overlap, and the last revises every tenth order.
SENDERS = {
    "shop.parquet": ("FROM orders WHERE order_id < 1800", "FORMAT parquet"),
    "café.csv": (
        "SELECT * REPLACE (replace(CAST(amount AS VARCHAR), '.', ',') AS amount) FROM orders WHERE order_id >= 1200",
        r"DELIMITER ';', NEW_LINE '\r\n'",
    ),
    "corrections.csv.gz": (
        "SELECT 2 AS revision, order_id, placed_at, customer, amount + 1 AS amount FROM orders WHERE order_id % 10 = 0",
        "COMPRESSION gzip",
    ),
}


def make_landing(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as connection:
        connection.execute(ORDERS)
        for name, (query, options) in SENDERS.items():
            connection.execute(f"COPY ({query}) TO ? ({options})", [str(folder / name)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    make_landing(parser.parse_args().folder)
