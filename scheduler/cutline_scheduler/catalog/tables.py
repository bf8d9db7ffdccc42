"""Cutline's own tables are Delta tables, each in a folder that is named after it and its schema."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from cutline_common.sql.quoting import fold
from cutline_common.storage.schemes import filesystem_of
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog.names import MAIN, SHARED, FullName, Schema
from cutline_scheduler.commit.target import Target

DEFAULT_FOLDER = "cutline_tables"

_WRITTEN = re.compile(r"(.*/)?((migrated-)?part-\d+-[0-9a-f]{8}-\d+|empty)\.parquet")


def is_written_by_cutline(name: str) -> bool:
    """Of a data file, by its name within its table's folder."""
    return bool(_WRITTEN.fullmatch(name))


@dataclass(frozen=True)
class TableFolder:
    """Holds `t` for the table main.t, and `raw.t` for raw.t."""

    path: str
    storage: Storage

    def location(self, name: FullName) -> str:
        parts = [name.name] if name.schema.name == MAIN else [name.schema.name, name.name]
        spelled = ".".join(quote(fold(part), safe="").replace(".", "%2E") for part in parts)
        return f"{self.path}/{'%5F' + spelled[1:] if spelled.startswith('_') else spelled}"

    def target(self, name: FullName) -> Target:
        return Target.at(self.location(name), self.storage)

    def names(self) -> list[FullName]:
        """Of its folders, which one listing gives. Some may hold no table."""
        filesystem = filesystem_of(self.path)
        with filesystem.explained(self.path):
            children = list(filesystem.children(self.path)) if filesystem.has_folder(self.path) else []
        names = []
        for child in children:
            *schema, table = map(unquote, child.rstrip("/").split(".", 1))
            name = FullName(Schema(SHARED, fold(schema[0]) if schema else MAIN), table)
            if table and name.schema.name and f"{self.location(name)}/" == f"{self.path}/{child}":
                names.append(name)
        return names

    def within(self, name: str) -> "TableFolder":
        return TableFolder(f"{self.path}/{name}", self.storage)


def table_folder(given: str | None, storage: Storage) -> TableFolder | None:
    """None if SQL may write nowhere."""
    if not (given or storage.data or storage.unrestricted):
        return None
    return TableFolder(storage.check(given or DEFAULT_FOLDER).rstrip("/"), storage)
