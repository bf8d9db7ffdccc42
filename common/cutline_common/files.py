"""Finding files, on disk or in an object store, and telling whether they have changed."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence

from cutline_common import object_store
from cutline_common.errors import QueryError
from cutline_common.scans import File, Format
from cutline_common.storage import Storage, is_url
from cutline_common.writes import HOME, RECORD, Change

_EXTENSION = re.compile(r"\.(?:(?P<parquet>parquet)|(?:(?P<csv>[ct]sv)|(?P<json>jsonl?|ndjson))(?:\.gz|\.zst)?)$", re.I)
_WILDCARD = re.compile(r"[*?\[]")


def format_of(path: str) -> Format | None:
    match = _EXTENSION.search(path)
    return Format(match.lastgroup) if match and match.lastgroup else None


def is_glob(path: str) -> bool:
    return _WILDCARD.search(path) is not None


def escape(path: str) -> str:
    """The glob that matches only this path. DuckDB takes every name that it is given for a glob."""
    return _WILDCARD.sub(r"[\g<0>]", path)


def expand(pattern: str, storage: Storage) -> list[str]:
    """The files that a glob matches, in DuckDB's order."""
    storage.check(pattern)
    with storage.side_cursor() as cursor:
        paths = [path for (path,) in cursor.execute("FROM glob(?)", [pattern]).fetchall()]
    storage.check_listed(paths, pattern)
    return paths


def is_folder(path: str, storage: Storage) -> bool:
    absolute = storage.check(path)
    if is_url(absolute):
        return not is_glob(path) and not stamps([absolute], storage)[0] and object_store.has_folder(absolute)
    return os.path.isdir(absolute)


def folder_files(folder: str, storage: Storage) -> list[str]:
    """The files at any depth of a folder, in order, but for hidden ones: staged output, markers and checksums."""
    absolute = storage.check(folder).rstrip("/")
    if is_url(absolute):
        names = (path.removeprefix(f"{absolute}/") for path in _settled_objects(absolute))
        visible = [name for name in names if not any(map(_is_hidden, name.split("/")))]
    else:
        visible = list(_walk(absolute))
    paths = sorted(f"{folder.rstrip('/')}/{name}" for name in visible)
    storage.check_listed(paths, folder)
    return paths


def stamps(paths: Sequence[str], storage: Storage) -> list[File | None]:
    """Each file's stamp, or None if there is no such file. The caller has checked the paths."""
    objects = object_store.stamps([path for path in paths if is_url(path)])
    return [objects[path] if path in objects else _local_stamp(path, storage) for path in paths]


def verify(files: Iterable[File], storage: Storage) -> list[File]:
    """Fail unless these files are as they were listed. Returns this node's stamps of them."""
    listed = list(dict.fromkeys(files))
    paths = [file.path for file in listed]
    object_store.forget(paths)
    found = []
    for file, now in zip(listed, stamps(paths, storage), strict=True):
        if now is None:
            raise QueryError(f"{file.path} was removed during the query, or this executor cannot see it")
        if not now.is_same(file):
            raise QueryError(f"{file.path} changed during the query. Run the query again")
        found.append(now)
    return found


def read_bytes(file: File, start: int, stop: int, storage: Storage) -> bytes:
    if is_url(file.path):
        return object_store.read(file, start, stop)
    with open(storage.absolute(file.path), "rb") as source:
        source.seek(start)
        return source.read(max(0, stop - start))


def _settled_objects(folder: str) -> set[str]:
    """While a commit is changing its objects one by one, those from before it or those from after it."""
    urls = set(object_store.list_folder(folder))
    for record in [url for url in urls if url.endswith(f"/{HOME}/{RECORD}")]:
        with object_store.explained(record):
            try:
                change = Change.decode(object_store.s3().cat_file(record), record)
            except FileNotFoundError:  # It has ended, so the listing may be from its middle.
                return _settled_objects(folder)
        root = record.removesuffix(f"{HOME}/{RECORD}")
        urls -= {root + name for name in change.hidden({url.removeprefix(root) for url in urls})}
    return urls


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _walk(folder: str) -> Iterator[str]:
    try:
        entries = [entry for entry in os.scandir(folder) if not _is_hidden(entry.name)]
    except OSError as error:
        raise QueryError(f"Cannot list {folder}: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from (f"{entry.name}/{name}" for name in _walk(entry.path))
        elif entry.is_file():
            yield entry.name


def _local_stamp(path: str, storage: Storage) -> File | None:
    try:
        status = os.stat(storage.absolute(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise QueryError(f"Cannot read {path}: {error.strerror}") from None
    if stat.S_ISDIR(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode):
        raise QueryError(f"Cannot read {path}: it is a pipe or a device, and executors read only regular files")
    return File(path, status.st_size, status.st_mtime_ns, inode_changed=status.st_ctime_ns)
