"""The rows of a finished statement."""

import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cutline import preview
from cutline.transport.channel import ResultHandle
from cutline.transport.delivery import Delivery
from cutline.transport.read_ahead import ReadAhead
from cutline_common.errors import CutlineError
from cutline_common.proto import client_pb2 as pb

if TYPE_CHECKING:
    import pandas
    import polars

    from cutline.rows import Row, RowReader


class Result:
    """Large results stay on the executors until they are read, and are freed by `arrow()` or with this object."""

    def __init__(
        self,
        delivery: Delivery,
        job_id: str,
        schema: pa.Schema,
        parts: list[pb.Part],
        notices: list[str],
        claim: ResultHandle | None,
        ahead: ReadAhead,
    ) -> None:
        self.job_id = job_id  # Empty for a statement without rows.
        self.schema = schema
        self.notices = notices
        self.num_rows = sum(part.rows for part in parts)
        self._delivery = delivery
        self._parts = parts
        self._table: pa.Table | None = None
        self._claim = claim
        self._ahead = ahead
        self._unfetched: RowReader | None = None
        if not any(part.rows and part.HasField("output") for part in parts):
            self.arrow()

    @property
    def has_rows(self) -> bool:
        """False for statements such as SET and CREATE VIEW. True for a query, even if it found nothing."""
        return bool(self.job_id)

    def arrow(self) -> pa.Table:
        if self._table is None:
            self._table = self._delivery.gather(self.job_id, self._parts, self.schema, self._ahead)
            self._parts = []
            if self._claim and not self._unfetched:  # A fetch may still be reading from the executors.
                self._claim.release()
        return self._table

    def batches(self) -> pa.RecordBatchReader:
        """The rows in order, in bounded memory. Each call starts at the first row."""
        return pa.RecordBatchReader.from_batches(self.schema, self._batches())

    def pandas(self, *, exact: bool = False) -> "pandas.DataFrame":
        """With the types of DuckDB's `df()`, in which a decimal is a float. If `exact`, with those of `arrow()`."""
        library = _extra("pandas")
        if exact:
            return self.arrow().to_pandas(types_mapper=library.ArrowDtype)
        from cutline.typed import to_pandas  # It loads DuckDB.

        return to_pandas(self.arrow())

    def polars(self) -> "polars.DataFrame":
        library, table = _extra("polars"), self.arrow()
        for name, column in zip(table.column_names, table.columns, strict=True):
            if any(map(_has_end_of_day, column.chunks)):  # Polars would make it null.
                raise CutlineError(
                    f"Polars cannot hold the time 24:00:00, and column {name} has it. Cast it to VARCHAR."
                )
        return library.from_arrow(table)

    df = pandas
    pl = polars

    def fetchone(self) -> "Row | None":
        """The next row, with the Python values that DuckDB gives. Rows are fetched in bounded memory."""
        return self._rows().one()

    def fetchmany(self, size: int = 1) -> "list[Row]":
        return self._rows().take(size)

    def fetchall(self) -> "list[Row]":
        """The rows that have not been fetched."""
        return self._rows().take(None)

    def show(self) -> None:
        print(self)

    def report(self) -> dict[str, Any]:
        return self._delivery.report(self.job_id)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.batches().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        if not self.has_rows:
            return "Done"
        try:
            return preview.as_text(self._head(), self.num_rows)
        except CutlineError as error:
            return f"<Result of job {self.job_id}, {self.num_rows:,} rows: {error}>"

    def _repr_html_(self) -> str | None:
        try:
            return preview.as_html(self._head(), self.num_rows) if self.has_rows else None
        except CutlineError:
            return None

    def _batches(self) -> Iterator[pa.RecordBatch]:
        # As a method, this keeps the result from being released while a reader is alive.
        yield from self._source()

    def _source(self) -> Iterable[pa.RecordBatch]:
        if self._table is not None:
            return self._table.to_batches()
        return self._delivery.stream(self.job_id, self._parts, self.schema, self._ahead)

    def _rows(self) -> "RowReader":
        if self._unfetched is None:
            from cutline.rows import RowReader  # It loads DuckDB.

            self._unfetched = RowReader(self._source())
        return self._unfetched

    def _head(self) -> pa.Table:
        batches, rows = [], 0
        for batch in self._batches():
            batches.append(batch)
            rows += len(batch)
            if rows >= preview.ROWS:
                break
        return pa.Table.from_batches(batches, self.schema).slice(0, preview.ROWS)


def _has_end_of_day(array: pa.Array) -> bool:
    import pyarrow.compute as pc

    if pa.types.is_time64(array.type):
        return pc.max(array.view(pa.int64())).as_py() == 86_400 * 10 ** {"us": 6, "ns": 9}[array.type.unit]
    if "time64" not in str(array.type) or pa.types.is_union(array.type):
        return False
    return any(map(_has_end_of_day, array.flatten() if pa.types.is_struct(array.type) else [array.values]))


def _extra(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise CutlineError(f"This needs {name}: pip install 'cutline[{name}]'") from None
