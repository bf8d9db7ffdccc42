"""The parameter sets of an `executemany`, which travel in chunks. A chunk is an IPC stream with a row for each set.

Every value keeps its own type, so each column is a union.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from itertools import groupby, islice
from typing import Any

import pyarrow as pa

from cutline_common import ipc
from cutline_common.config import limits
from cutline_common.errors import QueryError
from cutline_common.sql.parameters import Parameters, from_scalar, to_array

CHUNK_ROWS = 16_384
_CHUNK_BYTES = 8 << 20
_UNION_MEMBERS = 127
_PLAIN = {type(None), bool, float, str, bytes, date}


@dataclass(frozen=True)
class Chunk:
    size: int
    columns: Sequence[Sequence[Any]]
    names: Sequence[str] | None = None  # Of named parameters.

    def set(self, at: int) -> Parameters:
        values = [column[at] for column in self.columns]
        return values if self.names is None else dict(zip(self.names, values, strict=True))


def encode(sets: Iterable[Parameters]) -> Iterator[bytes]:
    for shape, alike in groupby(sets, _shape):
        while rows := list(islice(alike, CHUNK_ROWS)):
            yield from _encoded(rows, shape)


def decode(data: bytes) -> Chunk:
    table = ipc.to_checked_table(data)
    names = table.column_names if b"named" in (table.schema.metadata or {}) else None
    try:
        columns = [[value for piece in column.chunks for value in _values(piece)] for column in table.columns]
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise QueryError(f"A parameter cannot be bound: {error}") from None
    return Chunk(len(table), columns, names)


def _shape(values: Any) -> int | tuple[str, ...]:
    if isinstance(values, tuple | list):
        return len(values)
    if isinstance(values, Mapping):
        return tuple(values)
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise QueryError(f"Give each set of parameters as a list, a tuple or a dict, not as {type(values).__name__}.")
    return len(values)


def _encoded(rows: list[Any], shape: int | tuple[str, ...]) -> Iterator[bytes]:
    named = isinstance(shape, tuple)
    names = shape if isinstance(shape, tuple) else range(1, shape + 1)
    columns = zip(*(row.values() for row in rows) if named else rows, strict=True)
    arrays = {str(name): _union(name, column) for name, column in zip(names, columns, strict=True)}
    if all(array is not None for array in arrays.values()):
        table = pa.table(arrays) if arrays else pa.table({"": pa.nulls(len(rows))}).select([])
        data = ipc.to_bytes(table.replace_schema_metadata({"named": ""}) if named and arrays else table)
        if len(data) <= _CHUNK_BYTES or len(rows) == 1:
            limits.check_parameters(len(data))
            yield data
            return
    yield from _encoded(rows[: len(rows) // 2], shape)
    yield from _encoded(rows[len(rows) // 2 :], shape)


def _union(name: object, values: Sequence[Any]) -> pa.Array | None:
    """None if the values have too many types for one."""
    members = defaultdict[object, list[Any]](list)
    kinds, offsets = [], []
    try:
        for value in values:
            if (kind := _kind(value)) is None:
                value = to_array(name, value)
                kind = value.type
            kinds.append(kind)
            offsets.append(len(alike := members[kind]))
            alike.append(value)
        if len(members) > _UNION_MEMBERS:
            return None
        children = [
            pa.concat_arrays(alike) if isinstance(kind, pa.DataType) else pa.array(alike)
            for kind, alike in members.items()
        ]
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise QueryError(f"Parameter ${name} has no SQL type: {error}") from None
    codes = dict(zip(members, range(_UNION_MEMBERS), strict=False))
    tags = pa.array([codes[kind] for kind in kinds], pa.int8())
    return pa.UnionArray.from_dense(tags, pa.array(offsets, pa.int32()), children)


def _kind(value: Any) -> object:
    """Values of one kind can be converted together, and none is changed by that. None for any other."""
    kind = type(value)
    if kind in _PLAIN or (kind is int and -(2**63) <= value < 2**63):
        return kind
    if kind is datetime:
        return kind, value.tzinfo is None
    return (kind, value.as_tuple().exponent) if kind is Decimal else None


def _values(array: pa.Array) -> list[Any]:
    if isinstance(array, pa.UnionArray) and array.type.mode == "dense":
        members = {code: _values(array.field(at)) for at, code in enumerate(array.type.type_codes)}
        return [members[code][at] for code, at in zip(array.type_codes.tolist(), array.offsets.tolist(), strict=True)]
    if pa.types.is_nested(array.type) or pa.types.is_decimal256(array.type):
        return [from_scalar(scalar) for scalar in array]
    return array.to_pylist()
