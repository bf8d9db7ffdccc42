"""Tables made of files: which files, with what schema and options, and how tasks share them."""

from cutline_common.locating import locate
from cutline_scheduler.tables.rejects import reject_tables
from cutline_scheduler.tables.settling import settle
from cutline_scheduler.tables.table import Table

__all__ = ["Table", "locate", "reject_tables", "settle"]
