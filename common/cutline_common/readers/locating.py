"""Rewrites the paths in a statement, where DuckDB alone would not find them or would find too much.

DuckDB has no `FROM 'folder'`, starts no relative path at a URL, and cannot close a folder inside an open one. Such
paths go through the function `cutline_files`, which runs whenever they are bound, so a view lists afresh each time:

    FROM 'events'  ->  FROM read_parquet(cutline_files('events', 'parquet')) AS events

Those of CSV and JSON also go through `cutline_text`, which looks at the files, and is told the reader's options.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import duckdb

from cutline_common.errors import QueryError
from cutline_common.plan.scans import Format, Naming
from cutline_common.readers import lake_names
from cutline_common.readers.abridging import folder_format
from cutline_common.readers.lake_calls import is_lake_call
from cutline_common.readers.recording import collected_versions
from cutline_common.readers.references import (
    BEFORE_QUERY,
    Edit,
    TableCall,
    TableName,
    dotted_name,
    references,
    starts_at_clause,
)
from cutline_common.readers.table_functions import ENGINE_FUNCTIONS, FILE_FUNCTIONS, OF_ONE_FILE, READERS
from cutline_common.readers.text.calls import ReaderCall, as_json
from cutline_common.readers.text.mending import workbook_error
from cutline_common.readers.text_files import prepare
from cutline_common.readers.type_names import spelled_out
from cutline_common.sql.quoting import identifier, literal
from cutline_common.sql.tokens import Token, tokens
from cutline_common.storage import files
from cutline_common.storage.paths import format_of, is_glob, is_url
from cutline_common.storage.schemes import forget_listings
from cutline_common.storage.scope import Storage

_OF_TABLE_NAME = {"query_table", "histogram", "histogram_values"}
_SOURCE_IS = (["source", ":="], ["source", "=>"])
_BEFORE_TABLE = {"from", "join", "pivot", "unpivot", "pivot_wider", "pivot_longer"}
_CLAUSES = {"from", "select", "values", "where", "group", "having", "qualify", "window", "order", "limit"}
_WATCHED = {*FILE_FUNCTIONS, *ENGINE_FUNCTIONS, *_OF_TABLE_NAME, *lake_names.SCANS, "query", "read_xlsx"}
WORKBOOK = re.compile(r"\.(xls[xmb]?|ods)$", re.I)
_MAY_NAME_FILES = re.compile(
    r"read_|parquet|[ct]sv|json|glob|histogram|query|able_(logg|profil)ing|_serialized_sql|_grammar_|_external_|_scan|=>"
    r"|(from|join|pivot\w*|table|desc\w*|summarize|\n|\*/|[^'\s]\s*,)\s*('|\"[^\"]*[./])"
)


def locate(connection: duckdb.DuckDBPyConnection, sql: str, storage: Storage, once: bool = False) -> str:
    """The statement to bind in place of `sql`. Call it once for each statement: it also starts listings afresh.

    A statement that is bound `once`, and not kept, is left as it is where its files need nothing.
    """
    forget_listings()
    if not _MAY_NAME_FILES.search(sql.lower()):
        return sql
    return _PathRewriter(
        connection, sql, storage, recording=collected_versions.get() is not None, once=once
    ).rewritten()


def rewrite_paths(connection: duckdb.DuckDBPyConnection, sql: str, storage: Storage) -> str:
    """As `locate`, for a query that another one holds as text."""
    return _PathRewriter(connection, sql, storage).rewritten()


def format_of_table_name(name: str) -> Format | None:
    """The file format that DuckDB infers from a name in FROM. It also takes an extension before a question mark."""
    ends = [mark.start() for mark in re.finditer(r"\?|$", name)]
    return next((format for end in ends if (format := format_of(name[:end]))), None)


def _text_wrapper(function: str, options: dict[str, str]) -> tuple[str, str]:
    closing = f", '{READERS[function]}'), '{function}', {as_json(options)})"
    return "system.main.cutline_text(system.main.cutline_files(", closing


def _is_quoted_path(token: Token) -> bool:
    return bool(token.string or re.search("[./]", token.quoted or ""))


def _is_constant(value: list[Token]) -> bool:
    """Whether it has no parameter and calls nothing."""
    return not any(token.text[0] in "?$(" for token in value)


class _PathRewriter:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        sql: str,
        storage: Storage,
        recording: bool = False,
        once: bool = False,
    ) -> None:
        self.connection = connection
        self.storage = storage
        self.sql = sql
        self.tokens = list(tokens(sql))
        self.recording = recording  # The text was located before. Now every reader is to go through `cutline_files`.
        self.once = once
        self._repeats_parameter = False
        self._first: list[Edit] = []  # Of options, whose text the other edits copy.

    def rewritten(self) -> str:
        edits = sorted(self._edits())
        if self._repeats_parameter:
            self._first += [(mark.start, mark.end, f"${n}") for n, mark in enumerate(self._marks(self.tokens), 1)]
        if self._first:
            sql = self._apply(sorted(self._first))
            return _PathRewriter(self.connection, sql, self.storage, self.recording, self.once).rewritten()
        return self._apply(edits)

    def _marks(self, among: list[Token]) -> list[Token]:
        return [token for token in among if token.text == "?" and not self.sql[token.end : token.end + 1].isdigit()]

    def _edits(self) -> Iterator[Edit]:
        for found in references(self.connection, self.tokens) if self._may_name_files() else ():
            if isinstance(found, TableCall) and found.function in lake_names.SCANS:
                yield from lake_names.edit_scan(found)
            elif isinstance(found, TableCall):
                yield from self._edit_call(found.function, found.arguments)
            elif naming := self._lake_naming(found):
                yield from lake_names.edit_name(found, naming, self.sql)
            elif _is_quoted_path(found.first) or self._is_risky(found.path):
                yield from self._edit_table(found)

    def _may_name_files(self) -> bool:
        """Spares a statement the parse when its strings are only values."""
        in_from = [False]  # For each open bracket. Only there can a comma come before a table.
        for index, (before, token) in enumerate(pairwise(self.tokens), 1):
            word = before.text.lower()
            if word in ("(", "[", "{"):
                in_from.append(False)
            elif word in (")", "]", "}") and len(in_from) > 1:
                in_from.pop()
            elif word in _CLAUSES:
                in_from[-1] = word == "from"
            if token.text == "(" and (before.word in _WATCHED or starts_at_clause(self.tokens, index - 1)):
                return True
            if token.name and word != ".":
                expected = word in BEFORE_QUERY or word in _BEFORE_TABLE or (word == "," and in_from[-1])
                if (expected and _is_quoted_path(token)) or self._is_risky(dotted_name(self.tokens, index)[0]):
                    return True
        return False

    def _is_risky(self, path: str) -> bool:
        """Whether this might reach a state or work folder, however it is spelled."""
        if self.storage.unrestricted or not format_of_table_name(path):
            return False
        if is_url(self.storage.absolute(path)):
            return ".." in path  # To DuckDB, an unknown scheme is a folder's name.
        return is_glob(path) or self.storage.is_private(path)

    def _edit_call(self, function: str, arguments: list[list[Token]]) -> Iterator[Edit]:
        restricted = not self.storage.unrestricted
        if restricted and function in ENGINE_FUNCTIONS:
            raise QueryError(f"{function} is not allowed on a cluster")
        if function in READERS and (spelled := list(spelled_out(arguments[1:], self.connection))):
            self._first += spelled
            return
        if function == "query" and is_lake_call(arguments[0]):
            return
        if (self.recording and function not in READERS) or (function == "query" and not restricted):
            if function == "query" and arguments[0] and (text := arguments[0][0]).string:
                inner = _PathRewriter(self.connection, text.string, self.storage, self.recording)
                yield text.start, text.end, literal(inner.rewritten())
            return
        if function == "read_xlsx":
            raise workbook_error((arguments[0][0].string if arguments[0] else None) or "The file")
        if function not in FILE_FUNCTIONS and function not in ("query", *_OF_TABLE_NAME):
            return
        # A macro's first argument may also be given by name, in any place.
        by_name = (each[2:] for each in arguments if [token.word for token in each[:2]] in _SOURCE_IS)
        argument = next(by_name, arguments[0]) if function.startswith("histogram") else arguments[0]
        if not argument:
            return
        wrapper = "".join(token.word for token in argument[:5])
        if READERS.get(function, Format.PARQUET) != Format.PARQUET:
            if not (self.recording and wrapper == "system.main.cutline_text"):  # A user may write that too.
                yield from self._edit_text_call(function, arguments)
            return
        if self.recording and wrapper == "system.main.cutline_files":
            return
        if function == "query":
            opening, closing = "system.main.cutline_query(", ")"
        elif function in _OF_TABLE_NAME:
            opening, closing = "system.main.cutline_tables(", ")" if function == "query_table" else ")[1]"
        elif self._needs_finding(argument[0].string if len(argument) == 1 else None, function):
            closing = f", '{READERS.get(function, '')}')" + ("[1]" if function in OF_ONE_FILE else "")
            opening = "system.main.cutline_files("
        else:
            return
        yield argument[0].start, argument[0].start, opening
        yield argument[-1].end, argument[-1].end, closing

    def _edit_text_call(self, function: str, arguments: list[list[Token]]) -> Iterator[Edit]:
        paths, options, edits, constant = arguments[0], {}, list[Edit](), True
        for before, whole in pairwise(arguments):
            option = whole
            while option and option[0].text == "(":
                option = option[1:-1]
            if len(option) < 3 or option[1].text not in ("=", ":=", "=>"):
                continue
            options[option[0].word] = self.sql[option[2].start : option[-1].end]
            self._repeats_parameter |= bool(self._marks(option))
            constant &= _is_constant(option[2:])
            if option[0].word != "encoding":
                continue
            # DuckDB reads CSV in latin-1 itself. In any other case it is given UTF-8.
            first, last = option[2], option[-1]
            if "csv" in function and not (first is last and first.string):
                choice = ") WHEN 'latin-1' THEN 'latin-1' ELSE 'utf-8' END"
                edits += [(first.start, first.start, " CASE ("), (last.end, last.end, choice)]
            elif "csv" not in function or first.string != "latin-1":
                edits.append((before[-1].end, whole[-1].end, ""))
        if constant and not edits and len(paths) == 1 and self._is_plain(paths[0].string, function, options):
            return
        opening, closing = _text_wrapper(function, options)
        yield from [*edits, (paths[0].start, paths[0].start, opening), (paths[-1].end, paths[-1].end, closing)]

    def _is_plain(self, path: str | None, function: str, options: dict[str, str]) -> bool:
        """Whether DuckDB may be given this path as it stands, which keeps the user's own text in its errors."""
        if path is None or self._needs_finding(path, function):
            return False
        if READERS[function] == Format.PARQUET:
            return True
        if not self.once:
            return False
        stated = "{}"
        if options:
            try:
                stated = self.connection.execute(f"SELECT {as_json(options)}").fetchall()[0][0]
            except (duckdb.ParserException, duckdb.BinderException):
                return True  # Binding the statement will say what is wrong.
        return prepare([path], ReaderCall(function, stated), self.storage) == [path]

    def _needs_finding(self, path: str | None, function: str) -> bool:
        if path is None or self.recording or (function not in READERS and not self.storage.unrestricted):
            return True  # A reader's files are checked again when they are settled, and others only here.
        if is_url(self.storage.check(path)) != is_url(path):
            return True
        if function in READERS and (is_glob(path) or WORKBOOK.search(path)):
            return True
        return function in READERS and files.is_folder(path, self.storage)

    def _lake_naming(self, table: TableName) -> Naming | None:
        if not self.recording and _is_quoted_path(table.first):
            with suppress(QueryError):  # It may be a table's name. If not, `_edit_table` says what is wrong.
                if (naming := lake_names.folder_naming(table.path, self.storage)) and not self._in_catalog(table.path):
                    return naming
        return Naming.NAME if table.at else None

    def _edit_table(self, table: TableName) -> Iterator[Edit]:
        path = table.path
        if WORKBOOK.search(path) and not self._in_catalog(path):
            raise workbook_error(path)
        format = format_of_table_name(path)
        if self.recording and not (format and (is_url(path) or is_glob(path) or os.path.isfile(path))):
            return  # The name of a CTE, perhaps.
        try:
            if format and self._is_plain(path, f"read_{format}", {}):
                return
            if not format and (is_glob(path) or not files.is_folder(path, self.storage)):
                return
        except QueryError:
            if not self._in_catalog(path):
                raise
            return
        if self._in_catalog(path):
            return
        format = format or folder_format(path, self.storage)
        opening, closing = _text_wrapper(f"read_{format}", {})
        if format == Format.PARQUET:
            opening, closing = "system.main.cutline_files(", ", 'parquet')"
        call = f"{'FROM ' * table.is_query}read_{format}({opening}{literal(path)}{closing})"
        if (name := table.default_alias) and not is_glob(path) and not table.has_alias:
            call += f" AS {identifier(name)}"
        yield table.start, table.end, f" {call} "

    def _in_catalog(self, name: str) -> bool:
        found = "FROM information_schema.tables WHERE lower(table_name) = lower(?)"
        return bool(self.connection.execute(found, [name]).fetchall())

    def _apply(self, edits: list[Edit]) -> str:
        parts, done = [], 0
        for start, stop, text in edits:
            parts += [self.sql[done:start], text]
            done = stop
        return "".join([*parts, self.sql[done:]])
