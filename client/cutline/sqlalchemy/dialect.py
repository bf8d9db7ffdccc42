"""What Cutline can do, and how SQLAlchemy connects to it."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import URL, exc, types, util

from cutline import dbapi
from cutline.errors import Unreachable
from cutline.sqlalchemy import compilers
from cutline.sqlalchemy.reflection import Reflection

_PORT = 50050
_OPTIONS: dict[str, Callable[[Any], object]] = {
    "autocommit": util.asbool,
    "direct": util.asbool,
    "reconnect_seconds": float,
    "timeout": float,
    "tls_ca": str,
}


class CutlineDialect(Reflection):
    name = driver = "cutline"
    statement_compiler = compilers.StatementCompiler
    ddl_compiler = compilers.DDLCompiler
    type_compiler_cls = compilers.TypeCompiler
    preparer = compilers.Preparer
    colspecs = {  # noqa: RUF012
        types.Interval: compilers.Interval,
        types.JSON.JSONIndexType: compilers.JSONIndex,
        types.JSON.JSONPathType: compilers.JSONPath,
    }

    supports_statement_cache = True
    supports_comments = True
    supports_default_values = True
    supports_default_metavalue = True
    supports_multivalues_insert = True
    supports_native_boolean = True
    supports_native_decimal = True
    supports_native_uuid = True
    supports_empty_insert = False
    postfetch_lastrowid = False
    div_is_floordiv = False
    _backslash_escapes = False  # PostgreSQL's compiler asks.

    def __init__(self, json_serializer: Any = None, json_deserializer: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self._json_serializer, self._json_deserializer = json_serializer, json_deserializer

    @classmethod
    def import_dbapi(cls) -> Any:
        return dbapi

    def create_connect_args(self, url: URL) -> Any:
        if url.database or (url.username and not url.password) or not url.host:
            raise exc.ArgumentError("A Cutline URL is cutline://:TOKEN@HOST:PORT, with a colon and no database.")
        if unknown := url.query.keys() - _OPTIONS.keys():
            raise exc.ArgumentError(f"A Cutline URL has no option {min(unknown)}. It has {', '.join(_OPTIONS)}.")
        host = f"[{url.host}]" if ":" in url.host else url.host
        options = {name: _OPTIONS[name](value) for name, value in url.query.items()}
        return [f"{host}:{url.port or _PORT}"], {"token": url.password or None, **options}

    def get_isolation_level_values(self, dbapi_connection: Any) -> Any:
        return ["AUTOCOMMIT", "REPEATABLE READ"]

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        return "AUTOCOMMIT" if dbapi_connection.autocommit else "REPEATABLE READ"

    def set_isolation_level(self, dbapi_connection: Any, level: str) -> None:
        dbapi_connection.autocommit = level == "AUTOCOMMIT"

    def detect_autocommit_setting(self, dbapi_connection: Any) -> bool:
        return dbapi_connection.autocommit

    def is_disconnect(self, error: Exception, connection: Any, cursor: Any) -> bool:
        return isinstance(error.__cause__, Unreachable) or bool(connection and connection.closed)
