"""Reads a task's split with DuckDB's own readers."""

from cutline_executor.scanning.scan import scan_query

__all__ = ["scan_query"]
