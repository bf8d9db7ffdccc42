"""What a task needs to compute windows over windows, or Python ones, when it holds whole partitions of them all."""

from cutline_common.plan.functions import PythonFunction
from cutline_common.plan.ordering import Ordering
from cutline_common.plan.records import Column, Record
from cutline_common.plan.windows import Windows


class ComputeStep(Record, frozen=True):
    """The next step's columns are `copies` and `computed`."""

    copies: dict[str, str]  # The old name of each new one.
    computed: dict[str, str]  # As SQL.
    reads: tuple[str, ...]
    keep: str | None = None  # The computed column that says which rows go on. It does not go on itself.
    uuids: tuple[str, ...] = ()  # The copies that are a UUID's bytes, and become its text.


class SortStep(Record, frozen=True):
    keys: tuple[str, ...]
    ordering: Ordering


class WindowStep(Record, frozen=True):
    """The rows are in the order of its keys."""

    windows: Windows
    keys: tuple[Column, ...]
    ordering: Ordering
    passed: tuple[Column, ...]
    made: tuple[Column, ...]


class PythonStep(Record, frozen=True):
    """Calls a function for each partition of the sorted rows, and adds its answers as the column `made`."""

    function: PythonFunction
    partition: tuple[str, ...]
    arguments: tuple[Column, ...]  # One that has a type is cast to it first.
    made: Column


Step = ComputeStep | SortStep | WindowStep | PythonStep


class WindowChain(Record, frozen=True):
    """Steps over the buckets of a hash exchange on the partition key."""

    # New columns that stand for string keys. Partitions need no order, and numbers are quicker to sort and compare.
    numbered: dict[str, str]
    steps: tuple[Step, ...]
