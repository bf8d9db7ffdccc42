"""Takes long IN lists out of the exported text, since parsing them would double the time to plan."""

import re

import duckdb
import pyarrow as pa

from cutline_scheduler.planner.logical.in_lists import LongList

LONG = 32
_NEXT_ITEM = re.compile(r"\),\s*CAST")


def extract_long_lists(sql: str) -> tuple[str, dict[str, LongList]]:
    """The text with a name in place of each list, and the lists by those names."""
    lists: dict[str, LongList] = {}
    if " IN" not in sql or len(_NEXT_ITEM.findall(sql)) < LONG - 1:
        return sql, lists
    data = sql.encode()  # The lexer counts bytes.
    starts = [start for start, _ in duckdb.tokenize(sql)]
    words = [data[start:stop].rstrip() for start, stop in zip(starts, [*starts[1:], len(data)], strict=True)]
    pieces, done = [], 0
    for first in [at + 2 for at, word in enumerate(words) if word == b"IN" and words[at + 1] == b"("]:
        values, types, end = _items(words, first)
        if len(values) >= LONG and len(types) == 1:
            name, type_ = f"list{len(lists)}_", types.pop().decode()
            items = pa.array(values, pa.binary() if type_ == "BLOB" else pa.string())
            lists[name] = LongList(name, type_, items, data[starts[first] : starts[end]].decode())
            pieces += [data[done : starts[first]], name.encode()]
            done = starts[end]
    return b"".join([*pieces, data[done:]]).decode(), lists


def _items(words: list[bytes], at: int) -> tuple[list[bytes | None], set[bytes], int]:
    """If all are like `CAST(literal AS type)`: their values, their types, and where the closing bracket is."""
    values: list[bytes | None] = []
    types = set()
    while words[at] == b"CAST":
        sign = words[at + 2] == b"-"
        word, keyword, type_, bracket, after = words[at + 2 + sign : at + 7 + sign]
        if keyword != b"AS" or bracket != b")":
            break
        if word.isdigit():
            values.append(b"-" + word if sign else word)
        elif word.startswith(b"'"):
            values.append(word[1:-1].replace(b"''", b"'"))
        elif word.startswith(b"X'"):
            values.append(bytes.fromhex(word[2:-1].decode()))
        elif word == b"NULL":
            values.append(None)
        else:
            break
        types.add(type_)
        at += 7 + sign
        if after == b")":
            return values, types, at - 1
    return [], set(), at
