"""What a statement's handler is given, and what it may answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.sql.parameters import Parameters
from cutline_common.sql.quoting import fold
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.jobs.requests import Finisher
from cutline_scheduler.plans import Capacity, Plan


@dataclass(frozen=True)
class Rows:
    """An answer that is already here."""

    table: pa.Table


@dataclass(frozen=True)
class Work:
    """A job to submit. After a restart, the scheduler gives `sql` to the handlers again to get the same work."""

    sql: str
    plan: Plan
    schema: pa.Schema  # Of the client's result, which is the finisher's table if there is one.
    finisher: Finisher | None = None
    analyzed: Callable[[dict[str, Any]], None] | None = None  # With it, every task is profiled, and it gets the report.


Answer = Rows | Work | None


@dataclass(frozen=True)
class JobAccess:
    """Lets a handler, on its own thread, wait for a job that its answer depends on."""

    capacity: Callable[[], Capacity]
    collect: Callable[[Work], pa.Table]  # Runs it and returns its rows.
    run: Callable[[Work], object]  # Runs it and leaves its rows.
    stopping: Callable[[], bool] = lambda: False  # Whether the statement has been cancelled.


@dataclass(frozen=True)
class Statement:
    sql: str
    parameters: Parameters
    session: SessionState
    cluster: JobAccess
    notices: list[str] = field(default_factory=list)

    def with_sql(self, sql: str) -> "Statement":
        return replace(self, sql=sql)

    def check_cancelled(self) -> None:
        if self.cluster.stopping():
            raise QueryError("The statement was cancelled.", ErrorKind.CANCELLED)

    def values(self, names: frozenset[str]) -> dict[str, Any] | None:
        """The values of these parameters. A mapping may hold more, so that one serves a whole script."""
        if isinstance(self.parameters, Mapping):
            given = {fold(name): value for name, value in self.parameters.items()}
        else:
            given = {str(number): value for number, value in enumerate(self.parameters or (), 1)}
        if missing := sorted(name for name in names if fold(name) not in given):
            raise QueryError(f"No value was given for parameter {', '.join(f'${name}' for name in missing)}.")
        return {name: given[fold(name)] for name in names} or None
