"""Ordering, searching and comparing rows by their key columns, as DuckDB would."""

from cutline_common.keys.arrays import Columns
from cutline_common.keys.searching import changes, search
from cutline_common.keys.sorting import sort_order

__all__ = ["Columns", "changes", "search", "sort_order"]
