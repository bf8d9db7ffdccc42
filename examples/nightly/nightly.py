"""Loads one day of orders from a landing folder into a sorted, partitioned Parquet table.

Running a night again replaces that day and leaves the others alone.
"""

import argparse
import os
from datetime import date

import cutline

NIGHT = """
COPY (
    WITH landed AS (
        FROM read_csv($landing, union_by_name = true, allow_empty = true, all_varchar = true)
        UNION ALL BY NAME
        FROM read_parquet($landing, union_by_name = true, allow_empty = true)
    ),
    -- Stated types keep every night's files alike, whatever that night's CSV files look like.
    typed AS (
        SELECT CAST(order_id AS BIGINT) AS order_id,
               CAST(customer AS VARCHAR) AS customer,
               CAST(replace(CAST(amount AS VARCHAR), ',', '.') AS DECIMAL(18, 2)) AS amount,
               CAST(placed_at AS TIMESTAMP) AS placed_at,
               CAST(revision AS INTEGER) AS revision
        FROM landed
    )
    SELECT *, CAST(placed_at AS DATE) AS day
    FROM typed
    WHERE day = $day
    -- An order may land more than once. Keep its latest revision, and break ties the same way each time.
    QUALIFY row_number() OVER (PARTITION BY order_id ORDER BY revision DESC, placed_at, customer, amount) = 1
    ORDER BY placed_at, order_id
) TO $table (PARTITION_BY day, OVERWRITE_PARTITIONS)
"""


def load_day(db: cutline.Connection, landing: str, table: str, day: date) -> int:
    """Returns the number of orders that the day now has."""
    result = db.sql(NIGHT, {"landing": landing, "table": table, "day": day})
    return result.arrow()["Count"][0].as_py()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("landing", help="a folder or s3:// URL with CSV and Parquet files")
    parser.add_argument("table", help="the folder or s3:// URL to write")
    parser.add_argument("day", type=date.fromisoformat, help="as in 2026-01-31")
    parser.add_argument("--scheduler", help="HOST:PORT, with its token in CUTLINE_TOKEN. Default: a local cluster")
    given = parser.parse_args()
    token = os.environ.get("CUTLINE_TOKEN")
    try:
        with cutline.connect(given.scheduler, token) if given.scheduler else cutline.local() as db:
            print(f"{given.day}: {load_day(db, given.landing, given.table, given.day)} orders")
    except cutline.CutlineError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
