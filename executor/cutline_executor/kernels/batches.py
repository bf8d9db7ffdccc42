"""Record batches put together and taken apart."""

import math
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

OFFSET_LIMIT = 2**31 - 1  # What the 32-bit offsets of a string or list column can address.


def regroup(batches: Iterable[pa.RecordBatch], max_bytes: int, row_bytes: int = 0) -> Iterator[list[pa.RecordBatch]]:
    """The same rows in order, uncopied, in groups of at most `max_bytes`, counting `row_bytes` more for each row."""
    group: list[pa.RecordBatch] = []
    held = 0
    for whole in batches:
        for batch, size in _split(whole, max_bytes, row_bytes):
            if group and held + size > max_bytes:
                yield group
                group, held = [], 0
            group.append(batch)
            held += size
    if group:
        yield group


def _split(batch: pa.RecordBatch, max_bytes: int, row_bytes: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    if batch.num_rows == 0:
        return
    size = batch.nbytes + row_bytes * batch.num_rows
    if size > max_bytes:
        size -= batch.slice(0, 0).nbytes  # Dictionaries, which cutting does not shrink.
    if size <= max_bytes or batch.num_rows == 1:
        yield batch, size
        return
    step = math.ceil(batch.num_rows / math.ceil(size / max_bytes))
    for start in range(0, batch.num_rows, step):
        # Rows differ in size, so a part may need cutting again.
        yield from _split(batch.slice(start, step), max_bytes, row_bytes)


def nulls(schema: pa.Schema, rows: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(rows, type_) for type_ in schema.types], schema=schema)


def concat(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    """One batch, in which a column that is too long for 32-bit offsets has the large form of its type."""
    if not batches:
        return nulls(schema, 0)
    if len(batches) == 1:
        return batches[0]
    return pa.concat_batches(_joinable(batches))


def with_keys_joined(batches: Sequence[pa.RecordBatch], keys: Sequence[str]) -> tuple[pa.Table, list[pa.Array]]:
    """Some rows to gather from, and their keys to sort by. Only the keys are copied."""
    table = pa.Table.from_batches(_joinable(batches))
    joined = {key: table[key].combine_chunks() if len(batches) > 1 else batches[0][key] for key in set(keys)}
    for key, column in joined.items():
        table = table.set_column(table.schema.get_field_index(key), table.field(key), column)
    return table, [joined[key] for key in keys]


def _joinable(batches: Sequence[pa.RecordBatch]) -> Sequence[pa.RecordBatch]:
    if sum(batch.get_total_buffer_size() for batch in batches) <= OFFSET_LIMIT:
        return batches
    schema = pa.schema(
        field.with_type(widen(field.type)) if sum(batch.column(i).nbytes for batch in batches) > OFFSET_LIMIT else field
        for i, field in enumerate(batches[0].schema)
    )
    return [batch.cast(schema) for batch in batches]


def widen(type_: pa.DataType) -> pa.DataType:
    """The same type with 64-bit offsets, and no views."""
    if pa.types.is_string(type_) or pa.types.is_string_view(type_):
        return pa.large_string()
    if pa.types.is_binary(type_) or pa.types.is_binary_view(type_):
        return pa.large_binary()
    if pa.types.is_map(type_):
        return pa.map_(_widen_field(type_.key_field), _widen_field(type_.item_field))
    if pa.types.is_list(type_) or pa.types.is_large_list(type_):
        return pa.large_list(_widen_field(type_.value_field))
    if pa.types.is_fixed_size_list(type_):
        return pa.list_(_widen_field(type_.value_field), type_.list_size)
    if pa.types.is_struct(type_):
        return pa.struct(map(_widen_field, type_))
    return type_


def _widen_field(field: pa.Field) -> pa.Field:
    return field.with_type(widen(field.type))


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch's columns, by position, under the schema's names and types."""
    if batch.schema.equals(schema):
        return batch
    columns = [
        # Copying a slice starts its offsets from zero again, so that they fit in 32 bits.
        column if column.type == type_ else pa.concat_arrays([column]).cast(type_)
        for column, type_ in zip(batch.columns, schema.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
