"""A prepared statement, and the rows of parameters that are bound to it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.sql.parameter_sets import Chunk
from cutline_common.sql.parameters import Parameters
from cutline_scheduler.frontends.flight_sql.connections import FlightConnection
from cutline_scheduler.statements import dispatch, dml
from cutline_scheduler.statements.token_reader import split

_OVERHEAD_BYTES = 2048


@dataclass(frozen=True)
class PreparedStatement:
    """Only the text is kept. Each run sees its own values, and the files as they are then."""

    connection: FlightConnection
    sql: str
    parameters: tuple[str, ...] = ()
    bound: pa.Table | None = None

    @property
    def size(self) -> int:
        return _OVERHEAD_BYTES + len(self.sql) + (0 if self.bound is None else self.bound.nbytes)

    def rows(self) -> Iterator[Parameters]:
        """The values for each run."""
        if self.bound is None or not self.bound.num_columns:
            yield None
        else:
            yield from (chunk.set(at) for chunk in self for at in range(chunk.size))

    def as_sets(self) -> Iterable[Chunk] | None:
        """Its parameters, if it is one change of rows with several sets of them."""
        if self.bound is None or len(self.bound) < 2 or len(pieces := split(self.sql)) != 1:
            return None
        return self if dml.handler_of(pieces[0]) else None

    def __iter__(self) -> Iterator[Chunk]:
        """Columns match by name if they have the names of named parameters, or by position."""
        names, bound = self.parameters, self.bound
        assert bound is not None
        if bound.num_columns != len(names):
            raise QueryError(f"The SQL takes {len(names)} parameter value(s), and {bound.num_columns} were given.")
        if sorted(bound.column_names) == sorted(names) and not names[0].isdecimal():
            bound = bound.select(names)
        try:
            exact = pa.schema((name, _bindable(kind)) for name, kind in zip(names, bound.schema.types, strict=True))
            for batch in bound.rename_columns(names).cast(exact).to_batches(1024):
                yield Chunk(len(batch), [column.to_pylist() for column in batch.columns], names)
        except (pa.ArrowException, OverflowError, ValueError) as error:
            raise QueryError(f"A parameter cannot be bound: {error}. Bind it as text and cast that.") from None


def gives_rows(sql: str) -> bool:
    """Whether a script ends in a query, as against a write or a definition."""
    return any(map(dispatch.returns_rows, split(sql)[-1:]))


def _bindable(kind: pa.DataType) -> pa.DataType:
    """Values are bound as Python objects. The cast to this type fails where that would change one."""
    if pa.types.is_dictionary(kind):
        return _bindable(kind.value_type)
    if getattr(kind, "unit", None) == "ns":
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    if pa.types.is_map(kind) or pa.types.is_interval(kind):
        raise ValueError(f"its type is {kind}")
    if pa.types.is_struct(kind):
        return pa.struct((field.name, _bindable(field.type)) for field in kind)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(_bindable(kind.value_type))
    return kind
