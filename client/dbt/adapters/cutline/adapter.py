"""What dbt and the macros ask of Cutline."""

from typing import TYPE_CHECKING, Any, ClassVar

from dbt.adapters.base import available
from dbt.adapters.base.impl import ConstraintSupport
from dbt.adapters.sql import SQLAdapter
from dbt_common.contracts.constraints import ConstraintType
from dbt_common.exceptions import DbtDatabaseError

from cutline_common.sql.quoting import identifier, literal
from dbt.adapters.cutline.connections import CutlineConnectionManager
from dbt.adapters.cutline.relation import CutlineColumn, CutlineRelation

if TYPE_CHECKING:
    import agate


class CutlineAdapter(SQLAdapter):
    ConnectionManager = CutlineConnectionManager
    Relation = CutlineRelation
    Column = CutlineColumn

    CONSTRAINT_SUPPORT: ClassVar = {
        ConstraintType.check: ConstraintSupport.ENFORCED,
        ConstraintType.not_null: ConstraintSupport.ENFORCED,
        ConstraintType.unique: ConstraintSupport.ENFORCED,
        ConstraintType.primary_key: ConstraintSupport.ENFORCED,
        ConstraintType.foreign_key: ConstraintSupport.NOT_SUPPORTED,
    }

    @classmethod
    def date_function(cls) -> str:
        return "now()"

    @classmethod
    def quote(cls, name: str) -> str:
        return identifier(name)

    @available
    def literal(self, text: str) -> str:
        return literal(text)

    def valid_incremental_strategies(self) -> list[str]:
        return ["append", "delete+insert", "merge", "microbatch"]

    @available.parse_list
    def get_columns_in_relation(self, relation: CutlineRelation) -> list[CutlineColumn]:
        """By DESCRIBE, because a query of information_schema opens every table."""
        try:
            _, cursor = self.connections.add_select_query(f"DESCRIBE {relation.render()}")
        except DbtDatabaseError:
            neighbours = self.list_relations_without_caching(relation)
            if any(each.matches(identifier=relation.identifier) for each in neighbours):
                raise
            return []  # Packages count on this for a relation that does not exist.
        return [CutlineColumn(name, dtype) for name, dtype, *_ in cursor.fetchall()]

    @available
    def register_seed(self, name: str, seed: "agate.Table") -> None:
        """As text in columns c0, c1 and so on, which SQL then casts to whatever types the seed declares."""
        import pyarrow as pa

        columns = {f"c{n}": pa.array(map(_text, column), pa.string()) for n, column in enumerate(seed.columns)}
        with self.connections.exception_handler(name):
            self.connections.get_thread_connection().handle.client.register(name, pa.table(columns))

    @classmethod
    def convert_number_type(cls, agate_table: "agate.Table", col_idx: int) -> str:
        numbers = agate_table.columns[col_idx].values_without_nulls()
        if not all(number == int(number) for number in numbers):
            return "DOUBLE"
        largest = max(map(abs, numbers), default=0)
        return next((name for name, bits in _SIGNED_BITS.items() if largest < 2**bits), "DOUBLE")

    convert_integer_type = convert_number_type

    @classmethod
    def convert_datetime_type(cls, agate_table: "agate.Table", col_idx: int) -> str:
        zoned = any(moment.tzinfo for moment in agate_table.columns[col_idx].values_without_nulls())
        return "TIMESTAMPTZ" if zoned else "TIMESTAMP"


_SIGNED_BITS = {"INTEGER": 31, "BIGINT": 63, "HUGEINT": 127}


def _text(value: Any) -> str | None:
    return None if value is None else str(value)
