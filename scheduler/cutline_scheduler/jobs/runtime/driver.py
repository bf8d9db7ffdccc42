"""Feeds the machine its events and the time, and passes its commands on."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Protocol

import structlog

from cutline_common.proto import cluster_pb2 as pb
from cutline_common.rpc.wire import SCHEDULER_STOPPING
from cutline_scheduler.jobs.machine import commands, events
from cutline_scheduler.jobs.machine.machine import Machine
from cutline_scheduler.jobs.runtime.feed import Feed
from cutline_scheduler.jobs.runtime.outbox import Outbox
from cutline_scheduler.options import SchedulerOptions

TICK_SECONDS = 0.1
# Lines wait this long, so that they are written while the executors work and not while they wait for it.
LOG_DELAY_SECONDS = 0.003

log = structlog.get_logger()


class RunHandler(Protocol):
    """Carries out the commands of one run."""

    contexts: dict[int, pb.StageContext]  # The latest, by stage.

    def carry_out(self, command: commands.RunCommand) -> None: ...


class Driver:
    def __init__(self, options: SchedulerOptions, on_lifecycle: Callable[[commands.LifecycleCommand], None]) -> None:
        self.machine = Machine(options)
        self.outboxes: dict[int, Outbox] = {}
        self.executions: dict[str, RunHandler] = {}
        self.totals: Counter[str] = Counter()
        self.feed = Feed()
        self._on_lifecycle = on_lifecycle
        self._closed = False
        self._loop = asyncio.get_running_loop()
        self._events: deque[events.Event] = deque()
        self._telling = False
        self._lines: list[commands.Log | Callable[[], commands.Log]] = []
        self._tick_seconds = min(TICK_SECONDS, options.executor_timeout / 8)
        self._ticker = self._loop.call_soon(self._tick)

    def tell(self, event: events.Event) -> None:
        """A command may answer at once with another event. Slots are filled when there are no more."""
        if self._closed:
            return
        self._events.append(event)
        if self._telling:
            return
        self._telling = True
        try:
            while self._events:
                now = time.monotonic()
                for command in self.machine.handle(self._events.popleft(), now):
                    self._carry_out(command)
                for command in () if self._events else self.machine.dispatch(now):
                    self._carry_out(command)
        finally:
            self._telling = False

    def log(self, line: commands.Log | Callable[[], commands.Log]) -> None:
        if not self._lines:
            self._loop.call_later(LOG_DELAY_SECONDS, self._write_lines)
        self._lines.append(line)

    def close(self) -> None:
        self._closed = True
        self._ticker.cancel()
        for outbox in self.outboxes.values():
            outbox.close(SCHEDULER_STOPPING)
        self.outboxes.clear()
        self._write_lines()

    def _tick(self) -> None:
        self._ticker = self._loop.call_later(self._tick_seconds, self._tick)
        self.tell(events.Tick())

    def _carry_out(self, command: commands.Command) -> None:
        match command:
            case commands.Log():
                self.totals[command.event] += 1
                self.log(command)
            case commands.Launch():
                if outbox := self.outboxes.get(command.executor):
                    outbox.launch(command, self.executions[command.id.job].contexts[command.id.stage])
            case commands.Disconnect(executor, reason):
                if outbox := self.outboxes.pop(executor, None):
                    outbox.close(reason)
            case (
                commands.Abort() | commands.Recall() | commands.DropFiles() | commands.DropStage() | commands.Dismiss()
            ):
                if outbox := self.outboxes.get(command.executor):
                    outbox.order(command)
            case _ if isinstance(command, commands.LifecycleCommand):
                self._on_lifecycle(command)
            case _:
                self.executions[command.job].carry_out(command)

    def _write_lines(self) -> None:
        lines, self._lines = self._lines, []
        for entry in lines:
            line = entry() if callable(entry) else entry
            getattr(log, line.level)(line.event, **line.fields)
            self.feed.add(line)
