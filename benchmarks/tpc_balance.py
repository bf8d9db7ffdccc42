"""TPC-H and TPC-DS at scale 1: the answers with broadcast on and off, and how evenly the work is spread."""

from collections.abc import Iterator
from typing import Any

import pyarrow.parquet as pq

import cutline
from benchmarks.harness import Bench, Section, at_least, at_most
from benchmarks.peers import add_views, duckdb_engine
from benchmarks.tpc import has_queries, load
from tests.oracle import assert_same, most_rows_in

SPLIT_BYTES = 8 << 20
LARGE_STAGE_ROWS = 500_000


def run(bench: Bench) -> list[Section]:
    if not has_queries(bench):
        return []
    lineitem = pq.read_metadata(load(bench, "tpch", 1)[0]["lineitem"]).num_rows
    rows = []
    shuffled = {}
    for label, setting in (("on", "RESET broadcast_bytes"), ("off", "SET broadcast_bytes = 0")):
        reports = list(_reports(bench, "tpch", f"SET partitions = 8; {setting}"))
        shuffled[label] = sum(map(shuffled_bytes, reports))
        largest = at_most(100 * max(map(most_rows_in, reports)) / lineitem, 50, "%")
        rows.append((f"TPC-H, broadcast {label}: most rows read by a task, of lineitem's", largest))
        even = sum(map(_is_even, _reports(bench, "tpcds", f"SET partitions = 4; {setting}")))
        rows.append((f"TPC-DS, broadcast {label}: balanced queries, of 99", at_least(even, 95, "").replace(".00", "")))
    settings = "SET partitions = 8; SET broadcast_bytes = 0; SET key_filter_bytes = 0"
    unfiltered = sum(map(shuffled_bytes, _reports(bench, "tpch", settings)))
    rows.append(("TPC-H, broadcast off: shuffled with key filters", f"{shuffled['off'] / 1e6:,.0f} MB"))
    rows.append(("TPC-H, broadcast off: shuffled without them", f"{unfiltered / 1e6:,.0f} MB"))
    method = (
        f"Scale 1 with splits of {SPLIT_BYTES >> 20} MiB, 8 partitions for TPC-H and 4 for TPC-DS. All 121 answers are "
        f"checked against DuckDB's in each setting. A query is balanced if no stage of over {LARGE_STAGE_ROWS:,} rows "
        "gives one task more than 60% of them."
    )
    return [Section("TPC-H and TPC-DS: balance", method, ("Measure", "Result"), rows)]


def shuffled_bytes(report: dict[str, Any]) -> int:
    return sum(stage["bytes"] for stage in report["stages"] if stage["output"] != "result")


def _reports(bench: Bench, suite: str, settings: str) -> Iterator[dict[str, Any]]:
    tables, queries = load(bench, suite, 1)
    with cutline.local(executors=2, slots=1) as db, duckdb_engine(tables) as duck:
        add_views(db.sql, tables)
        db.sql(f"SET split_bytes = {SPLIT_BYTES}; {settings}")
        for name, sql in queries.items():
            result = db.sql(sql)
            assert_same(result.arrow(), duck(sql), label=f"{suite} {name}")
            yield result.report()


def _is_even(report: dict[str, Any]) -> bool:
    stages = ([task["rows_in"] for task in stage["tasks"]] for stage in report["stages"])
    return all(max(rows) <= 0.6 * sum(rows) for rows in stages if sum(rows) > LARGE_STAGE_ROWS)
