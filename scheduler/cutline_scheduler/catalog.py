"""The planning DuckDB, and the views in it that every connection shares and that outlive a restart."""

import threading
from collections.abc import Mapping

import duckdb

from cutline_common.storage import Storage
from cutline_scheduler.planner.binder import DISABLED_OPTIMIZERS
from cutline_scheduler.state import State

_MEMORY = 1 << 30
_VIEWS = "views"


class Catalog:
    def __init__(self, storage: Storage, state: State) -> None:
        self.storage = storage
        self.lock = threading.Lock()  # Held while a view changes, so that DuckDB and the saved copy agree.
        self._state = state
        # By folded name. Each statement defers binding, so it runs in any order and while its files are missing.
        self.views: Mapping[str, str] = {name: sql.decode() for name, sql in state.entries(_VIEWS).items()}
        self._duckdb = storage.open_duckdb(
            threads=1, memory=_MEMORY, config={"disabled_optimizers": DISABLED_OPTIMIZERS}
        )
        for statement in self.views.values():
            self._duckdb.execute(statement)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self._duckdb.cursor()

    def remember(self, name: str, statement: str) -> None:
        self._state.put(_VIEWS, name, statement.encode())
        self.views = {**self.views, name: statement}  # A new mapping, since other threads read without the lock.

    def forget(self, name: str) -> None:
        self._state.delete(_VIEWS, name)
        self.views = {other: statement for other, statement in self.views.items() if other != name}
