"""Divides a Parquet table into blocks of neighbouring row groups, if statistics show few blocks that overlap.

Those of integers and times are true bounds. Any others only choose: a survey of the keys then checks the choice.
"""

from collections.abc import Sequence

import msgspec

from cutline_common.config.settings import MIB
from cutline_common.keys.arrays import values_of
from cutline_common.keys.overlap import nearly_disjoint
from cutline_common.plan.ordering import SortField
from cutline_common.plan.records import Column
from cutline_common.plan.scans import Split
from cutline_common.plan.stages import Block
from cutline_common.readers.abridging import MANY_FILES
from cutline_common.readers.sandbox import side_cursor
from cutline_common.sql.types import SqlType
from cutline_scheduler.sources.formats.footers import read_footers
from cutline_scheduler.sources.formats.parquet import ParquetFormat
from cutline_scheduler.sources.pruning import TEXT_ROWS
from cutline_scheduler.sources.splits import Sharing
from cutline_scheduler.sources.table import Conditions, Table, Wanted

_BLOCK_WORK = 4 * MIB  # Each block is a query of its own.
_BLOCKS_A_TASK = 8
_MOST_BLOCKS = 8192  # Every executor is sent the list.
_SAMPLED_FILES = 16
_TIMES = ("DATE", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP WITH TIME ZONE")
_ENDS = f"""
SELECT block, unnest([min(low), CASE WHEN count(high) = count(*) THEN max(high) END]) FROM (
    SELECT cells[1]::INTEGER AS block, TRY_CAST(cells[2] AS {{0}}) AS low, TRY_CAST(cells[3] AS {{0}}) AS high
    FROM ({TEXT_ROWS})
) GROUP BY block
"""


def ordered_blocks(
    table: Table, wanted: Wanted, conditions: Conditions, key: str, tasks: int, most_bytes: int
) -> tuple[Block, ...]:
    """The blocks in the table's order, or none. `key` is one of `wanted`, and `most_bytes` limits a block."""
    at, files = wanted[key], table.snapshot.files
    if not isinstance(at, int) or not isinstance(table.snapshot.format, ParquetFormat):
        return ()
    if not 0 < len(files) <= _MOST_BLOCKS:
        return ()
    if len(files) > MANY_FILES and not _begins_in_order(table, wanted, conditions, table.columns[at]):
        return ()
    work = table.work(wanted.values())
    count = min(max(_BLOCKS_A_TASK * tasks, work // min(_BLOCK_WORK, most_bytes // 2 + 1)), _MOST_BLOCKS // 2)
    # A block that spans files is wide if they are listed out of order. Single row groups may still do.
    for stored in dict.fromkeys((sum(each.file.size for each in files) // count + 1, 1)):
        blocks = table.splits(wanted, conditions, Sharing(stored, tasks))
        # With fewer blocks than tasks, several would decode each.
        enough = max(2, tasks) <= len(blocks) <= _MOST_BLOCKS
        if not enough or max(each.rows for each in blocks) * work > most_bytes * table.rows:
            return ()
        if found := _if_disjoint(blocks, table.columns[at], table):
            return found
        if all(len(block.parts) == 1 for block in blocks):
            break
    return ()


def _begins_in_order(table: Table, wanted: Wanted, conditions: Conditions, column: Column) -> bool:
    """A look at the first files, which spares opening all those of a table that is not sorted."""
    parts = table.whole(wanted, conditions).parts[:_SAMPLED_FILES]
    return bool(parts and _if_disjoint([Split((part,)) for part in parts], column, table))


def _if_disjoint(blocks: Sequence[Split], column: Column, table: Table) -> tuple[Block, ...]:
    storage, format = table.storage, table.snapshot.format
    assert isinstance(format, ParquetFormat)
    files = list({part.file: None for block in blocks for part in block.parts})
    chunks = {
        file: list(format.chunks(footer, column))
        for file, footer in zip(files, read_footers(files, storage), strict=True)
    }
    cells, doubtful = [], False
    for number, block in enumerate(blocks):
        for part in block.parts:
            start, stop = part.span or (0, None)
            for chunk in (each for row, each in chunks[part.file] if start <= row and (stop is None or row < stop)):
                if chunk is None or (chunk.nulls != chunk.rows and None in (chunk.least, chunk.greatest)):
                    return ()
                doubtful |= chunk.nulls != 0
                cells.append((str(number), chunk.least, None if chunk.nulls else chunk.greatest))
    with side_cursor(storage) as cursor:
        ends = cursor.sql(_ENDS.format(column.type), params=[msgspec.json.encode(cells).decode()]).to_arrow_table()
    numbers, keys = (each.combine_chunks() for each in ends.columns)
    if not nearly_disjoint([keys], (SortField(),)):
        return ()
    if doubtful or keys.null_count or not are_true_bounds(blocks, column, table):
        return tuple(map(Block, blocks))
    bounds = dict(zip(numbers.to_pylist()[::2], map(tuple, values_of(keys).reshape(-1, 2).tolist()), strict=True))
    return tuple(Block(block, bounds.get(number)) for number, block in enumerate(blocks))


def are_true_bounds(blocks: Sequence[Split], column: Column, table: Table) -> bool:
    """A float's statistics leave out NaN, and a string's may be cut short."""
    type_, snapshot = SqlType.parse(column.type), table.snapshot
    counts = (type_.is_integer and type_.survives_arrow) or type_.kind in _TIMES
    if not counts or column.name in snapshot.partition_columns:
        return False
    return None not in snapshot.bounds(column, sorted({part.index for block in blocks for part in block.parts}))
