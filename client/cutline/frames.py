"""A frame of any library as a stream of Arrow batches, each small enough to send. Only a slice is copied at a time."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from cutline_common.errors import CutlineError
from cutline_common.ipc import ENUM_LABELS

_BATCH_BYTES = 4 << 20
_PANDAS_CELLS = 1 << 20
_MANY_LABELS = 10_000
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def batches_of(data: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    pandas = sys.modules.get("pandas")
    with _explained(data):
        if pandas and isinstance(data, pandas.DataFrame):
            given = _pandas_schema(data)
            batches = (batch for rows in _pandas_slices(data) for batch in _converted(rows, given).to_batches())
        else:
            reader = pa.RecordBatchReader.from_stream(data if hasattr(data, "__arrow_c_stream__") else pa.table(data))
            given, batches = reader.schema, iter(reader)
    schema = pa.schema(map(_without_views, given))

    def sized() -> Iterator[pa.RecordBatch]:
        with _explained(data):
            for batch in batches:
                step = max(1, len(batch) * _BATCH_BYTES // max(1, batch.nbytes))
                for start in range(0, len(batch), step):
                    part = batch.slice(start, step)
                    yield from _halved(part if schema == given else part.cast(schema))

    return schema, sized()


@contextmanager
def _explained(data: Any) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, OverflowError, TypeError, ValueError) as error:
        raise CutlineError(f"Cannot make a table of this {type(data).__name__}: {error}") from None


def _halved(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The bytes may all be in a few rows."""
    if any(isinstance(type_, pa.ListViewType | pa.LargeListViewType) for type_ in batch.schema.types):
        batch = pa.concat_batches([batch])  # Otherwise every slice is sent with all the lists' items.
    if len(batch) == 1 or pa.ipc.get_record_batch_size(batch) <= 2 * _BATCH_BYTES:
        yield batch
    else:
        yield from _halved(batch.slice(0, len(batch) // 2))
        yield from _halved(batch.slice(len(batch) // 2))


def _without_views(field: pa.Field) -> pa.Field:
    """A slice of a column of views, as Polars has for text, would be sent with the whole column's bytes."""
    type_ = field.type
    if pa.types.is_struct(type_):
        type_ = pa.struct(map(_without_views, type_))
    elif pa.types.is_map(type_):
        type_ = pa.map_(_without_views(type_.key_field), _without_views(type_.item_field), type_.keys_sorted)
    elif pa.types.is_large_list(type_):
        type_ = pa.large_list(_without_views(type_.value_field))
    elif pa.types.is_list(type_) or pa.types.is_fixed_size_list(type_):
        type_ = pa.list_(_without_views(type_.value_field), getattr(type_, "list_size", -1))
    return field.with_type(type_ if isinstance(type_, pa.BaseExtensionType) else _WITHOUT_VIEWS.get(type_, type_))


def _pandas_slices(frame: Any) -> Iterator[Any]:
    step = max(1, _PANDAS_CELLS // max(1, frame.shape[1]))
    return (frame.iloc[start : start + step] for start in range(0, max(1, len(frame)), step))


def _pandas_schema(frame: Any) -> pa.Schema:
    """The type of a column of objects depends on all its values. As in DuckDB, the index is not a column."""
    first, *others = (pa.Schema.from_pandas(rows, preserve_index=False) for rows in _pandas_slices(frame))
    fields = list(first)
    for at, field in enumerate(first):
        if types := {schema.field(at).type for schema in others} - {field.type}:
            alike = [
                pa.timestamp(each.unit, "UTC") if getattr(each, "tz", None) else each for each in (field.type, *types)
            ]
            schemas = [pa.schema([field.with_type(each)]) for each in alike]
            fields[at] = pa.unify_schemas(schemas, promote_options="permissive").field(0)
    return pa.schema(map(_with_labels, fields, frame.dtypes))


def _with_labels(field: pa.Field, dtype: Any) -> pa.Field:
    """As in DuckDB, categories of text are an ENUM. Plans spell it out, so a long sorted one stays text."""
    labels = getattr(dtype, "categories", None)
    if labels is None or labels.inferred_type != "string" or labels.empty:
        return field
    if len(labels) > _MANY_LABELS and labels.is_monotonic_increasing:
        return field
    return field.with_metadata({ENUM_LABELS: json.dumps(labels.tolist())})


def _converted(rows: Any, schema: pa.Schema) -> pa.Table:
    """In a column of objects pyarrow drops a time's offset, and the time of a datetime that follows a date."""
    columns = []
    for (name, given), type_ in zip(rows.items(), schema.types, strict=True):
        columns.append(column := pa.array(given, type_, from_pandas=True))
        loose = given.dtype == object and pa.types.is_temporal(type_)
        if loose and given.dropna().tolist() != column.drop_null().to_pylist():
            raise CutlineError(f"Column {name} has values that {type_} would change. Convert them to text.")
    return pa.Table.from_arrays(columns, schema=schema)
