"""The file operations of a commit, in an object store. Only calls that take no globs are used."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress

import msgspec

from cutline_common import object_store
from cutline_common.errors import QueryError
from cutline_common.object_store import PREFIX, REQUESTS_AT_ONCE, s3
from cutline_common.writes import OPEN_MARK

LEASE_SECONDS = 60.0


class Bucket:
    def explained(self, target: str) -> AbstractContextManager[None]:
        return object_store.explained(target)

    def claim(self, path: str, owner: str) -> "Lease | None":
        """None if another scheduler has it."""
        lease = Lease(path, owner)
        return lease if lease.take() else None

    def exists(self, path: str) -> bool:
        return s3().exists(path)

    def contents(self, folder: str) -> list[str]:
        return object_store.list_folder(folder)

    def absent(self, folder: str, names: Iterable[str]) -> list[str]:
        present = set(object_store.list_folder(folder))
        return [name for name in names if f"{folder}/{name}" not in present]

    def open_folder(self, folder: str) -> None:
        self.write(f"{folder}/{OPEN_MARK}", b"")

    def read(self, path: str) -> bytes:
        return s3().cat_file(path)

    def write(self, path: str, data: bytes) -> None:
        s3().pipe_file(path, data)

    def publish(self, moves: Mapping[str, str], root: str) -> None:
        """The store copies the objects by itself. The staged ones stay until their folder is cleared."""
        _for_each(lambda staged: s3().cp_file(staged, f"{root}/{moves[staged]}"), moves)

    def withdraw(self, moves: Mapping[str, str], root: str) -> None:
        self.remove(root, moves.values())

    def remove(self, root: str, names: Iterable[str]) -> None:
        _for_each(s3().rm_file, (f"{root}/{name}" for name in names))

    def remove_if_empty(self, folder: str) -> None:
        """An empty folder does not exist."""

    def clear(self, folder: str, keep: str = "") -> None:
        # The second listing finds what stragglers uploaded before they could see that the open mark had gone.
        for _ in range(2):
            _for_each(s3().rm_file, (url for url in object_store.list_folder(folder) if url != keep))
        bucket, _, key = folder.removeprefix(PREFIX).partition("/")
        with suppress(PermissionError):  # The parts of a dead task's upload are in no listing, but they are billed.
            for upload in s3().call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{key}/").get("Uploads", ()):
                with suppress(FileNotFoundError):
                    s3().call_s3(
                        "abort_multipart_upload", Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )

    def swap(self, moves: Mapping[str, str], removed: Iterable[str], root: str, spare: str) -> bool:
        """An object store cannot change several objects in one step."""
        return False


class _Terms(msgspec.Struct):
    owner: str
    expires: float


class Lease:
    """An object that only one scheduler can create. If that one dies it expires, or is taken up after its restart."""

    def __init__(self, url: str, owner: str) -> None:
        self._url = url
        self._owner = owner
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="lease", daemon=True)

    def take(self) -> bool:
        terms = self._terms()
        if terms and terms.owner != self._owner and terms.expires > time.time():
            return False
        if terms:
            s3().rm_file(self._url)
        try:
            self._put("create")
        except FileExistsError:
            if not self.is_held():  # It is, if only the answer to the first request was lost.
                return False
        self._renewer.start()
        return True

    def is_held(self) -> bool:
        terms = self._terms()
        return terms is not None and terms.owner == self._owner

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        if self.is_held():
            s3().rm_file(self._url)

    def _renew(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 6):
            with suppress(QueryError), object_store.explained(self._url):
                if self.is_held():
                    self._put("overwrite")

    def _put(self, mode: str) -> None:
        s3().pipe_file(self._url, msgspec.json.encode(_Terms(self._owner, time.time() + LEASE_SECONDS)), mode=mode)

    def _terms(self) -> _Terms | None:
        with suppress(FileNotFoundError):
            return msgspec.json.decode(s3().cat_file(self._url, max_concurrency=1), type=_Terms)
        return None


def _for_each(request: Callable[[str], object], urls: Iterable[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(request, urls))
