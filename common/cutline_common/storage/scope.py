"""What SQL may read and write."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cutline_common.errors import QueryError
from cutline_common.storage.paths import is_url, scheme_of, without_file_scheme
from cutline_common.storage.schemes import filesystem_of

PRIVATE_MARK = ".cutline-private"


def make_private(folder: Path) -> None:
    """Put a state or work folder out of SQL's reach, on every node that can see it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / PRIVATE_MARK).touch()


@dataclass(frozen=True)
class Storage:
    data: tuple[str, ...] = ()  # Folders and URLs. A relative path starts at the first.
    unrestricted: bool = False

    def __post_init__(self) -> None:
        given = map(without_file_scheme, self.data)
        roots = tuple(root.rstrip("/") if is_url(root) else os.path.abspath(root) for root in given)
        object.__setattr__(self, "data", roots)

    def enter(self) -> None:
        """Work in the first data folder, since DuckDB starts a relative path at the process's own."""
        if self.data and os.path.isdir(self.data[0]):
            os.chdir(self.data[0])

    def absolute(self, path: str) -> str:
        if path.startswith("/"):
            return path
        path = os.path.expanduser(without_file_scheme(path))
        if is_url(path) or os.path.isabs(path):
            return path
        return f"{self.data[0] if self.data else os.getcwd()}/{path.removeprefix('./')}"

    def anchored(self, path: str) -> str:
        """The name to give DuckDB, which starts a relative path at the process's folder, and never at a URL."""
        absolute = self.absolute(path)
        return absolute if is_url(absolute) else without_file_scheme(path)

    def check(self, path: str) -> str:
        """The absolute form of a path that SQL may touch, whether or not it exists. Any other is refused."""
        if "\0" in path:
            raise QueryError(f"Cannot access {path!r}: a path cannot hold a NUL character")
        absolute = self.absolute(path)
        filesystem = filesystem_of(absolute)
        if self.unrestricted:
            return absolute
        real = filesystem.real(absolute)
        roots = (filesystem.real(root) for root in self.data if scheme_of(root) == scheme_of(absolute))
        # Some servers and proxies resolve dots in a key, so such a key lies nowhere for sure.
        if ".." in real.split("/") or not any(f"{real}/".startswith(f"{root.rstrip('/')}/") for root in roots):
            allowed = ", ".join(self.data) or "none was given"
            raise QueryError(f"Cannot access {path}: it is outside the cluster's --data ({allowed})")
        if self.is_private(absolute):
            raise QueryError(f"Cannot access {path}: it is in a state or work folder of the cluster")
        return absolute

    def is_private(self, path: str) -> bool:
        absolute = self.absolute(path)
        return not is_url(absolute) and "\0" not in absolute and _is_private(os.path.realpath(absolute))

    def check_listed(self, paths: Iterable[str], listing: str) -> None:
        """Check the many paths that a glob or a folder gave. The refusal does not tell what lies out of reach."""
        if self.unrestricted:
            return
        absolute = cache(self.absolute)
        folders_and_links = set()
        for path in paths:
            folder, slash, name = path.rpartition("/")
            whole = absolute(f"{folder}/") + name if slash else self.absolute(path)
            folders_and_links.add(whole if os.path.islink(whole) else whole.rpartition("/")[0] or "/")
        try:
            for path in folders_and_links:
                self.check(path)
        except QueryError:
            raise QueryError(
                f"Cannot access {listing}: it leads outside the cluster's --data, or into a state or work folder"
            ) from None

    def problems(self) -> list[str]:
        """Why this process cannot see the data, if it cannot."""
        problems = []
        for root in self.data:
            try:
                filesystem_of(root).probe(self.check(root) if is_url(root) else root)
            except (OSError, QueryError) as error:
                problems.append(f"Cannot read --data {root}: {getattr(error, 'strerror', None) or error}")
        return problems


def _is_private(path: str) -> bool:
    parent = os.path.dirname(path)
    return os.path.exists(f"{path}/{PRIVATE_MARK}") or (parent != path and _is_private(parent))
