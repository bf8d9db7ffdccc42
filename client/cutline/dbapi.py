"""Cutline as a PEP 249 module."""

import datetime
import re
from typing import Any, Self

from cutline import connection
from cutline.errors import CutlineWarning as Warning
from cutline.pep249.cursor import Cursor
from cutline.pep249.exceptions import (
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    translated,
)

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]

apilevel = "2.0"
threadsafety = 2  # Threads may share a connection, but not a cursor.
paramstyle = "qmark"


def connect(address: str, token: str | None = None, *, autocommit: bool = False, **options: Any) -> "Connection":
    """Takes the arguments of `cutline.connect`.

    Without `autocommit`, a statement that changes rows begins a transaction, which lasts until `commit()`.
    """
    with translated():
        return Connection(connection.connect(address, token, **options), autocommit=autocommit)


class Connection:
    def __init__(self, client: connection.Connection, *, autocommit: bool = False) -> None:
        self.client = client
        self.autocommit = autocommit
        self.closed = False

    def cursor(self) -> Cursor:
        self._check_open()
        return Cursor(self.client, self)

    def commit(self) -> None:
        self._check_open()
        with translated():
            for notice in self.client.sql("COMMIT").notices if self.client.in_transaction else ():
                if "rolled back" in notice:  # The caller must not take its rows for written.
                    raise OperationalError(notice)

    def rollback(self) -> None:
        self._check_open()
        if self.client.in_transaction:
            with translated():
                self.client.sql("ROLLBACK")

    def close(self) -> None:
        """What has not been committed is rolled back."""
        self.closed = True
        with translated():
            self.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Commits unless the block raised, and closes."""
        try:
            if not failure and not self.closed:
                self.commit()
        finally:
            self.close()

    def _check_open(self) -> None:
        if self.closed:
            raise InterfaceError("The connection is closed.")


class _TypeObject:
    """Equal to the `type_code` of each type in a family."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern, re.DOTALL)

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and bool(self._pattern.fullmatch(other)))

    __hash__ = object.__hash__


STRING = _TypeObject(r"VARCHAR|JSON|ENUM\(.*\)")
BINARY = _TypeObject("BLOB")
NUMBER = _TypeObject(r"U?(INTEGER|(TINY|SMALL|BIG|HUGE)INT)|BIGNUM|FLOAT|DOUBLE|DECIMAL\(.*\)")
DATETIME = _TypeObject(r"DATE|TIME[A-Z_ ]*")
ROWID = _TypeObject("(?!)")  # No type is one.

Binary = bytes
Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
DateFromTicks = datetime.date.fromtimestamp
TimestampFromTicks = datetime.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()
