"""The settings of a connection. A job keeps those that it was submitted with."""

from dataclasses import dataclass, field
from typing import Any

MIB = 1 << 20


def _setting(default: Any, meaning: str) -> Any:
    return field(default=default, metadata={"meaning": meaning})


@dataclass(frozen=True)
class Settings:
    partitions: int = _setting(
        0, "Partitions of every exchange. 0 sizes them from measured data, and may run a small query as one task."
    )
    split_bytes: int = _setting(
        0, "Scan bytes per task. 1 gives each row group its own task. 0 shares each scan among the cluster's slots."
    )
    broadcast_bytes: int = _setting(
        256 * MIB,
        "Largest join side to copy to every task, up to an eighth of a slot's memory. "
        "0 turns broadcast off wherever a shuffle can do the job.",
    )
    key_filter_bytes: int = _setting(
        32 * MIB, "Largest set of join keys that filters the other side ahead of its shuffle. 0 turns that off."
    )
    scatter_bytes: int = _setting(16 * MIB, "Bytes that a hash exchange gathers before it scatters them to buckets.")
    read_in_place: bool = _setting(
        True,
        "Sort, join and group straight from Parquet files that are sorted by the key, with no shuffle.",
    )
    shared_memory: bool = _setting(
        True, "Let executors and clients on one host copy rows from each other's memory, instead of through a socket."
    )
    large_serial_rows: int = _setting(1_000_000, "A stage that cannot be split and reads more rows than this is large.")
    refuse_large_serial: bool = _setting(False, "Make a large serial stage an error instead of a warning.")
    timeout_seconds: float = _setting(0.0, "Cancel a job that runs for longer than this. 0 is no limit.")
    profile_tasks: bool = _setting(
        False, "Measure the operators of every task, as EXPLAIN ANALYZE does, and not only of a sample."
    )
    exact_types: bool = _setting(
        False,
        "Deliver as text what Arrow would change (TIMETZ, BIT, INTERVAL and the like), and name each column's type in "
        "its metadata, as duckdb_type.",
    )
    timezone: str = _setting("UTC", "As in DuckDB. Executors use the connection's, never their own.")
