"""One snapshot of an Iceberg table."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from pyiceberg.utils.datetime import datetime_to_millis

from cutline_common.errors import QueryError
from cutline_common.sql.types import SqlType
from cutline_common.storage.schemes import by_filesystem
from cutline_scheduler.sources.iceberg.bounds import read_bounds
from cutline_scheduler.sources.iceberg.definitions import definition_of, stored_fields
from cutline_scheduler.sources.iceberg.file_io import ScopedIO, explained
from cutline_scheduler.sources.iceberg.manifests import LiveFiles
from cutline_scheduler.sources.iceberg.types import optional_text
from cutline_scheduler.sources.lake.table import FileLayout, LakeFile, LakeTable

CHANGE_ID = "cutline.change-id"  # In a snapshot's summary.

_in_use: "WeakValueDictionary[tuple[object, ...], IcebergVersion]" = WeakValueDictionary()


class IcebergVersion:
    def __init__(
        self, name: str, table: LakeTable, metadata: Any, io: ScopedIO, at: int | datetime | None = None
    ) -> None:
        self.location, self.identity, self.metadata, self._io = table.location, table.identity, metadata, io
        if "encryption.key-id" in metadata.properties:
            raise QueryError(f"The Iceberg table {self.location} uses encryption, which Cutline cannot read")
        self.snapshot = metadata.current_snapshot() if at is None else self._snapshot_at(at)
        self.number: int = self.snapshot.snapshot_id if self.snapshot else 0
        with self._explained():
            self.schema = (at is not None and metadata.schema_by_id(self.snapshot.schema_id)) or metadata.schema()
            self.definition = definition_of(name, metadata, self.schema)
            fields = stored_fields(self.schema.fields, metadata.name_mapping())
            self.layout = FileLayout(fields, data_folder=data_folder(metadata, io))

    def shared(self) -> "IcebergVersion":
        """The equal version that is already in use, with what it has read, or else this one."""
        where = self.identity, self.location, self._io.storage, type(self._io), self.definition.name
        key = (*where, self.metadata.last_updated_ms, self.number, self.schema.schema_id)
        found = _in_use.setdefault(key, self)
        return found if found.metadata == self.metadata else self

    @cached_property
    def files(self) -> Sequence[LakeFile]:
        paths = [self._io.absolute(file.file_path) for file in self.data_files]
        by_filesystem(paths)  # Refuses other schemes.
        self._io.storage.check_listed(paths, f"the Iceberg table {self.location}")
        with self._explained():
            deleted = self._live.deleted_rows()
            identities = {spec.spec_id: self._identities(spec) for spec in self.metadata.partition_specs}
            return [
                LakeFile(
                    path,
                    file.file_size_in_bytes,
                    file.record_count,
                    {
                        field.name: optional_text(field.field_type, file.partition[at])
                        for at, field in identities[file.spec_id]
                    },
                    deleted.get(file.file_path, ()),
                )
                for path, file in zip(paths, self.data_files, strict=True)
            ]

    @cached_property
    def data_files(self) -> list[Any]:
        """pyiceberg's record of each of `files`."""
        return [entry.data_file for entry in self._live.data]

    def bounds(self, column: str) -> Sequence[tuple[str, str] | None]:
        position = [each.name for each in self.definition.columns].index(column)
        declared, field = self.definition.columns[position], self.schema.fields[position]
        if declared.collation or SqlType.parse(declared.type).kind in ("ENUM", "JSON"):  # Not in the order of text.
            return [None] * len(self.data_files)
        specs = self.metadata.specs()
        with self._explained():
            return [read_bounds(field, file, specs[file.spec_id]) for file in self.data_files]

    @cached_property
    def _live(self) -> LiveFiles:
        with self._explained():
            return LiveFiles(self.snapshot, self._io, self.location)

    def _identities(self, spec: Any) -> list[tuple[int, Any]]:
        """The columns whose values a partition gives, each with its position there."""
        columns = {field.field_id: field for field in self.schema.fields}
        return [
            (position, columns[field.source_id])
            for position, field in enumerate(spec.fields)
            if str(field.transform) == "identity" and field.source_id in columns
        ]

    def _snapshot_at(self, at: int | datetime) -> Any:
        if isinstance(at, int):
            found, wanted = self.metadata.snapshot_by_id(at), f"with the id {at}"
        else:
            limit = datetime_to_millis(at if at.tzinfo else at.replace(tzinfo=UTC))
            found, wanted, later = None, f"at or before {at}", None
            for entry in reversed(self.metadata.snapshot_log):
                snapshot = self.metadata.snapshot_by_id(entry.snapshot_id)
                change = snapshot and change_id(snapshot)
                # A change may take two snapshots, and the table never stood at the first.
                if entry.timestamp_ms <= limit and not (change and change == later):
                    found = snapshot
                    break
                later = change
        if not found:
            raise QueryError(f"The Iceberg table {self.location} has no snapshot {wanted}")
        return found

    def _explained(self) -> Any:
        return explained(f"Cannot read the metadata of the Iceberg table {self.location}")


def change_id(snapshot: Any) -> str | None:
    return snapshot.summary.additional_properties.get(CHANGE_ID) if snapshot.summary is not None else None


def data_folder(metadata: Any, io: ScopedIO) -> str:
    folder = metadata.properties.get("write.data.path") or f"{metadata.location.rstrip('/')}/data"
    return io.absolute(folder).rstrip("/")
