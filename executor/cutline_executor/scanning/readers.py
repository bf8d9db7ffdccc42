"""The SQL that reads a split: a call to DuckDB's reader for each span, and one for each run of whole files."""

from collections.abc import Iterable, Iterator, Sequence

from cutline_common.files import escape
from cutline_common.quoting import identifier, literal
from cutline_common.scans import Piece, Scan, Split
from cutline_executor.scanning.rejects import RejectLog
from cutline_executor.scanning.spans import Spans

_FILE = "cutline file"  # The text readers skip a file only for a filter on a column that `filename` added.


def parquet_select(scan: Scan, split: Split) -> str:
    return " UNION ALL ".join(_parquet_run(scan, split, run) for run in _runs(scan, split))


def text_select(scan: Scan, split: Split, spans: Spans, rejects: RejectLog) -> str:
    return " UNION ALL ".join(_text_run(scan, split, run, spans, rejects) for run in _runs(scan, split))


def _runs(scan: Scan, split: Split) -> Iterator[list[Piece]]:
    run: list[Piece] = []
    for piece in split.pieces:
        if run and (piece.span or run[-1].span or scan.repeats):
            yield run
            run = []
        run.append(piece)
    yield run


def _parquet_run(scan: Scan, split: Split, run: Sequence[Piece]) -> str:
    witnesses = [] if split.witnesses == (run[0].file,) else list(split.witnesses)
    paths = [escape(file.path) for file in witnesses + [piece.file for piece in run]]
    filters = [f"file_index >= {len(witnesses)}"] if witnesses else []
    if span := run[0].span:
        filters += [f"file_row_number >= {span[0]}", f"file_row_number < {span[1]}"]
    sources: dict[int | str, str] = {position: f"column{position}" for position in range(len(scan.names))}
    # The aliases also uncover a virtual column that a real one of its name would hide.
    call = f"{_call(scan, paths, scan.options)} AS files({', '.join(sources.values())})"
    sources |= {"filename": "filename", "file_row_number": "file_row_number"}
    if _wants(scan, "file_index"):
        sources["file_index"] = _file_index(run, f"file_index::BIGINT + {1 - len(witnesses)}")
    return _select(scan, sources, call, filters)


def _text_run(scan: Scan, split: Split, run: Sequence[Piece], spans: Spans, rejects: RejectLog) -> str:
    own = [spans.name(piece) if piece.span else piece.file.path for piece in run]
    witnesses = [] if run[0].options else [file.path for file in split.witnesses]
    paths = [path if spans.owns(path) else escape(path) for path in dict.fromkeys(witnesses + own)]
    options = [*(run[0].options or scan.options), *rejects.options()]
    unread = sorted(set(witnesses) - set(own))
    filters = [f"{identifier(_FILE)} NOT IN ({_listed(unread)})"] if unread else []
    if unread or _wants(scan, "filename") or _wants(scan, "file_index"):
        options.append(f"filename = {literal(_FILE)}")
    sources: dict[int | str, str] = {position: identifier(name) for position, name in enumerate(scan.names)}
    sources["filename"] = literal(run[0].file.path) if run[0].span else identifier(_FILE)
    if _wants(scan, "file_index"):
        sources["file_index"] = _file_index(run, f"list_position([{_listed(own)}], {identifier(_FILE)})")
    return _select(scan, sources, _call(scan, paths, options), filters)


def _select(scan: Scan, sources: dict[int | str, str], call: str, filters: Sequence[str]) -> str:
    columns = ", ".join(f"{sources[source]} AS {column.name}" for column, source in scan.wanted) or "1"
    return f"SELECT {columns} FROM {call}" + (f" WHERE {' AND '.join(filters)}" if filters else "")


def _call(scan: Scan, paths: Iterable[str], options: Iterable[str]) -> str:
    return f"{scan.function}({', '.join([f'[{_listed(paths)}]', *options])})"


def _file_index(run: Sequence[Piece], place: str) -> str:
    """A row's file's index in the table, given its place in the run, from 1."""
    return f"CAST({[piece.index for piece in run]}[{place}] AS UBIGINT)"


def _wants(scan: Scan, virtual: str) -> bool:
    return any(source == virtual for _, source in scan.wanted)


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(map(literal, texts))
