"""The two ways to an Iceberg table: by its path, and through a catalog. Only their use loads pyiceberg."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources.lake.table import LakeTable

if TYPE_CHECKING:
    from cutline_scheduler.sources.iceberg.catalog import IcebergCatalog


def iceberg_table(
    path: str, storage: Storage, *, version: str | None = None, allow_moved_paths: bool = False
) -> LakeTable:
    """A table to read: a metadata file, or a folder and either its version hint or a `version`."""
    from cutline_scheduler.sources.iceberg.path_table import PathTable

    return PathTable(path, storage, version, allow_moved_paths)


class IcebergCatalogs:
    """Those that `--catalog` names. Each is opened when a statement first needs it, and again if that failed."""

    def __init__(self, names: Iterable[str], storage: Storage) -> None:
        self.names = tuple(dict.fromkeys(names))
        self._storage = storage
        self._opened: dict[str, IcebergCatalog] = {}
        self._opening = {name: threading.Lock() for name in self.names}

    def find(self, name: str) -> str | None:
        return next((each for each in self.names if fold(each) == fold(name)), None)

    def table(self, catalog: str, namespace: str, name: str) -> LakeTable:
        """It need not exist yet."""
        from cutline_scheduler.sources.iceberg.catalog_table import CatalogTable

        return CatalogTable(self._open(catalog), namespace, name)

    def namespaces(self, catalog: str) -> list[str]:
        return self._open(catalog).namespaces()

    def tables(self, catalog: str, namespace: str) -> list[str]:
        return self._open(catalog).tables(namespace)

    def create_namespace(self, catalog: str, namespace: str, if_not_exists: bool = False) -> None:
        self._open(catalog).create_namespace(namespace, if_not_exists)

    def drop_namespace(self, catalog: str, namespace: str) -> None:
        self._open(catalog).drop_namespace(namespace)

    def rename_table(self, catalog: str, namespace: str, name: str, new_name: str) -> None:
        self._open(catalog).rename_table(namespace, name, new_name)

    def _open(self, catalog: str) -> "IcebergCatalog":
        from cutline_scheduler.sources.iceberg.catalog import IcebergCatalog

        if not (name := self.find(catalog)):
            raise QueryError(f'Catalog "{catalog}" does not exist: the scheduler has no such --catalog')
        with self._opening[name]:
            if name not in self._opened:
                self._opened[name] = IcebergCatalog(name, self._storage)
            return self._opened[name]
