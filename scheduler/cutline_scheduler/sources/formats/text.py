"""CSV and JSON files, which tasks share by file, and by spans of bytes where that is provably safe."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from cutline_common.config.settings import MIB
from cutline_common.plan.records import Column
from cutline_common.plan.scans import File, FilePart, ScanSpec, Split
from cutline_common.sql.types import SqlType
from cutline_common.storage.files import read_bytes
from cutline_scheduler.sources.formats.cutting import GLANCE, Cutter, CutterMaker, TextOptions, Uncuttable, cutter_for
from cutline_scheduler.sources.snapshot import UNKNOWN_WIDTH, ColumnFilters
from cutline_scheduler.sources.splits import LEAST_WORK, Sharing, Unit, join_parts, opening_work

_LARGE = 2 * LEAST_WORK
_COMPRESSION_RATIO = 4
_WORK_PER_BYTE = 2  # Parsing is slower than decoding.


class TextFormat:
    def __init__(
        self, reader: ScanSpec, files: tuple[File, ...], reading: TextOptions, make_cutter: CutterMaker
    ) -> None:
        self.reader = reader
        self.virtual: Mapping[str, str] = {"filename": "VARCHAR", "file_index": "UBIGINT"}
        self._make_cutter = make_cutter
        self._files = files
        self._reading = reading
        self._cutters: dict[File, Cutter | Uncuttable] = {}

    @cached_property
    def rows(self) -> int:
        largest = max(self._files, key=lambda file: file.size)
        head = b"" if self._reading.is_compressed(largest) else read_bytes(largest, 0, GLANCE, self._reading.storage)
        line = len(head) / head.count(b"\n") if b"\n" in head else 10 * len(self._reading.columns)
        return math.ceil(sum(map(self._text_bytes, self._files)) / line)

    def width(self, column: Column) -> float:
        return SqlType.parse(column.type).decoded_bytes or UNKNOWN_WIDTH

    @cached_property
    def serial_reason(self) -> str | None:
        """Why a large file that is most of the table goes to one task."""
        largest = max(self._files, key=self._text_bytes)
        size = self._text_bytes(largest)
        if size < _LARGE or 2 * size <= sum(map(self._text_bytes, self._files)):
            return None
        cutter = self._cutter(largest)
        if isinstance(cutter, Uncuttable):
            return f"{largest.path} cannot be split: {cutter}"
        if not any(cutter.cut_after(largest.size * quarter // 4) for quarter in (1, 2, 3)):
            return f"{largest.path} cannot be split: no newline was found that is sure to end a row"
        return None

    def work(self, row_bytes: float) -> int:
        return sum(map(self._work, self._files))

    def splits(
        self, indexes: Sequence[int], row_bytes: float, sharing: Sharing, filters: ColumnFilters
    ) -> tuple[Split, ...]:
        files = {index: self._files[index] for index in indexes}
        total = sum(map(self._work, files.values()))
        share = max(1, total // sharing.tasks(total, len(files)))
        units, done = [], 0
        for index, file in files.items():
            if sharing.split_bytes:
                # Text has no row groups, so the least split_bytes would otherwise give each line a task.
                step = max(sharing.split_bytes, 1024, min(file.size // 64, MIB))
                offsets: Iterable[int] = range(step, file.size, step)
            else:
                work = self._work(file)
                ends = range(-done % share, work, share)
                offsets = [end * file.size // work for end in ends if share / 16 < end < work - share / 16]
            units += self._units(file, index, list(offsets))
            done += self._work(file)
        return tuple(Split(join_parts(group), 0, self._reading.schema_files) for group in sharing.pack(units))

    def _units(self, file: File, index: int, offsets: list[int]) -> list[Unit]:
        cutter = self._cutter(file) if offsets else None
        if not isinstance(cutter, Cutter):
            return [Unit(FilePart(file, index), 0, file.size, self._work(file))]
        cuts = {cut for offset in offsets if (cut := cutter.cut_after(offset))}
        units = []
        for start, stop in pairwise([0, *sorted(cuts), file.size]):
            span = (start, stop if stop < file.size else None)
            options = cutter.later_options if start else cutter.first_options
            part = FilePart(file, index, span, options, cutter.columns, cutter.sample)
            units.append(Unit(part, 0, stop - start, self._work(file) * (stop - start) / file.size))
        return units

    def _cutter(self, file: File) -> Cutter | Uncuttable:
        if file not in self._cutters:
            try:
                self._cutters[file] = cutter_for(file, self._reading, self._make_cutter, alone=len(self._files) == 1)
            except Uncuttable as reason:
                self._cutters[file] = reason.with_traceback(None)
        return self._cutters[file]

    def _text_bytes(self, file: File) -> int:
        return file.size * (_COMPRESSION_RATIO if self._reading.is_compressed(file) else 1)

    def _work(self, file: File) -> int:
        return _WORK_PER_BYTE * self._text_bytes(file) + opening_work(file)
