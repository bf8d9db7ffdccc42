"""What the text of a path tells: its scheme, its format, its wildcards, and whether it is hidden."""

import os
import re
from collections.abc import Iterable

from cutline_common.plan.scans import Format

HIDDEN = re.compile(r"/(\.|_[^/=]*(/|$))")
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}

_FILE_SCHEME = re.compile(r"^file:(//(localhost(?=/))?|(?=/))", re.I)
_SCHEME = re.compile(r"(?!file:)[a-z][\w+.-]*://", re.I)
_EXTENSION = re.compile(r"\.(?:(?P<parquet>parquet)|(?P<csv>[ct]sv)|(?P<json>jsonl?|ndjson))(?:\.gz|\.zst)?$", re.I)
_WILDCARD = re.compile(r"[*?\[]")
_FIXED = re.compile(r"(?:\[[*?\[]\]|[^*?\[\\])*")
_ESCAPED = re.compile(r"\[([*?\[])\]")


def scheme_of(path: str) -> str:
    """Such as `s3://`. A local path has none, even if it starts with file://."""
    match = _SCHEME.match(path)
    return match[0] if match else ""


def is_url(path: str) -> bool:
    return bool(scheme_of(path))


def without_file_scheme(path: str) -> str:
    return _FILE_SCHEME.sub("", path)


def format_of(path: str) -> Format | None:
    match = _EXTENSION.search(path)
    return Format(match.lastgroup) if match and match.lastgroup else None


def compression_of(path: str) -> str | None:
    return COMPRESSIONS.get(os.path.splitext(path)[1].lower())


def visible(paths: Iterable[str], folder: str) -> list[str]:
    """The files that are not hidden below `folder`."""
    start = len(folder.rstrip("/"))
    return [path for path in paths if not (path.endswith("/") or HIDDEN.search(path, start))]


def is_glob(path: str) -> bool:
    return _WILDCARD.search(path) is not None


def escape(path: str) -> str:
    """The glob that matches only this path. DuckDB takes every name that it is given for a glob."""
    return _WILDCARD.sub(r"[\g<0>]", path)


def only_match(pattern: str) -> str | None:
    """The path that was escaped to make this pattern, if it has no other wildcard."""
    return None if is_glob(_ESCAPED.sub("", pattern)) else _ESCAPED.sub(r"\1", pattern)


def fixed_prefix(pattern: str) -> str:
    """What every match begins with."""
    return _ESCAPED.sub(r"\1", _FIXED.findall(pattern)[0])


def fixed_folder(pattern: str) -> str:
    """The folder that holds all that an absolute glob matches."""
    while (folder := only_match(pattern)) is None:
        pattern = os.path.dirname(pattern)
    return folder
