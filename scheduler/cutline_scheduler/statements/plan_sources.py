"""The files, listings and table versions against which a query was bound.

Each is noted before DuckDB sees it, so that a change during planning also outdates the plan. They cannot be taken from
the plan's scans: DuckDB drops a scan that cannot affect the rows, though its schema may still decide the columns.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
from cachetools import LRUCache, cached

from cutline_common.errors import QueryError
from cutline_common.plan.scans import File, LakeCall
from cutline_common.readers import listings
from cutline_common.readers.abridging import MANY_FILES
from cutline_common.readers.lake_calls import is_lake_call
from cutline_common.readers.locating import format_of_table_name
from cutline_common.readers.references import TableName, references
from cutline_common.readers.table_functions import READERS
from cutline_common.sql.tokens import digest, tokens
from cutline_common.storage import files
from cutline_common.storage.paths import only_match
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.entries import Kind
from cutline_scheduler.catalog.reach import Reach
from cutline_scheduler.planner.logical.nodes import Constant, Graph, Scan
from cutline_scheduler.sources.lake.binding import Reads
from cutline_scheduler.sources.lake.snapshots import LakeSnapshot
from cutline_scheduler.sources.lake.table import Version

_GENERATORS = ("range", "generate_series", "repeat", "repeat_row", "unnest", "json_each", "json_tree")
_LISTING = ("system.main.cutline_files", "system.main.cutline_text")
_MAY_LOOK_OUTSIDE = re.compile(r"read_|parquet|[ct]sv|json|glob|histogram|query|_scan|duckdb|pragma_|\.d?db\b")


class Sources:
    def __init__(self, storage: Storage) -> None:
        self._complete = True  # False if the query may rest on something else too.
        self._storage = storage
        self._files: dict[str, File] = {}
        self._listings: dict[listings.Request, list[str]] = {}
        self._versions: dict[LakeCall, Version] = {}

    @property
    def file_count(self) -> int:
        return len(self._files) + sum(len(version.files) for version in self._versions.values())

    def note_named(self, connection: duckdb.DuckDBPyConnection, sql: str, found: Reach) -> None:
        """The files that DuckDB opens without asking: those that the query, its views or its macros name one by one."""
        texts = [sql, *(entry.create() for entry in found.entries if entry.kind is not Kind.TYPE)]
        named = [_named_files(connection, text) for text in texts if _MAY_LOOK_OUTSIDE.search(text.lower())]
        self._complete &= None not in named
        paths = [path for each in named for path in each or ()]
        for path in paths:
            self._storage.check(path)
        self._note_files(paths)

    @contextmanager
    def noting(self, reads: Reads) -> Iterator[None]:
        """Around the binding."""
        with listings.watched(self._note_listing):
            yield
        self._versions = reads.planned_versions()

    def cover(self, graph: Graph) -> bool:
        """Whether the plan rests on nothing else, and holds no rows of the scheduler's."""
        nodes = list(graph.reached())
        snapshots = (node.table.snapshot for node in nodes if isinstance(node, Scan))
        read = (
            each.file for snapshot in snapshots if not isinstance(snapshot, LakeSnapshot) for each in snapshot.files
        )
        holds_rows = any(isinstance(node, Constant) for node in nodes)
        return self._complete and not holds_rows and all(self._files.get(file.path) == file for file in read)

    def unchanged(self, reads: Reads) -> bool:
        """If so, the statement now holds these versions of its tables."""
        try:
            self._storage.check_listed(self._files, "the list of files")
            return (
                all(reads.version(call) is version for call, version in self._versions.items())
                and all(listings.answer(request, self._storage) == found for request, found in self._listings.items())
                and files.versions(list(self._files), self._storage) == list(self._files.values())
            )
        except QueryError:  # Planning afresh says what is wrong.
            return False

    def _note_listing(self, request: listings.Request, found: list[str]) -> None:
        if request not in self._listings:
            self._listings[request] = found
            self._complete &= not request.skipped and len(found) <= MANY_FILES  # Or DuckDB sees only some of them.
            self._note_files(found)

    def _note_files(self, patterns: Sequence[str]) -> None:
        paths = list(filter(None, map(only_match, patterns))) if self._complete else []
        self._complete &= len(paths) == len(patterns)
        for path, file in zip(paths, files.versions(paths, self._storage), strict=True):
            if file:
                self._files.setdefault(path, file)
            else:
                self._complete = False


@cached(LRUCache(4096), key=lambda _, text: digest(text), lock=threading.Lock())
def _named_files(connection: duckdb.DuckDBPyConnection, text: str) -> tuple[str, ...] | None:
    """None if it calls a table function that may read anything else."""
    paths = []
    for found in references(connection, list(tokens(text))):
        if isinstance(found, TableName):
            if re.search(r"\.(duck|d)?db$", found.path, re.I):
                return None
            paths += [found.path] if format_of_table_name(found.path) else []
        elif found.function in READERS:
            first = found.arguments[0]
            if len(first) == 1 and first[0].string:
                paths.append(first[0].string)
            elif "".join(token.word for token in first[:5]) not in _LISTING:
                return None
        elif found.function not in _GENERATORS and not (found.function == "query" and is_lake_call(found.arguments[0])):
            return None
    return tuple(paths)
