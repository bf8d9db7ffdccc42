"""Collects the versions of the files that a statement reads, while DuckDB binds it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from cutline_common.plan.scans import File

collected_versions: ContextVar[list[File] | None] = ContextVar("versions", default=None)
shows_names: ContextVar[bool] = ContextVar("shows_names", default=False)


@contextmanager
def recording(versions: list[File], statements: Sequence[str] = ()) -> Iterator[None]:
    """Add to `versions` the files of every reader that this thread both locates and binds meanwhile."""
    token = collected_versions.set(versions)
    shown = shows_names.set(any(re.search(r"\bfilename\b", sql, re.I) for sql in statements))
    try:
        yield
    finally:
        collected_versions.reset(token)
        shows_names.reset(shown)
