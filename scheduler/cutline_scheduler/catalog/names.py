"""Names of tables, views, macros and types: as a statement spells them, and in full."""

from dataclasses import dataclass

import msgspec

from cutline_common.sql.quoting import fold, identifier

SHARED, TEMP, MAIN = "memory", "temp", "main"
BUILT_IN_SCHEMAS = (MAIN, "information_schema", "pg_catalog")


@dataclass(frozen=True)
class QualifiedName:
    """As it was written. A lone qualifier may be a schema or a catalog."""

    qualifiers: tuple[str, ...]
    name: str

    @property
    def sql(self) -> str:
        return ".".join(map(identifier, (*self.qualifiers, self.name)))

    def __str__(self) -> str:
        return ".".join((*self.qualifiers, self.name))


class Schema(msgspec.Struct, frozen=True):
    """Both parts are folded, but for the namespace of an Iceberg catalog."""

    catalog: str
    name: str

    @property
    def use(self) -> str:
        return f"USE {identifier(self.catalog)}.{identifier(self.name)}"

    @property
    def is_iceberg(self) -> bool:
        return self.catalog not in (SHARED, TEMP)

    @property
    def sql(self) -> str:
        """To DuckDB an Iceberg catalog is a schema of schemas, since a transaction may change only one database."""
        return ".".join(map(identifier, [SHARED] * self.is_iceberg + [self.catalog, self.name]))


DEFAULT_SCHEMA, TEMP_SCHEMA = Schema(SHARED, MAIN), Schema(TEMP, MAIN)


class FullName(msgspec.Struct, frozen=True):
    schema: Schema
    name: str

    @property
    def sql(self) -> str:
        return f"{self.schema.sql}.{identifier(self.name)}"

    @property
    def folded(self) -> "FullName":
        return FullName(self.schema, fold(self.name))

    @property
    def temporary(self) -> bool:
        return self.schema == TEMP_SCHEMA
