"""Whether DuckDB should read a task's Parquet files ahead, on other threads.

That hides the wait for a disk or a network. From the page cache it only adds a copy and a handover, a tenth of a scan.
"""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from cutline_common.plan.scans import Split
from cutline_common.plan.stages import Files, InPlace, Shuffle
from cutline_common.plan.tasks import Task

_MOST_BLOCKS = 256  # Of 512 bytes. Folders and libraries may take so many.
_FILES_OF_A_SPLIT = 4


class Prefetching:
    """One slot's choice. Files are taken to be cached for as long as its scans read nothing from a disk."""

    def __init__(self) -> None:
        self._cached = False

    @contextmanager
    def during(self, task: Task) -> Iterator[bool | None]:
        """None if the task reads no files."""
        stage = task.context.stage
        splits = list(_splits(task))
        if not splits:
            yield True if stage.setup or not stage.inputs else None  # A query that runs whole finds its own.
            return
        on_disk = all(_is_on_a_disk(part.file.path) for split in splits for part in split.parts[:_FILES_OF_A_SPLIT])
        before = _blocks_read()
        yield not (on_disk and self._cached)
        self._cached = _blocks_read() - before <= _MOST_BLOCKS


def _splits(task: Task) -> Iterator[Split]:
    stage = task.context.stage
    for each in stage.inputs:
        match each.source:
            case Files(whole=whole) if isinstance(split := whole or task.spec.partitions.get(each.name), Split):
                yield split
            case Shuffle(in_place=InPlace(blocks=blocks)):
                yield blocks[0][0].split
    if stage.in_place:
        yield stage.in_place.blocks[0][0].split


def _is_on_a_disk(path: str) -> bool:
    """A network's or a FUSE mount has no device, and the kernel need not count its reads."""
    try:
        return os.major(os.stat(path).st_dev) != 0
    except OSError:  # It is a URL, or the scan will say what is wrong.
        return False


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
