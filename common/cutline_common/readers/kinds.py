"""What each file of a folder holds. Its name tells that, or else its first bytes do."""

import codecs
import os
import re
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache

import pyarrow as pa

from cutline_common.errors import QueryError
from cutline_common.plan.scans import File, Format
from cutline_common.storage import files
from cutline_common.storage.paths import compression_of, format_of
from cutline_common.storage.s3.client import for_each
from cutline_common.storage.scope import Storage


class Doubt(Enum):
    """Why a file can be neither read, skipped nor removed with a clear conscience."""

    TEXT = "is text, and nothing tells whether it is data"
    UNREADABLE = "holds data in a format or a compression that Cutline does not read"
    DANGLING = "is a link to something that is not there"


Kind = Format | Doubt

_NO_DATA = re.compile(
    r"^(readme|licen[cs]e|notice|copying|changelog|makefile|manifest|(md5|sha\d+)sums)(\.txt)?$|\$folder\$$"
    r"|\.(md|rst|html?|pdf|xml|ya?ml|toml|ini|cfg|py|r|sh|sql|ipynb|log|crc|md5|sha\d+|avsc)$"
    r"|(\.(bak|old|orig|te?mp|part|partial|crdownload|_copying_|inprogress\b.*)|~)$",  # Copies, and unfinished files.
    re.I,
)
_TASK_OUTPUT = re.compile(  # As Hadoop and Spark, Hive, and Trino name it.
    r"part-([mr]-)?\d{5}|(\d{6}_\d+(_copy_\d+)?|\d{8}_\d{6}_\d{5}_[\w-]+)(\.(gz|zst|bz2|snappy|lz[4o]|deflate))?$"
)
_PACKED = re.compile(r"\.(parquet|[ct]sv|jsonl?|ndjson)\.\w+$", re.I)
_OWN_EXTENSION = re.compile(r"\.(?!(gz|zst)$)[a-z]+(\.gz|\.zst)?$", re.I)
_OTHER_FORMATS = (b"ORC", b"Obj\x01", b"ARROW1", b"SEQ", b"RCF", b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_BINARY = re.compile(rb"[\x00\x04-\x08\x0e-\x19]")  # Hive separates fields with the bytes 1 to 3.
_HEAD = 512
_COMPRESSED_HEAD = 256 << 10  # More than a block of zstd.


def of_files(paths: Sequence[str], storage: Storage) -> dict[str, Kind]:
    """Those of the files that hold data or may, in order."""
    kinds: dict[str, Kind | None] = {path: format_of(path) for path in paths}
    unnamed = [path for path in paths if not kinds[path] and not _NO_DATA.search(os.path.basename(path))]
    versions = dict(zip(unnamed, files.versions(unnamed, storage), strict=True))
    if found := list(filter(None, versions.values())):
        kinds.update(for_each(lambda file: (file.path, _by_content(file, storage)), found))
    kinds.update(
        (path, Doubt.DANGLING) for path in unnamed if not versions[path] and os.path.islink(storage.absolute(path))
    )
    return {path: kind for path, kind in kinds.items() if kind}


def refuse_doubts(kinds: dict[str, Kind], action: str, *, parquet: bool) -> None:
    """Among Parquet files, text is a note."""
    for path, kind in kinds.items():
        if isinstance(kind, Doubt) and not (parquet and kind is Doubt.TEXT):
            raise QueryError(
                f"Cannot {action}: {path} {kind.value}. Move it away, or start its name with _ to have it left alone. "
                "A glob reads only the files that it matches"
            )


@lru_cache(maxsize=100_000)
def _by_content(file: File, storage: Storage) -> Kind | None:
    name = os.path.basename(file.path)
    try:
        head = _head(file, storage)
    except OSError as error:
        raise QueryError(f"Cannot read {file.path}: {error.strerror or error}") from None
    if not head:
        return None
    binary = _BINARY.search(head)
    if head.startswith((b"PAR1", b"PARE")) and binary:
        return Format.PARQUET
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return Doubt.TEXT
    if binary:
        is_data = head.startswith(_OTHER_FORMATS) or _TASK_OUTPUT.match(name) or _PACKED.search(name)
        return Doubt.UNREADABLE if is_data and ".tar." not in name else None
    if _JSON.match(head):  # Under a name such as map.geojson or Pipfile.lock it need not be rows.
        is_data = not _OWN_EXTENSION.search(name) or _TASK_OUTPUT.match(name) or _PACKED.search(name)
        return Format.JSON if is_data else Doubt.TEXT
    return Format.CSV if _TASK_OUTPUT.match(name) else Doubt.TEXT


def _head(file: File, storage: Storage) -> bytes:
    codec = compression_of(file.path)
    data = files.read_bytes(file, 0, _COMPRESSED_HEAD if codec else _HEAD, storage)
    return pa.CompressedInputStream(pa.BufferReader(data), codec).read(_HEAD) if codec and data else data
