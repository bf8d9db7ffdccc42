"""Bound parameters, which travel as one row of Arrow so that they keep their types."""

import sys
from collections.abc import Mapping, Sequence
from datetime import time
from decimal import Decimal
from typing import Any

import pyarrow as pa

from cutline_common import ipc
from cutline_common.config import limits
from cutline_common.errors import QueryError

Parameters = Sequence[Any] | Mapping[str, Any] | None

_WIDE_INTEGER = pa.decimal256(76, 0)
_ZONED_TIME = pa.struct([("cutline.timetz", pa.string())])
_PLAIN_ITEMS = ({bool}, {float}, {str}, {bytes})


def encode(parameters: Parameters) -> bytes:
    if isinstance(parameters, str | bytes):
        raise QueryError("Give parameters as a list, a tuple or a dict, not as one string.")
    if parameters is None or len(parameters) == 0:
        return b""
    named = isinstance(parameters, Mapping)
    items = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters, 1)
    columns = {str(name): to_array(name, value) for name, value in items}
    data = ipc.to_bytes(pa.table(columns, metadata={"named": ""} if named else None))
    limits.check_parameters(len(data))
    return data


def decode(data: bytes) -> Parameters:
    if not data:
        return None
    row = ipc.to_checked_table(data)
    if len(row) != 1:
        raise QueryError(f"Parameters must be one row, not {len(row)}.")
    values = [from_scalar(column[0]) for column in row.columns]
    return dict(zip(row.column_names, values, strict=True)) if b"named" in (row.schema.metadata or {}) else values


def to_array(name: object, value: Any) -> pa.Array:
    try:
        return _array(value)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise QueryError(f"Parameter ${name} has no SQL type: {error}") from None


def _array(value: Any) -> pa.Array:
    """Of one value. pyarrow alone would drop a time's offset, and bring a list's items to the type of the first."""
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return pa.nulls(1)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return pa.array([Decimal(value)], _WIDE_INTEGER)
    if isinstance(value, time) and value.utcoffset() is not None:
        return pa.array([(value.isoformat(),)], _ZONED_TIME)
    if isinstance(value, dict) and value:
        return pa.StructArray.from_arrays([_array(member) for member in value.values()], list(map(str, value)))
    if isinstance(value, list | tuple) and not _is_plain(value):
        return pa.ListArray.from_arrays([0, len(value)], _union([_array(item) for item in value]))
    return pa.array([value])


def _is_plain(items: Sequence[Any]) -> bool:
    present = [item for item in items if item is not None]
    kinds = set(map(type, present))
    return not kinds or kinds in _PLAIN_ITEMS or (kinds == {int} and max(map(abs, present)) < 2**63)


def _union(items: list[pa.Array]) -> pa.Array:
    members: dict[pa.DataType, list[pa.Array]] = {}
    codes, offsets = [], []
    for item in items:
        alike = members.setdefault(item.type, [])
        codes.append(list(members).index(item.type))
        offsets.append(len(alike))
        alike.append(item)
    children = [pa.concat_arrays(alike) for alike in members.values()]
    return pa.UnionArray.from_dense(pa.array(codes, pa.int8()), pa.array(offsets, pa.int32()), children)


def from_scalar(scalar: pa.Scalar) -> Any:
    if not scalar.is_valid:
        return None
    if scalar.type == _WIDE_INTEGER:
        return int(scalar.as_py())
    if scalar.type == _ZONED_TIME:
        return time.fromisoformat(scalar[0].as_py())
    if pa.types.is_struct(scalar.type):
        return {name: from_scalar(member) for name, member in scalar.items()}
    if pa.types.is_list(scalar.type) and pa.types.is_union(scalar.type.value_type):
        return [from_scalar(item.value) if item.is_valid else None for item in scalar.values]
    return scalar.as_py()
