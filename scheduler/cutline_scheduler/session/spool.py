"""The parameter sets of an `executemany`, from their arrival until its statement has run."""

import tempfile
import weakref
from collections.abc import Iterator

from cutline_common.config.settings import MIB
from cutline_common.sql import parameter_sets
from cutline_common.sql.parameter_sets import Chunk

_IN_MEMORY = 8 * MIB


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._sizes: list[int] = []
        weakref.finalize(self, self._file.close)

    def add(self, chunk: bytes) -> None:
        self._sizes.append(self._file.write(chunk))

    def __iter__(self) -> Iterator[Chunk]:
        self._file.seek(0)
        return (parameter_sets.decode(self._file.read(size)) for size in self._sizes)
