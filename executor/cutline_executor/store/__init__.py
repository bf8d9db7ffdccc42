"""The outputs that an executor holds: for each a file of runs, and an index in memory."""

from cutline_executor.store.store import Store

__all__ = ["Store"]
