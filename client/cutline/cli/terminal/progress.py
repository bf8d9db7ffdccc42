"""A live bar for each stage of a running job, on standard error."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from cutline.job import Progress

if TYPE_CHECKING:
    from rich.console import RenderableType

_QUIET_SECONDS = 0.3  # A quicker job draws nothing, and never loads rich.
_FRAME_SECONDS = 0.1
_MOST_BARS = 12


class StageBars:
    """Entering gives the function to call with the job's progress. Leaving wipes the bars."""

    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._start = time.monotonic()
        self._ended = threading.Event()
        self._painter = threading.Thread(target=self._paint, name="cutline-bars", daemon=True)

    def __enter__(self) -> Callable[[Progress], None]:
        self._painter.start()
        return self._update

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._painter.join()

    def _update(self, progress: Progress) -> None:
        self._progress = progress

    def _paint(self) -> None:
        if self._ended.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live

        with Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as live:
            while not self._ended.wait(_FRAME_SECONDS):
                live.update(self._frame(), refresh=True)

    def _frame(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        progress, seconds = self._progress, time.monotonic() - self._start
        if progress is None:
            return f"Planning, {seconds:.1f} s"
        # When there are too many, those at work matter most, and then the latest.
        stages = sorted(progress.stages, key=lambda stage: (stage.running > 0, stage.finished > 0, stage.id))
        grid = Table.grid(padding=(0, 2))
        for stage in sorted(stages[-_MOST_BARS:], key=lambda stage: stage.id):
            bar = ProgressBar(max(1, stage.tasks), stage.finished + stage.running_done, width=24)
            tasks = f"{stage.finished}/{stage.tasks} tasks" if stage.tasks else "waiting"
            running = f"{stage.running} running" if stage.running else ""
            if stage.running_done:
                running += f", {stage.running_done / max(1, stage.running):.0%} done"
            elif stage.running_rows_in:
                running += f", {stage.running_rows_in:,} rows read"
            grid.add_row(f"stage {stage.id}", bar, tasks, f"{stage.rows + stage.running_rows_out:,} rows", running)
        return Group(f"Job {progress.job_id}, {seconds:.1f} s. Ctrl-C cancels.", grid)
