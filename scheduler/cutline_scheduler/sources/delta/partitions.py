"""Partition values, which a Delta table keeps as text in its log and not in its files."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.sql.types import SqlType
from cutline_scheduler.sources.lake.table import FileLayout, StoredField, blob_text

_NOT_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}


def check_partitioning(layout: FileLayout) -> None:
    for field in layout.fields:
        if field.name in layout.left_out and (SqlType.parse(field.type).is_nested or field.type in ("BLOB", "VARIANT")):
            raise QueryError(f"Cannot write a Delta table that is partitioned by {field.name}, of type {field.type}")
    if len(layout.left_out) == len(layout.fields):
        raise QueryError("A Delta table needs a column that it is not partitioned by")


def logged_value(value: object, field: StoredField) -> str | None:
    refusal = f"The partition column {field.name} of a Delta table cannot hold"
    match value:
        case None:
            return None
        case "":
            raise QueryError(f"{refusal} an empty string, since Delta reads that as NULL")
        case datetime() if value.replace(tzinfo=None) in (datetime.min, datetime.max):
            raise QueryError(f"{refusal} an infinite timestamp")
        case datetime():
            moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            if field.type == "TIMESTAMP":
                return moment.isoformat(" ", "microseconds")
            return f"{moment.isoformat('T', 'microseconds')}Z"
        case bool():
            return str(value).lower()
        case float():
            return _NOT_FINITE.get(repr(value), repr(value))
        case Decimal():
            return f"{value:f}"
        case str() if field.type != "VARCHAR":  # DuckDB gives text for a date that Python lacks.
            raise QueryError(f"{refusal} {value}")
        case int() | str() | date():
            return str(value)
    raise QueryError(f"{refusal} {value!r}")


def partition_texts(values: pa.ChunkedArray) -> list[str | None]:
    """As DuckDB casts them back."""
    if values.type in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return [None if data is None else blob_text(data) for data in values.to_pylist()]
    if pa.types.is_timestamp(values.type) and values.type.tz:
        texts = values.cast(pa.timestamp(values.type.unit)).cast(pa.string()).to_pylist()
        return [text and f"{text}+00" for text in texts]
    return list(values.cast(pa.string()).to_pylist())
