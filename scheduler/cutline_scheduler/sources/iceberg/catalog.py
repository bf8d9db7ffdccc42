"""One Iceberg catalog: its namespaces and the names of its tables."""

import logging
import os
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import pyiceberg.catalog
from pyiceberg import exceptions
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.utils.config import PYICEBERG_HOME, PYICEBERG_YML, Config

from cutline_common.errors import QueryError
from cutline_common.sql.quoting import fold
from cutline_common.storage.scope import Storage
from cutline_scheduler.sources.iceberg.file_io import ScopedIO, explained

Identifier = tuple[str, ...]

_CONNECT_SECONDS, _ANSWER_SECONDS = 5, 60


class _TimedRestCatalog(RestCatalog):
    """pyiceberg would wait for ever."""

    def _config_headers(self, session: Any) -> None:
        super()._config_headers(session)
        session.request = partial(session.request, timeout=(_CONNECT_SECONDS, _ANSWER_SECONDS))


class IcebergCatalog:
    """A namespace inside another is written with a dot. Names match without regard to case."""

    def __init__(self, name: str, storage: Storage) -> None:
        self.name = name
        self.io = ScopedIO(ScopedIO.properties_for(storage))
        # Their messages quote endpoints.
        warnings.filterwarnings("ignore", module="pyiceberg")
        logging.getLogger("pyiceberg").setLevel(logging.CRITICAL)
        _refuse_writable_configuration(storage)
        with explained(f'Cannot open the Iceberg catalog "{name}"'):
            configuration = pyiceberg.catalog._ENV_CONFIG = Config()  # As it is now, not as it was at the import.
            if not (settings := configuration.get_catalog_config(name)):
                raise QueryError(
                    f'The Iceberg catalog "{name}" is not configured. Describe it in ~/{PYICEBERG_YML}, or in the '
                    f"scheduler's PYICEBERG_CATALOG__{name.upper()}__* variables"
                )
            is_rest = (settings.get("type") or settings.get("uri", "")).lower().startswith(("rest", "http"))
            self.client = _TimedRestCatalog(name, **settings) if is_rest else pyiceberg.catalog.load_catalog(name)
        self.client.properties = {**self.client.properties, **self.io.properties}
        self.client._load_file_io = lambda *_, **__: self.io  # Or a table's properties could choose another.

    def explained(self) -> AbstractContextManager[None]:
        return explained(f'A request to the Iceberg catalog "{self.name}" failed')

    def namespaces(self) -> list[str]:
        with self.explained():
            return sorted(".".join(each) for each in self.client.list_namespaces())

    def tables(self, namespace: str) -> list[str]:
        with self.explained():
            return sorted(each[-1] for each in self.client.list_tables(self.namespace(namespace)))

    def namespace(self, name: str) -> Identifier:
        if found := self._find_namespace(name):
            return found
        raise QueryError(f'Schema "{name}" does not exist in the Iceberg catalog "{self.name}"')

    def load(self, namespace: str, name: str) -> Any:
        """pyiceberg's table, or None."""
        missing = (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError)
        with self.explained():
            with suppress(*missing):
                return self.client.load_table((*namespace.split("."), name))
            with suppress(*missing):
                found = self._find_namespace(namespace)
                if identifier := found and _match(name, self.client.list_tables(found)):
                    return self.client.load_table(identifier)
        return None

    def create_namespace(self, name: str, if_not_exists: bool) -> None:
        with self.explained(), suppress(exceptions.NamespaceAlreadyExistsError):
            if not self._find_namespace(name):
                self.client.create_namespace(tuple(map(checked_name, name.split("."))))
                return
        if not if_not_exists:
            raise QueryError(f'Schema "{name}" already exists in the Iceberg catalog "{self.name}"')

    def drop_namespace(self, name: str) -> None:
        if not (found := self._find_namespace(name)):
            return
        with self.explained():
            try:
                self.client.drop_namespace(found)
            except exceptions.NamespaceNotEmptyError:
                raise QueryError(f'Cannot drop schema "{name}": it is not empty. Drop its tables first') from None

    def rename_table(self, namespace: str, name: str, new_name: str) -> None:
        table, taken = self.load(namespace, name), self.load(namespace, checked_name(new_name))
        if table is None:
            raise QueryError(f'Table "{self.name}.{namespace}.{name}" does not exist')
        if taken is not None and taken.name() != table.name():
            raise QueryError(f'Table "{self.name}.{namespace}.{new_name}" already exists')
        if table.name()[-1] != new_name:
            with self.explained():
                self.client.rename_table(table.name(), (*table.name()[:-1], new_name))

    def _find_namespace(self, name: str) -> Identifier | None:
        found: Identifier | None = ()
        with self.explained():
            for part in name.split("."):
                if not (found := _match(part, self.client.list_namespaces(found))):
                    return None
        return found


def checked_name(name: str) -> str:
    """Catalogs make URLs of names, and split them at dots."""
    if not name or set(name) & set("./?#\0"):
        raise QueryError(f"The name {name!r} cannot be used in an Iceberg catalog: it is empty, or has one of . / ? #")
    return name


def _match(name: str, identifiers: Iterable[Identifier]) -> Identifier | None:
    alike = [each for each in identifiers if fold(each[-1]) == fold(name)]
    found = [each for each in alike if each[-1] == name] or alike
    if len(found) > 1:
        raise QueryError(f'"{name}" is ambiguous in an Iceberg catalog: {", ".join(each[-1] for each in found)}')
    return found[0] if found else None


def _refuse_writable_configuration(storage: Storage) -> None:
    """pyiceberg's last resort is the working folder, which is the first of --data. SQL could name an endpoint there."""
    folders = filter(None, [os.environ.get(PYICEBERG_HOME), os.path.expanduser("~"), os.getcwd()])
    file = next(filter(os.path.isfile, (os.path.abspath(f"{folder}/{PYICEBERG_YML}") for folder in folders)), None)
    if file is None or storage.unrestricted:
        return
    try:
        storage.check(file)
    except QueryError:
        return
    raise QueryError(f"{file} is under --data, where SQL could read and change it. Move it, and set {PYICEBERG_HOME}")
