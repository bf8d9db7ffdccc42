"""Functions that have no kernel. DuckDB runs them on the sheet, or merges their states over an unbounded frame."""

import numpy as np
import pyarrow as pa

from cutline_common.records import Column
from cutline_common.windows import PARTITION, PEERS, PIECE, ROW, STATE, Delegated, Merged
from cutline_executor.kernels.buffers import wrap
from cutline_executor.kernels.frames import enclosing
from cutline_executor.windows.frames import Carry, Evaluator, Frames
from cutline_executor.windows.relations import query
from cutline_executor.windows.sheet import Sheet
from cutline_executor.windows.workspace import Workspace


def evaluator(call: Delegated, sheet: Sheet) -> Evaluator:
    span = sheet.span(call.frame)
    columns = _arguments(call, sheet, span)
    columns[Column(PARTITION, "")] = _group_numbers(sheet.partitions, span, sheet.workspace)
    if call.frame.needs_peers:
        columns[Column(PEERS, "")] = _group_numbers(sheet.peers, span, sheet.workspace)
    own = f"{ROW} >= {sheet.own.start} AND {ROW} < {sheet.own.stop}"
    select = f"SELECT answer FROM (SELECT {ROW}, {call.sql} AS answer FROM sheet) WHERE {own} ORDER BY {ROW}"
    return _by_block(query(sheet.workspace, select, columns), sheet)


def summarise(call: Merged, columns: dict[Column, pa.Array], workspace: Workspace) -> pa.Array:
    return query(workspace, f"SELECT {call.partial} FROM sheet", columns).column(0).chunk(0)


def merging_evaluator(call: Merged, sheet: Sheet, carry: Carry) -> Evaluator:
    """Each row becomes a state, between the carried ones. Below them go rows that only ask, one for each piece of
    each frame, so that any piece is some number of rows PRECEDING and DuckDB's segment tree does the merging."""
    frames, workspace = Frames(sheet, call.frame, carry), sheet.workspace
    select = f"SELECT {call.partial} FROM sheet GROUP BY {ROW} ORDER BY {ROW}"
    states = query(workspace, select, _arguments(call, sheet, frames.span)).column(0)
    states = pa.chunked_array([*carry.before, *states.chunks, *carry.after], states.type)

    pieces = frames.piece_count
    asks = (sheet.own.stop - sheet.own.start) * pieces
    rows = len(states) + asks
    edges = workspace.empty(2 * rows, np.int64).reshape(2, rows)
    edges[:, : len(states)] = 0
    for block in sheet.blocks():
        first = len(states) + (block.rows.start - sheet.own.start) * pieces
        for index, piece in enumerate(frames.pieces(block)):
            edges[:, first + index : first + block.size * pieces : pieces] = piece
    columns = {
        Column(STATE, ""): pa.chunked_array([*states.chunks, pa.nulls(asks, states.type)]),
        Column(ROW, ""): _row_numbers(slice(0, rows), workspace),
        Column("piece_start", ""): wrap(edges[0]),
        Column("piece_stop", ""): wrap(edges[1]),
    }
    frame = f"ROWS BETWEEN {ROW} - piece_start PRECEDING AND {ROW} - piece_stop + 1 PRECEDING"
    merged = f"SELECT {ROW}, {call.combine} AS {STATE} FROM sheet WINDOW {PIECE} AS (ORDER BY {ROW} {frame})"
    merged = f"FROM ({merged}) WHERE {ROW} >= {len(states)}"
    if pieces > 1:
        joined = f"SELECT ({ROW} - {len(states)}) // {pieces} AS asker, {call.join} AS joined {merged} GROUP BY asker"
        merged = f"FROM ({joined}) AS frames({ROW}, {STATE})"
    return _by_block(query(workspace, f"SELECT {call.finish} {merged} ORDER BY {ROW}", columns), sheet)


def _arguments(call: Delegated | Merged, sheet: Sheet, span: slice) -> dict[Column, pa.Array]:
    columns = {sheet.columns[name]: sheet[name][span] for name in call.reads}
    return columns | {Column(ROW, ""): _row_numbers(span, sheet.workspace)}


def _row_numbers(span: slice, workspace: Workspace) -> pa.Array:
    count = span.stop - span.start
    return wrap(workspace.fill(count, np.int64, lambda rows: np.arange(rows.start, rows.stop) + span.start))


def _group_numbers(offsets: np.ndarray, span: slice, workspace: Workspace) -> pa.Array:
    def numbers(rows: slice) -> np.ndarray:
        return enclosing(offsets, rows.start + span.start, rows.stop + span.start).number

    return wrap(workspace.fill(span.stop - span.start, np.int64, numbers))


def _by_block(answers: pa.Table, sheet: Sheet) -> Evaluator:
    return lambda block: answers.column(0).slice(block.rows.start - sheet.own.start, block.size).combine_chunks()
