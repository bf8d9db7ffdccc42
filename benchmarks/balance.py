"""How evenly each family of windows shares its rows among many tasks, and how many rows it borrows."""

from benchmarks import h2o
from benchmarks.harness import Bench, Section, at_most

PARTITIONS = (8, 32, 128)
SCAN_TASKS = 40
TARGET = 1.25
TENANT = "PARTITION BY if(id1 <= 8, 0, id2)"
FAMILIES = {
    "Ranks": "rank() OVER (ORDER BY v2), dense_rank() OVER (ORDER BY v2)",
    "Row numbers, key 80% one value": "row_number() OVER (ORDER BY if(id1 <= 8, 0, id3))",
    "Row numbers, key 80% NULL": "row_number() OVER (ORDER BY if(id1 <= 8, NULL, id3))",
    "`lag` and `lead`": "lag(v2) OVER (ORDER BY id3), lead(v2, 10) OVER (ORDER BY id3)",
    "Fill forward": "last_value(if(id2 = 1, v2, NULL) IGNORE NULLS) OVER (ORDER BY id3 ROWS UNBOUNDED PRECEDING)",
    "`ROWS 100 PRECEDING`": "avg(v2) OVER (ORDER BY id3 ROWS 100 PRECEDING)",
    "`GROUPS 2 PRECEDING`, 10,000 groups": "sum(v2) OVER (ORDER BY id2 GROUPS 2 PRECEDING)",
    "`RANGE` over 3% of the keys": "sum(v2) OVER (ORDER BY v2 RANGE 3 PRECEDING)",
    "Running sum": "sum(v2) OVER (ORDER BY id3)",
    "Running sum, 10,000 partitions": "sum(v2) OVER (PARTITION BY id2 ORDER BY id3)",
    "Running sum, one tenant with 80%": f"sum(v2) OVER ({TENANT} ORDER BY id3)",
    "Whole partitions, one for each row": "sum(v2) OVER (PARTITION BY id3)",
}


def run(bench: Bench) -> list[Section]:
    rows = 1_000_000 if bench.quick else 10_000_000
    lines = []
    with h2o.split_cluster(bench, rows, SCAN_TASKS) as (db, _):
        for family, windows in list(FAMILIES.items())[:: 6 if bench.quick else 1]:
            line = [family]
            for partitions in PARTITIONS:
                db.sql(f"SET partitions = {partitions}")
                tasks = db.sql(f"SELECT {windows} FROM large").report()["stages"][-1]["tasks"]
                largest = max(task["rows_out"] for task in tasks) / (rows / partitions)
                borrowed = sum(task["rows_borrowed"] for task in tasks) / rows
                line += [at_most(largest, TARGET), f"{borrowed:.2%}"]
            lines.append(line)
    method = (
        f"Windows over {rows:,} rows that {SCAN_TASKS} tasks scan. *Largest* is the most rows that a task of the "
        "window's stage emits, over an even share. *Borrowed* is the rows that all its tasks read outside their own "
        "ranges, over the table's. These are counts from real jobs, so they do not depend on the number of cores."
    )
    header = [f"{partitions}: {measure}" for partitions in PARTITIONS for measure in ("largest", "borrowed")]
    return [Section("Balance of windows", method, ["Window", *header], lines)]
