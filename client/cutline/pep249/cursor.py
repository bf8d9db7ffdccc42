"""PEP 249's cursor."""

import sys
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol, Self

import pyarrow as pa

from cutline import typed
from cutline.pep249.exceptions import InterfaceError, ProgrammingError, translated, translation
from cutline.pep249.verbs import CHANGING_ROWS, QUERYING, verbs
from cutline.result import Result
from cutline.rows import Row
from cutline_common.errors import CutlineError
from cutline_common.sql.parameters import Parameters


class Client(Protocol):
    @property
    def in_transaction(self) -> bool: ...

    def sql(self, sql: str, parameters: Parameters = None) -> Result: ...

    def executemany(self, sql: str, rows: Any) -> Result: ...


class ColumnDescription(NamedTuple):
    name: str
    type_code: str  # As DuckDB spells the type.
    display_size: None = None
    internal_size: None = None
    precision: int | None = None
    scale: int | None = None
    null_ok: None = None


class Cursor:
    """It shares its connection's settings, temporary things and transaction."""

    def __init__(self, client: Client, connection: Any) -> None:
        self.connection = connection
        self.arraysize = 1
        self.rowcount = -1
        self.description: list[ColumnDescription] | None = None
        self.result: Result | None = None  # Of the last statement.
        self._client = client
        self._closed = False
        _introduce_to_polars()

    def execute(self, operation: str, parameters: Parameters = None) -> Self:
        return self._run(operation, lambda: self._client.sql(operation, parameters))

    def executemany(self, operation: str, seq_of_parameters: Iterable[Parameters]) -> Self:
        sets = iter(seq_of_parameters)
        if first := list(islice(sets, 1)):
            return self._run(operation, lambda: self._client.executemany(operation, chain(first, sets)))
        self._check_open()
        self.result, self.description, self.rowcount = None, None, 0
        return self

    def fetchone(self) -> Row | None:
        result = self._query()
        try:  # A context manager would cost ten times what the row does.
            return result.fetchone()
        except CutlineError as error:
            raise translation(error) from error

    def fetchmany(self, size: int | None = None) -> list[Row]:
        with translated():
            return self._query().fetchmany(self.arraysize if size is None else size)

    def fetchall(self) -> list[Row]:
        with translated():
            return self._query().fetchall()

    def to_arrow_table(self) -> pa.Table:
        """All of the rows, including any that have been fetched."""
        with translated():
            return self._query().arrow()

    def to_arrow_reader(self) -> pa.RecordBatchReader:
        """The same, in bounded memory."""
        with translated():
            return self._query().batches()

    def setinputsizes(self, sizes: object) -> None:
        """Ignored, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Ignored, as PEP 249 allows."""

    def close(self) -> None:
        self._closed, self.result = True, None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row:
        if (row := self.fetchone()) is None:
            raise StopIteration
        return row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, sql: str, send: Callable[[], Result]) -> Self:
        self._check_open()
        self.result, self.description, self.rowcount = None, None, -1
        said = list(verbs(sql))
        with translated():
            if self._must_begin(said):
                self._client.sql("BEGIN")
            self.result = result = send()
            if result.schema.names == ["Count"] and not QUERYING.intersection(said[-1:]):
                self.rowcount = sum(result.arrow()["Count"].to_pylist())
            elif result.has_rows:
                self.rowcount = result.num_rows
                self.description = list(map(_column, result.schema, typed.type_names(result.schema)))
        return self

    def _must_begin(self, said: list[str]) -> bool:
        if getattr(self.connection, "autocommit", True) or self._client.in_transaction:
            return False
        return not CHANGING_ROWS.isdisjoint(said) and {"BEGIN", "START"}.isdisjoint(said)

    def _query(self) -> Result:
        if self.result is None or self.description is None:
            self._check_open()
            raise ProgrammingError("There is nothing to fetch: the cursor's last statement was not a query.")
        return self.result

    def _check_open(self) -> None:
        if self._closed:
            raise InterfaceError("The cursor is closed.")


def _column(field: pa.Field, type_: str) -> ColumnDescription:
    if type_.startswith("DECIMAL") and pa.types.is_decimal(field.type):
        return ColumnDescription(field.name, type_, precision=field.type.precision, scale=field.type.scale)
    return ColumnDescription(field.name, type_)


def _introduce_to_polars() -> None:
    """Polars asks for Arrow only from the drivers in its own list. From any other it takes rows, and guesses types."""
    if registry := sys.modules.get("polars.io.database._arrow_registry"):
        methods = {"fetch_all": "to_arrow_table", "fetch_batches": "to_arrow_reader"}
        traits = {"exact_batch_size": False, "repeat_batch_calls": False, "minimum_version": None}
        registry.ARROW_DRIVER_REGISTRY.setdefault("cutline", [methods | traits])
