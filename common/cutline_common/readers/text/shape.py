"""What the first rows of a CSV file show: its delimiter, its width, and any title above its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from cutline_common.readers.text.calls import DELIMITER, ReaderCall

_ROWS = 200
_TITLE_ROWS = 12
_VALUE = re.compile(r"\s*[-+(]?[$€£]?\d[-+\d.,:/ TZ]*[%)]?\s*|true|false", re.I)  # A number, a date or a truth value.
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "?")  # Among numbers, these name no column.
_PLACES_HEADER = ("skip", "names", "column_names", "comment")

Row = list[str]


@dataclass(frozen=True)
class Shape:
    delimiter: str = ","
    width: int = 1  # The fields of most rows.
    title_lines: int = 0  # Above the header.
    header_end: int = 0  # The line on which the header ends.
    padded_title: bool = False  # DuckDB would take it for the header. It skips a narrower title itself.
    maybe_title: bool = False  # The first row is a title, or else a header that names one column.
    ragged: bool = False
    bare_row: bool = False  # Some row holds delimiters only.
    mixed_line_ends: bool = False
    total_row: bool = False  # The last row starts with the word Total.


def shape_of(head: bytes, call: ReaderCall) -> Shape:
    text = head[: 1 << 16].decode("latin-1")  # Every sign that matters is ASCII.
    stated = call.option(*DELIMITER)
    delimiters = [str(stated).replace("\\t", "\t")] if stated else list(",;\t|")
    shapes = [_shape(text, head, each, call) for each in delimiters if len(each) == 1 and each in text and each != " "]
    return max(shapes, key=lambda scored: scored[0])[1] if shapes else Shape()


def blank_lines(text: bytes, shape: Shape, call: ReaderCall) -> Iterator[tuple[int, int]]:
    """Where the spaces are on lines that hold nothing else. In a file of one column they are a value."""
    if shape.width > 1:
        yield from _lines(text, b" +" if shape.delimiter == "\t" else rb"[ \t]+", shape.delimiter, call)


def mixes_line_ends(head: bytes, shape: Shape, call: ReaderCall) -> bool:
    """DuckDB refuses such a file, as when two were joined."""
    if head.count(b"\r\n") in (0, head.count(b"\n")):
        return False
    whole_rows = _outside_values(head, rb"(\r?\n)", shape.delimiter, call)
    return len({stop - start for start, stop in whole_rows}) > 1


def carriage_returns(text: bytes, shape: Shape, call: ReaderCall) -> Iterator[tuple[int, int]]:
    return _outside_values(text, rb"(\r)(?=\n)", shape.delimiter, call)


def _lines(text: bytes, content: bytes, delimiter: str, call: ReaderCall) -> Iterator[tuple[int, int]]:
    """The lines, but for the first, that match a pattern and are not inside a value."""
    line = rb"\n(%b)(?=\r?\n|\r?\Z)" % content
    return _outside_values(text, line, delimiter, call) if re.search(line, text) else iter(())


def _outside_values(text: bytes, pattern: bytes, delimiter: str, call: ReaderCall) -> Iterator[tuple[int, int]]:
    """Where the pattern's group matches, outside quotes, escapes and comments."""
    sign = re.escape(delimiter.encode())
    quote, escape, comment = (
        re.escape(str(call.option(name, default=default)).encode())
        for name, default in (("quote", '"'), ("escape", ""), ("comment", ""))
    )
    escaped = rb"%b.|" % escape if escape not in (quote, b"") else b""
    skipped = escaped
    if quote:
        # DuckDB may sniff single quotes, or a backslash as the escape. Such a value counts if it fills its field.
        sniffed = [] if call.states("quote") else [rb"'(?:[^'\\]++|\\.|'')*+'"]
        sniffed += [] if call.states("escape") else [rb"%b(?:[^%b\\]++|\\.)*+%b" % (quote, quote, quote)]
        values = [rb"%b(?=[%b\r\n]|\Z)" % (value, sign) for value in sniffed]
        values.append(rb"%b(?:%b[^%b]|%b%b)*+(?:%b|\Z)" % (quote, escaped, quote, quote, quote, quote))
        skipped = rb"(?<![^\n%b]) ?(?:%b)|" % (sign, b"|".join(values))
    if comment:
        skipped += rb"%b[^\r\n]*|" % comment
    return (match.span(1) for match in re.finditer(skipped + pattern, text, re.S) if match[1])


def _shape(text: str, head: bytes, delimiter: str, call: ReaderCall) -> tuple[tuple[int, int], Shape]:
    quote = str(call.option("quote", default='"'))[:1]
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, quotechar=quote or None)
    rows, ends = list[Row](), [0]
    with suppress(csv.Error):  # DuckDB says what is wrong with the file.
        for row in islice(reader, _ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    if len(head) > len(text) and len(rows) < _ROWS:
        del rows[-1:]
    widths = Counter(len(row) for row in rows if len(row) > 1 or _filled(row))
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    if width == 1:
        return (0, 0), Shape()
    if call.states(*_PLACES_HEADER) or not call.option("header", default=call.option("auto_detect", default=True)):
        header, sure = 0, True
    else:
        header, sure = (_row_of_names(rows, call), True) if call.states("columns") else _header(rows, width, call)
    body = rows[header if sure else 0 :]
    bare = any(
        _lines(head[_offset(head, ends[header]) :], re.escape(delimiter.encode() * (width - 1)), delimiter, call)
    )
    ragged = any(len(row) != width for row in body if _filled(row))
    # Given its columns, DuckDB skips no title at all.
    padded = sure and any(call.columns or len(row) >= width or (row and not _filled(row)) for row in rows[:header])
    title_lines = ends[header] if sure else 0
    return (widths[width], width), Shape(
        delimiter, width, title_lines, ends[header + 1], padded, not sure, ragged, bare
    )


def _offset(head: bytes, lines: int) -> int:
    return sum(map(len, head[: 1 << 16].splitlines(keepends=True)[:lines]))


def _row_of_names(rows: list[Row], call: ReaderCall) -> int:
    """The file may have no header, so only the very names of the stated columns show that a title is above one."""
    names = [name.encode().decode("latin-1").lower() for name in call.columns]
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        if [field.strip().lower() for field in row] == names:
            return at
        if _filled(row) > max(1, len(names) // 2):
            break
    return 0


def _header(rows: list[Row], width: int, call: ReaderCall) -> tuple[int, bool]:
    """The row of the header, and whether that is sure. A spreadsheet pads a title to the width of its table."""
    index = next((at for at, row in enumerate(rows[:_TITLE_ROWS]) if _filled(row) > max(1, width // 2)), 0)
    above, names, below = rows[:index], rows[index], rows[index + 1 :]
    if any(_filled(row) > 1 and len(row) < width for row in above) and _filled(above[-1]):
        return 0, True  # Short rows of data, perhaps.
    if len(names) != width or any(_VALUE.fullmatch(name) for name in names[:1]) or not below:
        return 0, True
    if not any(len(row) >= width and _filled(row) for row in above):
        return index, True
    titles = [row for row in above if _filled(row)]
    if any(not row[0].strip() or _VALUE.fullmatch(row[0]) for row in titles[:1]):
        return 0, True  # A header with an unnamed index, or a row of data.
    stated = call.option("nullstr", "null", default=[])
    nulls = {*_MISSING, *(str(each).lower() for each in (stated if isinstance(stated, list) else [stated]))}
    columns = [[row[at] for row in below if len(row) == width and row[at].strip()] for at in range(width)]
    typed = [at for at, values in enumerate(columns) if values and all(map(_VALUE.fullmatch, values))]
    if typed:
        is_header = any(names[at].strip().lower() not in nulls and not _VALUE.fullmatch(names[at]) for at in typed)
        return (index if is_header else 0), True
    return index, not _filled(above[-1]) or above[0][:1] == ["sep="]


def _filled(row: Row) -> int:
    return sum(bool(field.strip()) for field in row)
