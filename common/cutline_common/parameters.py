"""Bound parameters, which travel as one row of Arrow so that they keep their types."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from cutline_common import ipc, limits
from cutline_common.errors import QueryError

Parameters = Sequence[Any] | Mapping[str, Any] | None

_WIDE_INTEGER = pa.decimal256(76, 0)


def encode(parameters: Parameters) -> bytes:
    if isinstance(parameters, str | bytes):
        raise QueryError("Give parameters as a list, a tuple or a dict, not as one string.")
    if parameters is None or len(parameters) == 0:
        return b""
    named = isinstance(parameters, Mapping)
    items = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters, 1)
    columns = {str(name): _column(name, value) for name, value in items}
    data = ipc.to_bytes(pa.table(columns, metadata={"named": ""} if named else None))
    limits.check_size("The parameters' size", len(data), limits.PARAMETER_BYTES, "Use a registered table or a file.")
    return data


def decode(data: bytes) -> Parameters:
    if not data:
        return None
    row = ipc.to_checked_table(data)
    if len(row) != 1:
        raise QueryError(f"Parameters must be one row, not {len(row)}.")
    values = [int(column[0].as_py()) if column.type == _WIDE_INTEGER else column[0].as_py() for column in row.columns]
    return dict(zip(row.column_names, values, strict=True)) if b"named" in (row.schema.metadata or {}) else values


def _column(name: object, value: Any) -> pa.Array:
    try:
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            return pa.array([Decimal(value)], _WIDE_INTEGER)
        return pa.array([value])
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise QueryError(f"Parameter ${name} has no SQL type: {error}") from None
