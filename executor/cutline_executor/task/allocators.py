"""How much freed memory the allocators may keep. Fresh memory is slow to touch, but what they keep counts as used.

There are three, and none lends to another: DuckDB's, Arrow's, and the C library's, which NumPy and gRPC use.
"""

import pyarrow as pa

from cutline_common.config import malloc
from cutline_common.config.resources import AMPLE_SLOT_MEMORY, DEFAULT_SLOT_MEMORY
from cutline_common.config.settings import MIB

_MOST_KEPT = 64 * MIB
_KEPT_SHARE = 1 / 8  # Of a slot's memory, for each allocator.


class Allocators:
    """Those of one slot's thread."""

    def __init__(self, memory: int) -> None:
        self._kept = min(_MOST_KEPT, int(memory * _KEPT_SHARE))
        self._cramped = memory < DEFAULT_SLOT_MEMORY
        malloc.keep_freed(self._kept, pad=memory >= AMPLE_SLOT_MEMORY)  # For the process, but slots are equal.

    def duckdb_config(self) -> dict[str, str]:
        names = ("allocator_flush_threshold", "allocator_bulk_deallocation_flush_threshold")
        return dict.fromkeys(names, f"{self._kept}B") if self._cramped else {}

    def release(self) -> None:
        """Between tasks, so that one allocator's leavings do not add to another's peak in the next."""
        if self._cramped:
            pa.default_memory_pool().release_unused()
            malloc.release_freed()
