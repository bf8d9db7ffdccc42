"""The hidden folders of temporary tables. Each scheduler has its own, and holds a claim on it while it has any.

Schedulers may share the tables' folder. Whichever of them finds a claim that nobody holds removes that one's tables.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

from cutline_common.errors import ErrorKind, QueryError
from cutline_common.storage.filesystem import Claim
from cutline_common.storage.schemes import filesystem_of
from cutline_scheduler.catalog.tables import TableFolder

TEMPORARY = ".temporary-"  # How the folder of a scheduler's temporary tables begins.
SWEEP_SECONDS = 60.0

log = structlog.get_logger()


class TemporaryFolders:
    def __init__(self, tables: TableFolder, owner: str) -> None:
        self._tables = tables
        self._owner = owner
        self._filesystem = filesystem_of(tables.path)
        self._claims = f"{tables.path}/{TEMPORARY}claims"  # Together, so that one short listing finds them all.
        self._lock = threading.Lock()
        self._claim: Claim | None = None
        self._sessions: set[str] = set()  # Those that have tables.
        self._leases: dict[str, bytes] = {}  # As the last sweep found them.
        self._taken: dict[str, Claim] = {}  # Claims on tables that have yet to be removed.
        self._closed = threading.Event()

    def open(self) -> None:
        """Remove what this scheduler left before its restart, and from now on what dead ones leave."""
        with self._tidying():
            self._filesystem.discard(self._folder(self._owner))
            self.sweep()
        threading.Thread(target=self._keep_sweeping, name="sweeper", daemon=True).start()

    def of(self, session: str) -> TableFolder:
        return self._tables.within(f"{TEMPORARY}{self._owner}/{session}")

    def claim(self, session: str) -> None:
        """Call it before each write. Until the first, the folder may be missing or read-only."""
        with self._lock, self._filesystem.explained(self._claims):
            if self._claim and not self._claim.is_held():
                lost, self._claim = self._claim, None
                lost.release()
            self._claim = self._claim or self._filesystem.claim(f"{self._claims}/{self._owner}", self._owner)
            if not self._claim:
                raise QueryError("Another scheduler is tidying the temporary tables. Try again", ErrorKind.TRANSIENT)
            self._sessions.add(session)

    def remove(self, session: str) -> None:
        with self._tidying():
            self._filesystem.discard(self.of(session).path)
        with self._lock:
            self._sessions.discard(session)
            if not self._sessions:
                self._give_up()

    def sweep(self) -> None:
        earlier, self._leases = self._leases, {}
        with self._tidying(), suppress(FileNotFoundError, NotADirectoryError):
            for path in self._filesystem.contents(self._claims):
                if (owner := path.rpartition("/")[2]) == self._owner:
                    with self._lock, self._tidying():
                        if not self._sessions:  # It is from before a restart, or its removal failed.
                            self._claim = self._claim or self._filesystem.claim(path, owner)
                            self._give_up()
                else:
                    with self._tidying():
                        # A lease also runs out while the store is down, or by a wrong clock. A dead one stays the same.
                        if self._filesystem.claims_expire:
                            self._leases[owner] = self._filesystem.read(path)
                        if owner in self._taken or self._leases.get(owner) == earlier.get(owner):
                            self._remove_if_unclaimed(owner)

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._give_up()

    def _folder(self, owner: str) -> str:
        return f"{self._tables.path}/{TEMPORARY}{owner}"

    def _give_up(self) -> None:
        with self._tidying():
            if self._claim:
                self._remove(self._owner, self._claim)
                self._claim = None

    def _keep_sweeping(self) -> None:
        while not self._closed.wait(SWEEP_SECONDS):
            self.sweep()

    def _remove_if_unclaimed(self, owner: str) -> None:
        if claim := self._taken.get(owner) or self._filesystem.claim(f"{self._claims}/{owner}", self._owner):
            self._taken[owner] = claim
            self._remove(owner, claim)
            del self._taken[owner]

    def _remove(self, owner: str, claim: Claim) -> None:
        """The claim goes last: if the tables cannot be removed, it is how a later sweep finds them."""
        self._filesystem.discard(self._folder(owner))
        claim.release()
        self._filesystem.remove_if_empty(self._claims)

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        try:
            with self._filesystem.explained(self._tables.path):
                yield
        except QueryError as error:
            log.warning("temporary_tables_not_removed", error=str(error))
