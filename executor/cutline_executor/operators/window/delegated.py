"""Functions that have no kernel. DuckDB runs them on the input, or merges their states over an unbounded frame."""

import numpy as np
import pyarrow as pa

from cutline_common.keys.arrays import wrap
from cutline_common.plan.records import Column
from cutline_common.plan.windows import PARTITION, PEERS, PIECE, ROW, STATE, Delegated, Merged
from cutline_executor.kernels.frames import enclosing
from cutline_executor.operators.window.frames import Carry, Evaluator, Frames
from cutline_executor.operators.window.input import RowBlock, WindowInput
from cutline_executor.operators.window.relations import query
from cutline_executor.operators.window.scratch import Scratch, blocks


def evaluator(call: Delegated, window_input: WindowInput) -> Evaluator:
    return _by_block(_direct(call, window_input, window_input.own, window_input.span(call.frame)), window_input)


def summarise(call: Merged, columns: dict[Column, pa.Array], scratch: Scratch) -> pa.Array:
    return query(scratch, f"SELECT {call.partial} FROM window_input", columns).column(0).chunk(0)


def merging_evaluator(call: Merged, window_input: WindowInput, carry: Carry) -> Evaluator:
    """Only the partitions that straddle a cut pay for merging."""
    if window_input.head_stop > window_input.tail_start:
        return _by_block(_merged(call, window_input, window_input.own, carry), window_input)
    head, tail = (
        slice(window_input.own.start, window_input.head_stop),
        slice(window_input.tail_start, window_input.own.stop),
    )
    inner = slice(head.stop, tail.start)
    answers = _merged(call, window_input, head, Carry(before=carry.before))
    answers += _direct(call.direct, window_input, inner, inner)
    return _by_block(answers + _merged(call, window_input, tail, Carry(after=carry.after)), window_input)


def _direct(call: Delegated, window_input: WindowInput, rows: slice, span: slice) -> list[pa.Array]:
    """The answers for `rows`, whose frames lie within `span`."""
    if rows.start == rows.stop:
        return []
    columns = _arguments(call, window_input, span)
    columns[Column(PARTITION, "")] = _group_numbers(window_input.partitions, span, window_input.scratch)
    if call.frame.needs_peers:
        columns[Column(PEERS, "")] = _group_numbers(window_input.peers, span, window_input.scratch)
    wanted = f"{ROW} >= {rows.start} AND {ROW} < {rows.stop}"
    select = f"SELECT answer FROM (SELECT {ROW}, {call.sql} AS answer FROM window_input) WHERE {wanted} ORDER BY {ROW}"
    return query(window_input.scratch, select, columns).column(0).chunks


def _merged(call: Merged, window_input: WindowInput, rows: slice, carry: Carry) -> list[pa.Array]:
    """The answers for the own rows of one partition.

    Each row becomes a state, between the carried ones. Below them go rows that only ask, one for each slice of
    each frame, so that any slice is some number of rows PRECEDING and DuckDB's segment tree does the merging.
    """
    if rows.start == rows.stop:
        return []
    frames, scratch = Frames(window_input, call.frame, carry, rows), window_input.scratch
    select = f"SELECT {call.partial} FROM window_input GROUP BY {ROW} ORDER BY {ROW}"
    own_states = query(scratch, select, _arguments(call.direct, window_input, frames.span)).column(0)
    states = [*carry.before, *own_states.chunks, *carry.after]

    first_ask, slices = sum(map(len, states)), frames.slice_count
    total = first_ask + (rows.stop - rows.start) * slices
    edges = scratch.empty(2 * total, np.int64).reshape(2, total)
    edges[:, :first_ask] = 0
    for block in blocks(rows.start, rows.stop):
        first, stop = (first_ask + (row - rows.start) * slices for row in (block.start, block.stop))
        for index, frame_slice in enumerate(frames.slices(RowBlock(window_input, block))):
            edges[:, first + index : stop : slices] = frame_slice
    columns = {
        Column(STATE, ""): pa.chunked_array([*states, pa.nulls(total - first_ask, own_states.type)]),
        Column(ROW, ""): _row_numbers(slice(0, total), scratch),
        Column("piece_start", ""): wrap(edges[0]),
        Column("piece_stop", ""): wrap(edges[1]),
    }
    frame = f"ROWS BETWEEN {ROW} - piece_start PRECEDING AND {ROW} - piece_stop + 1 PRECEDING"
    merged = f"SELECT {ROW}, {call.combine} AS {STATE} FROM window_input WINDOW {PIECE} AS (ORDER BY {ROW} {frame})"
    merged = f"FROM ({merged}) WHERE {ROW} >= {first_ask}"
    if slices > 1:
        joined = f"SELECT ({ROW} - {first_ask}) // {slices} AS asker, {call.join} AS joined {merged} GROUP BY asker"
        merged = f"FROM ({joined}) AS frames({ROW}, {STATE})"
    return query(scratch, f"SELECT {call.finish} {merged} ORDER BY {ROW}", columns).column(0).chunks


def _arguments(call: Delegated, window_input: WindowInput, span: slice) -> dict[Column, pa.Array]:
    columns = {window_input.columns[name]: window_input[name][span] for name in call.reads}
    return columns | {Column(ROW, ""): _row_numbers(span, window_input.scratch)}


def _row_numbers(span: slice, scratch: Scratch) -> pa.Array:
    count = span.stop - span.start
    return wrap(scratch.fill(count, np.int64, lambda rows: np.arange(rows.start, rows.stop) + span.start))


def _group_numbers(offsets: np.ndarray, span: slice, scratch: Scratch) -> pa.Array:
    def numbers(rows: slice) -> np.ndarray:
        return enclosing(offsets, rows.start + span.start, rows.stop + span.start).number

    return wrap(scratch.fill(span.stop - span.start, np.int64, numbers))


def _by_block(chunks: list[pa.Array], window_input: WindowInput) -> Evaluator:
    answers = pa.chunked_array(chunks)
    return lambda block: answers.slice(block.rows.start - window_input.own.start, block.size).combine_chunks()
