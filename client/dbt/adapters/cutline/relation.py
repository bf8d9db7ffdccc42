"""Relations and columns, with DuckDB's rules for names and types."""

from dataclasses import dataclass

from dbt.adapters.base import BaseRelation, Column
from dbt.adapters.contracts.relation import ComponentName

from cutline_common.sql.quoting import fold, identifier

_INTEGERS = {sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")}


@dataclass(frozen=True, eq=False, repr=False)
class CutlineRelation(BaseRelation):
    require_alias: bool = False

    def quoted(self, name: str) -> str:
        return identifier(name)

    def _is_exactish_match(self, field: ComponentName, value: str) -> bool:
        """Case does not matter, even in quotes."""
        return fold(self.path.get_part(field) or "") == fold(value)


@dataclass
class CutlineColumn(Column):
    """`dtype` is the whole type as DuckDB prints it, such as DECIMAL(18,3) or VARCHAR[]."""

    @property
    def quoted(self) -> str:
        return identifier(self.column)

    @classmethod
    def string_type(cls, size: int) -> str:
        return "VARCHAR"

    def is_integer(self) -> bool:
        return self.dtype.upper() in _INTEGERS or super().is_integer()

    def is_numeric(self) -> bool:
        return self.dtype.upper().startswith(("DECIMAL", "NUMERIC")) and not self.dtype.endswith("]")
