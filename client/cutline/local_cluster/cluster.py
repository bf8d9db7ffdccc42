"""A cluster of real processes on this machine, which ends with the process that started it."""

import importlib
import os
import secrets
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cutline.local_cluster.processes import NodeProcess
from cutline_common.config.resources import MEMORY_SHARE, memory_limit
from cutline_common.config.sizes import parse_bytes
from cutline_common.errors import CutlineError

if TYPE_CHECKING:
    from cutline.connection import Connection

Logs = bool | str | Path

_STOP_SECONDS = 3.0
_REVIVE_SECONDS = 0.5


def local(
    executors: int = 2,
    slots: int = 1,
    *,
    memory: int | str | None = None,
    data: Sequence[str | Path] = (),
    logs: Logs = False,
    scheduler_options: Mapping[str, Any] | None = None,
    executor_options: Mapping[str, Any] | None = None,
) -> "Connection":
    """Start a scheduler and executors on loopback, and connect. Closing the connection stops them.

    `memory` is each executor's; by default they share 70% of the machine's. SQL may touch whatever this user can,
    or only `data` if that is given. `logs` is True or "json" for standard error, or a Path to append JSON lines to.
    """
    cluster = LocalCluster(
        executors,
        slots,
        memory=memory,
        data=data,
        logs=logs,
        scheduler_options={"drain_seconds": 0, "state_dir": None, **(scheduler_options or {})},
        executor_options=executor_options,
    )
    try:
        connection = cluster.connect(reconnect_seconds=0)  # Nothing would start this scheduler again.
        cluster.revive_executors()
    except BaseException:
        cluster.close()
        raise
    connection.on_close = cluster.close
    return connection


class LocalCluster:
    """The processes behind `local()`, with a handle on each."""

    def __init__(
        self,
        executors: int = 2,
        slots: int = 1,
        *,
        memory: int | str | None = None,
        data: Sequence[str | Path] = (),
        logs: Logs = False,
        scheduler_options: Mapping[str, Any] | None = None,
        executor_options: Mapping[str, Any] | None = None,
    ) -> None:
        if executors < 0 or slots < 1:
            raise CutlineError(f"A cluster cannot have {executors} executors of {slots} slots.")
        if not isinstance(logs, bool | Path) and logs not in ("json", "console"):
            raise CutlineError(f'logs must be True, False, "json" or a Path, not {logs!r}.')
        roots = [data] if isinstance(data, str | Path) else list(data)
        if memory is None:
            memory = int(MEMORY_SHARE * memory_limit() / max(1, executors))
        elif isinstance(memory, str):
            memory = parse_bytes(memory)
        self.token = secrets.token_hex(24)
        self.folder = Path(tempfile.mkdtemp(prefix="cutline-"))
        self.executors: list[NodeProcess] = []
        self._logs = logs
        self._closing = threading.Event()
        self._reviver: threading.Thread | None = None
        self._nodes: list[NodeProcess] = []
        self._stop = weakref.finalize(self, _stop, self._nodes, self.folder, self._closing, os.getpid(), bool(logs))
        self._executor_options = {"slots": slots, "memory": memory, **(executor_options or {})}
        try:
            own = {
                "listen": "127.0.0.1:0",
                "state_dir": self.folder / "state",
                "data": roots,
                "unrestricted": not roots,
                "tables": None if roots else str(self.folder / "tables"),
            }
            self.scheduler = self._spawn("scheduler", "scheduler", own | dict(scheduler_options or {}))
            self.scheduler.instruct()
            starting = [self._spawn_executor({}) for _ in range(executors)]
            importlib.import_module("cutline.connection")  # While they start.
            self.scheduler.await_ready()
            self.address = self.scheduler.options["listen"] = self.scheduler.address
            self._admit(starting)
        except BaseException:
            self.close()
            raise

    def connect(self, **options: Any) -> "Connection":
        from cutline.connection import connect

        settings = self.scheduler.options
        trusted = settings.get("tls_ca") or settings.get("tls_cert")
        return connect(self.address, settings["token"], **{"tls_ca": trusted, "timeout": 20.0, **options})

    def add_executor(self, **options: Any) -> NodeProcess:
        node = self._spawn_executor(options)
        self._admit([node])
        return node

    def revive_executors(self) -> None:
        """From now on, start again any executor that dies."""
        arguments = (self.scheduler, self.executors, self._closing)
        self._reviver = threading.Thread(target=_revive, args=arguments, name="cutline-revive", daemon=True)
        self._reviver.start()

    def close(self) -> None:
        self._stop()
        if self._reviver:
            self._reviver.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _spawn(self, role: str, name: str, options: dict[str, Any]) -> NodeProcess:
        log = self._logs if isinstance(self._logs, Path) else None if self._logs else self.folder / f"{name}.log"
        shared = {
            "token": self.token,
            "allow_python": True,
            "log_format": "console" if self._logs in (True, "console") else "json",
        }
        node = NodeProcess(role, shared | options, self.folder, log)
        self._nodes.append(node)
        node.spawn()
        return node

    def _spawn_executor(self, options: dict[str, Any]) -> NodeProcess:
        name = f"executor-{len(self.executors) + 1}"
        own = {"name": name, "work_dir": self.folder / name, "python_path": list(map(os.path.abspath, sys.path))}
        self.executors.append(self._spawn("executor", name, own | self._executor_options | options))
        return self.executors[-1]

    def _admit(self, nodes: list[NodeProcess]) -> None:
        for node in nodes:
            node.options = {"scheduler": self.address, **node.options}
            node.instruct()
        for node in nodes:
            node.await_ready()


def _revive(scheduler: NodeProcess, executors: list[NodeProcess], closing: threading.Event) -> None:
    while not closing.wait(_REVIVE_SECONDS) and scheduler.alive:
        for node in executors:
            with suppress(CutlineError, OSError, ValueError):  # The next round tries again.
                if not node.alive:
                    node.start()


def _stop(nodes: list[NodeProcess], folder: Path, closing: threading.Event, owner: int, logged: bool) -> None:
    if os.getpid() != owner:  # A fork of the owner is exiting.
        return
    closing.set()
    for node in nodes:
        if logged and node.role == "executor":  # Killing it is quicker, but the log would call it lost.
            node.interrupt()
    for node in reversed(nodes):
        node.retire(_STOP_SECONDS if logged or node.role == "scheduler" else 0)
    shutil.rmtree(folder, ignore_errors=True)
