"""Rewrites the paths in a statement, where DuckDB alone would not find them or would find too much.

DuckDB has no `FROM 'folder'`, starts no relative path at a URL, and cannot close a folder inside an open one. Such
paths go through the function `cutline_files`, which runs whenever they are bound, so a view lists afresh each time:

    FROM 'events'  ->  FROM read_parquet(cutline_files('events', 'parquet')) AS events
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import duckdb

from cutline_common import files, object_store
from cutline_common.errors import QueryError
from cutline_common.quoting import identifier, literal
from cutline_common.scans import Format
from cutline_common.storage import Storage, is_url
from cutline_common.tokens import Token, item_end, tokens

READERS = {
    **dict.fromkeys(["read_parquet", "parquet_scan"], Format.PARQUET),
    **dict.fromkeys(["read_csv", "read_csv_auto"], Format.CSV),
    **dict.fromkeys(["read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"], Format.JSON),
}
_OF_ONE_FILE = {"sniff_csv", "read_single_csv_file", "read_single_json_file", "read_single_parquet_file"}
FILE_FUNCTIONS = {
    *READERS,
    *_OF_ONE_FILE,
    *["glob", "read_blob", "read_text", "read_duckdb", "read_json_objects", "read_json_objects_auto"],
    *["read_ndjson_objects", "parquet_metadata", "parquet_schema", "parquet_file_metadata", "parquet_kv_metadata"],
    *["parquet_full_metadata", "parquet_bloom_probe", "parquet_page_index"],
}
# These change the engine, or run SQL that cannot be looked into.
ENGINE_FUNCTIONS = {
    *["arrow_scan", "arrow_scan_dumb", "checkpoint", "force_checkpoint", "truncate_duckdb_logs"],
    *["enable_logging", "disable_logging", "enable_profiling", "disable_profiling", "json_execute_serialized_sql"],
    *["add_grammar_extension", "remove_grammar_extension", "create_external_resource", "destroy_external_resource"],
    *["register_external_resource", "register_external_resource_type", "deregister_external_resource"],
}
_BEFORE_TABLE = {"from", "join", "pivot", "unpivot", "pivot_wider", "pivot_longer"}
_CLAUSES = {"from", "select", "values", "where", "group", "having", "qualify", "window", "order", "limit"}
_BEFORE_QUERY = {"describe", "summarize"}
_MAY_NAME_FILES = re.compile(
    r"read_|parquet_|sniff_csv|glob|query|able_(logg|profil)ing|_serialized_sql|_grammar_|_external_"
    r"|(from|join|pivot\w*|describe|summarize|\n|\*/|[^'\s]\s*,)\s*('|\"[^\"]*[./])"
)

Edit = tuple[int, int, str]


def locate(connection: duckdb.DuckDBPyConnection, sql: str, storage: Storage) -> str:
    """The statement to bind in place of `sql`. Call it once for each statement: it also starts listings afresh."""
    object_store.forget()
    if not _MAY_NAME_FILES.search(sql.lower()):
        return sql
    return _Statement(connection, sql, storage).rewritten()


def add_functions(connection: duckdb.DuckDBPyConnection, storage: Storage) -> None:
    def cutline_files(paths, format):  # type: ignore[no-untyped-def]  # DuckDB would read types off annotations.
        return [found for path in ([paths] if isinstance(paths, str) else paths) for found in find(path, format)]

    def find(path: object, format: str) -> list[str]:
        if not isinstance(path, str):
            raise QueryError(f"A path must be text, not {path!r}")
        return find_files(path, Format(format) if format else None, storage)

    def cutline_query(sql: str) -> str:
        with storage.side_cursor() as cursor:
            return _Statement(cursor, sql, storage).rewritten()

    connection.create_function("cutline_files", cutline_files, None, duckdb.list_type(duckdb.sqltypes.VARCHAR))
    connection.create_function("cutline_query", cutline_query)


def find_files(path: str, format: Format | None, storage: Storage) -> list[str]:
    """What to give DuckDB for a path: the files of a folder, or else the path or glob, anchored and checked."""
    absolute = storage.check(path)
    path = absolute if is_url(absolute) else path
    if format and files.is_folder(path, storage):
        found = [files.escape(file) for file in files.folder_files(path, storage) if files.format_of(file) == format]
        return found or [f"{files.escape(path.rstrip('/'))}/[!._]*.{format}"]  # For DuckDB's error, or allow_empty.
    if files.is_glob(path) and not is_url(path) and not storage.unrestricted:
        files.expand(path, storage)
    return [path]


class _Statement:
    def __init__(self, connection: duckdb.DuckDBPyConnection, sql: str, storage: Storage) -> None:
        self.connection = connection
        self.storage = storage
        self.sql = sql
        self.tokens = list(tokens(sql))

    def rewritten(self) -> str:
        return self._apply(sorted(self._edits()))

    def _edits(self) -> Iterator[Edit]:
        in_from = [False]  # For each open bracket. Only there can a comma come before a table.
        for index, token in enumerate(self.tokens[1:], 1):
            before = self.tokens[index - 1]
            word = before.text.lower()
            if word in ("(", "[", "{"):
                in_from.append(False)
            elif word in (")", "]", "}") and len(in_from) > 1:
                in_from.pop()
            elif word in _CLAUSES:
                in_from[-1] = word == "from"
            if token.text == "(":
                yield from self._edit_call(before.word, index)
            elif word in _BEFORE_TABLE or word in _BEFORE_QUERY or (word == "," and in_from[-1]):
                yield from self._edit_table(token, "FROM " if word in _BEFORE_QUERY else "")

    def _edit_call(self, function: str, bracket: int) -> Iterator[Edit]:
        restricted = not self.storage.unrestricted
        if restricted and function in ENGINE_FUNCTIONS:
            raise QueryError(f"{function} is not allowed on a cluster")
        if function not in FILE_FUNCTIONS and not (restricted and function == "query"):
            return
        argument = self.tokens[bracket + 1 : item_end(self.tokens, bracket + 1)]
        if not argument or (function in ("glob", "query") and not self._is_table_call(bracket)):
            return
        if function == "query":
            opening, closing = "system.main.cutline_query(", ")"
        elif self._needs_finding(argument[0].string if len(argument) == 1 else None, function):
            closing = f", '{READERS.get(function, '')}')" + ("[1]" if function in _OF_ONE_FILE else "")
            opening = "system.main.cutline_files("
        else:
            return
        yield argument[0].start, argument[0].start, opening
        yield argument[-1].end, argument[-1].end, closing

    def _needs_finding(self, path: str | None, function: str) -> bool:
        if path is None or (function not in READERS and not self.storage.unrestricted):
            return True  # A reader's files are checked again when they are settled, and others only here.
        if is_url(self.storage.check(path)) != is_url(path):
            return True
        if files.is_glob(path) and not is_url(path) and not self.storage.unrestricted:
            return True
        return function in READERS and files.is_folder(path, self.storage)

    def _edit_table(self, token: Token, lead: str) -> Iterator[Edit]:
        path = token.quoted
        if not path or not (token.string or re.search("[./]", path)):
            return
        format = files.format_of(path)
        try:
            if format and not self._needs_finding(path, f"read_{format}"):
                return
            if not format and (files.is_glob(path) or not files.is_folder(path, self.storage)):
                return
        except QueryError:
            if self._is_table(token, lead) and not self._in_catalog(path):
                raise
            return
        if not self._is_table(token, lead) or self._in_catalog(path):
            return
        format = format or self._folder_format(path)
        call = f"{lead}read_{format}(system.main.cutline_files({literal(path)}, '{format}'))"
        name = path.rstrip("/").rpartition("/")[2].partition(".")[0]
        if name and not files.is_glob(path) and self._parses((token.start, token.end, f"{lead}f() AS t ")):
            call += f" AS {identifier(name)}"
        yield token.start, token.end, f" {call} "

    def _folder_format(self, folder: str) -> Format:
        found = files.folder_files(folder if is_url(folder) else self.storage.absolute(folder), self.storage)
        formats = {format for file in found if (format := files.format_of(file))}
        if not formats:
            raise QueryError(f"The folder {folder} holds no Parquet, CSV or JSON files")
        if len(formats) > 1:
            choices = " or ".join(f"read_{format}({literal(folder)})" for format in sorted(formats))
            raise QueryError(f"The folder {folder} holds files of several formats. Choose with {choices}")
        return formats.pop()

    # DuckDB's parser tells what a token stands for, by whether it takes something else in its place.

    def _is_table(self, token: Token, lead: str) -> bool:
        return self._parses((token.start, token.end, f" {lead}f() WITH ORDINALITY "))

    def _is_table_call(self, bracket: int) -> bool:
        """Not the GLOB operator, nor a name with a list of columns: neither takes a named argument."""
        start = self.tokens[bracket].end
        return self._parses((start, start, "a := 1, "))

    def _parses(self, edit: Edit) -> bool:
        with suppress(duckdb.ParserException):
            return bool(self.connection.extract_statements(self._apply([edit])))
        return False

    def _in_catalog(self, name: str) -> bool:
        found = "FROM information_schema.tables WHERE lower(table_name) = lower(?)"
        return bool(self.connection.execute(found, [name]).fetchall())

    def _apply(self, edits: list[Edit]) -> str:
        parts, done = [], 0
        for start, stop, text in edits:
            parts += [self.sql[done:start], text]
            done = stop
        return "".join([*parts, self.sql[done:]])
