"""SQLAlchemy's type for each of DuckDB's."""

from typing import Any

from sqlalchemy import types

from cutline_common.sql.types import SqlType


class _Spelled:
    """A type that SQLAlchemy lacks keeps DuckDB's name, so that a reflected table can be created again."""

    spelling = ""

    def __repr__(self) -> str:
        return self.spelling


class OtherInteger(_Spelled, types.Integer):
    __visit_name__ = "spelled"

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


class OtherTimestamp(_Spelled, types.DateTime):
    __visit_name__ = "spelled"

    def __init__(self, spelling: str) -> None:
        super().__init__()
        self.spelling = spelling


class Other(_Spelled, types.TypeEngine[Any]):
    __visit_name__ = "spelled"
    hashable = False  # Its values may be lists and dicts.

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


_SAME: dict[str, types.TypeEngine[Any]] = {
    "BIGINT": types.BIGINT(),
    "BLOB": types.BLOB(),
    "BOOLEAN": types.BOOLEAN(),
    "DATE": types.DATE(),
    "DOUBLE": types.DOUBLE(),
    "FLOAT": types.REAL(),
    "INTEGER": types.INTEGER(),
    "INTERVAL": types.Interval(),
    "JSON": types.JSON(),
    "SMALLINT": types.SMALLINT(),
    "TIME": types.TIME(),
    "TIME WITH TIME ZONE": types.TIME(timezone=True),
    "TIMESTAMP": types.TIMESTAMP(),
    "TIMESTAMP WITH TIME ZONE": types.TIMESTAMP(timezone=True),
    "UUID": types.UUID(),
    "VARCHAR": types.VARCHAR(),
}


def reflected(type_: SqlType) -> types.TypeEngine[Any]:
    if type_.sql in _SAME:
        return _SAME[type_.sql].copy()
    if type_.kind == "DECIMAL":
        return types.DECIMAL(int(type_.sql.removeprefix("DECIMAL(").partition(",")[0]), type_.scale)
    if type_.kind == "LIST" and not type_.members[0][1].is_nested:
        return types.ARRAY(reflected(type_.members[0][1]))
    return (OtherInteger if type_.is_integer else OtherTimestamp if type_.is_timestamp else Other)(type_.sql)
