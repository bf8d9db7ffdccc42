"""The DuckDB instance in which one task runs at a time."""

from pathlib import Path

import duckdb

from cutline_common.plan.stages import Shuffle, Stage
from cutline_common.plan.tasks import Task
from cutline_common.readers.database import open_database
from cutline_common.sql.quoting import literal
from cutline_common.storage.scope import Storage

# DuckDB takes a shuffled input for a single row, and cannot compare the splits of paired scans.
# So a task that has either keeps the scheduler's order of joins and aggregates.
JOIN_OPTIMIZERS = "join_order,build_side_probe_side,partial_aggregate_pushdown"


class TaskDatabase:
    def __init__(self, storage: Storage, memory: int, temp_dir: Path, config: dict[str, str]) -> None:
        self.connection = open_database(storage, threads=1, memory=memory, temp_dir=temp_dir, config=config)
        self._settings: dict[str, str] = {}

    def configure(self, task: Task, prefetch: bool | None = None) -> None:
        stage, wanted = task.context.stage, {"TimeZone": task.context.settings.timezone}
        if prefetch is not None:
            wanted["disable_parquet_prefetching"] = str(not prefetch)
        if _may_join(stage):  # Otherwise either will do, and a change would show in the time of a small task.
            shuffled = any(isinstance(each.source, Shuffle) for each in stage.inputs)
            wanted["disabled_optimizers"] = JOIN_OPTIMIZERS if shuffled or len(task.spec.partitions) > 1 else ""
        for name, value in wanted.items():
            if self._settings.get(name) != value:
                self.connection.execute(f"SET GLOBAL {name} = {literal(value)}")
                self._settings[name] = value

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self.connection.cursor()

    def close(self) -> None:
        self.connection.close()


def _may_join(stage: Stage) -> bool:
    return len(stage.inputs) != 1 or (isinstance(stage.select, str) and "JOIN" in stage.select)
