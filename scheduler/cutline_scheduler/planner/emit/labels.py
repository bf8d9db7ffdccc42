"""What the user calls a query's tables and columns. DuckDB's exported plan has lost their names and aliases."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice, permutations
from pathlib import PurePosixPath

import duckdb

from cutline_common.sql.expressions import ColumnRef, Expr
from cutline_common.sql.quoting import fold
from cutline_common.sql.tokens import tokens
from cutline_scheduler.planner.logical.names import Names
from cutline_scheduler.planner.logical.nodes import Graph, Scan

_MOST_ALIASES = 5  # Of one table, among which every pairing with its scans is tried.
_MOST_TOKENS = 5_000
_MOST_STRINGS = 100
_STRING = re.compile("'([^']*)'")


class Labels:
    def __init__(self, graph: Graph, names: Names, statement: str, tables: Mapping[str, str]) -> None:
        """`tables` has the name of the table or view at each path."""
        self.names = names
        self._graph = graph
        self._statement = statement
        self._tables = tables

    def fork(self, connection: duckdb.DuckDBPyConnection) -> "Labels":
        return Labels(self._graph, self.names.fork(connection), self._statement, self._tables)

    def table(self, scan: Scan) -> str:
        path = self._path(scan)
        return self._tables.get(path, path)

    def short_table(self, scan: Scan) -> str:
        """Without the folders, which are long and tell little."""
        path = self._path(scan)
        parts = [part for part in PurePosixPath(path).parts if "*" not in part]
        return self._tables.get(path) or (parts or [path])[-1]

    def aliased_table(self, scan: Scan) -> str:
        alias = next((self._aliases[column] for column in scan.columns if column in self._aliases), None)
        return f"{self.table(scan)} AS {alias}" if alias else self.table(scan)

    def column(self, name: str) -> str | Expr:
        """Its alias, or its name in its table, with the table's if another has such a column, or its expression."""
        return self._titles.get(name) or self._qualified.get(name) or self.names.label(name)

    def title(self, name: str) -> str | None:
        """The alias of a column, or of the aggregate whose last step it is."""
        if self.names.steps.get(name) == "Final":
            name = next((each for each in self._titles if self.names.label(each) == self.names.label(name)), name)
        return self._titles.get(name)

    def _path(self, scan: Scan) -> str:
        """The folder or glob that the user wrote, where DuckDB gives the first of its files."""
        files = scan.table.snapshot.files
        if scan.table.snapshot.label or not files:
            return scan.label
        strings = (string[1] for string in islice(_STRING.finditer(self._statement), _MOST_STRINGS))
        ends = (scan.label, files[-1].file.path if len(files) > 1 else scan.label)
        written = (path for path in (*self._tables, *strings) if all(_covers(path, end) for end in ends))
        return max(written, key=len, default=scan.label)

    @cached_property
    def _titles(self) -> dict[str, str]:
        """The aliases that the result gives to computed columns."""
        found = {}
        for name, title in zip(self._graph.result, self._graph.titles, strict=True):
            while isinstance(label := self.names.label(name), ColumnRef):
                name = label.name
            if isinstance(label, Expr) and title.isidentifier():
                found[name] = title
        return found

    @cached_property
    def _scans(self) -> list[Scan]:
        return [node for node in self._graph.reached() if isinstance(node, Scan)]

    @cached_property
    def _qualified(self) -> dict[str, str]:
        labels = {column: str(self.names.label(column)) for scan in self._scans for column in scan.columns}
        uses = Counter(column.name for scan in self._scans for column in scan.table.columns)
        return {
            column: f"{self._aliases.get(column) or PurePosixPath(self.short_table(scan)).stem}.{labels[column]}"
            for scan in self._scans
            for column in scan.columns
            if uses[labels[column]] > 1
        }

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """By column. A table's scans are told apart by the columns that follow each alias, or else are numbered."""
        words = [token.name or token.text for token in islice(tokens(self._statement), _MOST_TOKENS)]
        qualifies: dict[str, set[str]] = {}
        for before, dot, after in zip(words, words[1:], words[2:], strict=False):
            if dot == ".":
                qualifies.setdefault(fold(before), set()).add(fold(after))
        by_table: dict[str, list[Scan]] = {}
        for scan in self._scans:
            by_table.setdefault(self.table(scan), []).append(scan)
        found: dict[str, str] = {}
        for table, scans in by_table.items():
            aliases = [word for word in dict.fromkeys(_words_after(table, words)) if fold(word) in qualifies]
            paired = self._paired(scans, aliases, qualifies)
            if not paired and len(scans) > 1:
                stem = PurePosixPath(self.short_table(scans[0])).stem
                paired = [f"{stem}_{number}" for number in range(1, len(scans) + 1)]
            found |= {column: alias for scan, alias in zip(scans, paired, strict=False) for column in scan.columns}
        return found

    def _paired(self, scans: list[Scan], aliases: list[str], qualifies: Mapping[str, set[str]]) -> Sequence[str]:
        """An alias for each scan, if only one pairing fits."""
        if len(aliases) != len(scans) or len(aliases) > _MOST_ALIASES:
            return ()
        read = [{fold(str(self.names.label(column))) for column in scan.columns} | {"*"} for scan in scans]
        fitting = [
            order
            for order in permutations(aliases)
            if len(order) == 1 or all(qualifies[fold(alias)] <= own for alias, own in zip(order, read, strict=True))
        ]
        return fitting[0] if len(fitting) == 1 else ()


def _covers(path: str, file: str) -> bool:
    """Whether the path, which may be relative, is the file, a folder above it or a glob that matches it."""
    if "*" in path or "?" in path:
        return ("/" in path or "." in path) and fnmatchcase(file, "*" + path.replace("**/", "*"))
    return bool(path) and f"/{path.strip('/')}/" in f"/{file}/"


def _words_after(table: str, words: list[str]) -> Iterator[str]:
    """What stands where an alias of the table would."""
    table = fold(table)
    for at, word in enumerate(words):
        if fold(word) == table:
            following = [each for each in words[at + 1 : at + 4] if each != ")" and each.upper() != "AS"]
            yield from following[:1]
