"""Numbers with units, and other people's text made safe for a terminal and fitted to its columns."""

import unicodedata
from collections.abc import Iterator, Sequence

_COUNTS = ((1, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T"), (1e15, "P"), (1e18, "E"))
_SIZES = tuple((scale, f" {prefix}B") for scale, prefix in _COUNTS)
_DURATIONS = ((1e-3, " ms"), (1, " s"), (60, " min"), (3600, " h"), (86400, " d"))


def count(value: float) -> str:
    return _scaled(value, _COUNTS) if value >= 1000 else f"{value:.0f}"


def size(value: float) -> str:
    return _scaled(value, _SIZES) if value >= 1000 else f"{value:.0f} B"


def duration(seconds: float) -> str:
    return _scaled(seconds, _DURATIONS) if seconds >= 0.1 else f"{1000 * seconds:.0f} ms"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """With an escape for each character that could end a line, move the cursor or reorder the text."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def width(text: str) -> int:
    """The most columns that printable text takes on a terminal."""
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def clip(text: str, columns: int, *, keep_end: bool = False) -> str:
    order = -1 if keep_end else 1
    text = printable(text[::order][: columns + 1][::order])
    return text if width(text) <= columns else f"{_head(text[::order], columns - 1)}…"[::order]


def cell(text: str, columns: int, *, keep_end: bool = False) -> str:
    text = clip(text, columns, keep_end=keep_end)
    return text + " " * (columns - width(text))


def wrap(text: str, columns: int) -> Iterator[str]:
    """Its lines, broken at a space where there is one near the end."""
    for line in text.split("\n"):
        rest = printable(line.rstrip())
        while rest:
            head = _head(rest, columns)
            if head != rest and (space := head.rfind(" ")) > columns // 2:
                head = head[: space + 1]
            yield head.rstrip()
            rest = rest[len(head) :]


def _head(text: str, columns: int) -> str:
    text = text[:columns]
    while (excess := width(text) - columns) > 0:
        text = text[: -((excess + 1) // 2)]
    return text


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    """Three digits, in the first unit for which they are enough."""
    scale, unit = next((each for each in units if value / each[0] < 999.5), units[-1])
    value /= scale
    return f"{value:.{(value < 99.95) + (value < 9.995)}f}{unit}"
