"""A stage's program: inputs, then one SQL fragment, then an output."""

from enum import StrEnum

import msgspec

from cutline_common.plan.asof import AsofOperator
from cutline_common.plan.functions import PythonFunction
from cutline_common.plan.ordering import Ordering
from cutline_common.plan.range_joins import RangeJoinOperator
from cutline_common.plan.records import Column, Record
from cutline_common.plan.scans import ScanSpec, Split, WholeTable
from cutline_common.plan.window_chains import ComputeStep, PythonStep, WindowChain
from cutline_common.plan.windows import Top, Windows, WindowSummary
from cutline_common.plan.writes import Write


class ReadMode(StrEnum):
    """How the tasks of a stage share an earlier stage's output."""

    RANGE = "range"  # Each reads one range of keys, in order.
    HASH = "hash"  # Each reads some buckets. The hash inputs of one branch have the same cuts.
    PART = "part"  # Each reads the whole output of some neighbouring producers, in order.
    WHOLE = "whole"  # Each reads everything, in the producers' order.


class Slice(Record, frozen=True):
    """Keeps the rows at these positions of the whole order: LIMIT and OFFSET with no gather."""

    offset: int
    limit: int | None


class Quantiles(Record, frozen=True):
    """Keeps the rows on either side of each fraction of the whole order, for exact quantiles."""

    fractions: tuple[float, ...]


Operator = Slice | Quantiles | Windows | WindowSummary | WindowChain | RangeJoinOperator | AsofOperator


class Block(Record, frozen=True, array_like=True):
    """Some neighbouring row groups."""

    split: Split
    bounds: tuple[int, int] | None = None  # Of a sole key, as Arrow stores it, if its statistics can be trusted.


class InPlace(Record, frozen=True):
    """A range output that is not written: its readers compute each run from a block of the table's files."""

    name: str  # What `select` calls the scan.
    scan: ScanSpec
    select: str
    columns: tuple[Column, ...]
    keys: tuple[str, ...]
    ordering: Ordering
    blocks: tuple[tuple[Block, ...], ...]  # Those that each task surveys.
    block_bytes: int  # If a block has more, the rows are shuffled after all.
    filtered: bool  # Whether `select` may drop rows.


class Shuffle(Record, frozen=True):
    stage: int
    reading: ReadMode
    columns: tuple[Column, ...]  # Those of the producer's columns to fetch.
    # A range input has these too.
    keys: tuple[Column, ...] = ()
    ordering: Ordering = ()
    operator: Operator | None = None
    paired: str | None = None  # The range input that the operator joins to this one.
    in_place: InPlace | None = None
    unique_keys: tuple[str, ...] = ()  # Of a hash input. Rows that share these with no other may go by `unique_name`.


UNIQUE_ROWS = 100_000  # A hash table of fewer is quick, so they are not looked for.


def unique_name(input: str) -> str:
    return f"{input}_unique"


class Files(Record, frozen=True):
    scan: ScanSpec
    whole: Split | None = None  # What every task reads. Without it each task is given its own split.


class InlineRows(Record, frozen=True):
    ipc: bytes


class Input(Record, frozen=True):
    """A relation that the stage's SQL knows as `name`.

    The sides of a UNION ALL are branches. A task works on one.
    """

    name: str
    columns: tuple[Column, ...]
    source: Shuffle | Files | InlineRows
    branch: int = 0


class Plain(Record, frozen=True):
    """Rows in the order that they came."""

    purpose: str  # "broadcast", "gather" or "result".


class Hashed(Record, frozen=True):
    keys: tuple[str, ...]
    bucket_bits: int  # A row's bucket is this many of its hash's highest bits.
    run_bytes: int = 0  # Runs this long are worth their cache misses, since the output is expected to be large.


class Ranged(Record, frozen=True):
    keys: tuple[str, ...]
    ordering: Ordering
    peers_matter: bool  # Whether rows with equal keys must stay in one range.
    top: Top | None = None  # Each run keeps only these rows.
    run_bytes: int = 0  # As for `Hashed`.


Output = Plain | Hashed | Ranged


def slice_bytes(columns: int) -> int:
    """How much a reader should get from each run, for the cost of finding and fetching it not to matter."""
    return max(2, columns) << 17


class Branch(Record, frozen=True):
    """The stage's query without the other sides of its UNION ALL, so that a task binds only what it reads."""

    select: str
    inputs: frozenset[str]


class Stage(Record, frozen=True):
    id: int
    inputs: tuple[Input, ...]
    select: str | tuple[ComputeStep, ...]  # A query, or the steps that make `columns` of the first input's.
    columns: tuple[Column, ...]
    output: Output
    write: Write | None = None  # Write the rows to files, and output a row about each file.
    setup: tuple[str, ...] = ()  # Statements to run first: the views and settings of a query that runs whole.
    branches: dict[int, Branch] = msgspec.field(default_factory=dict)  # By number, if it has several.
    merges: bool = False  # Each task makes one run of its part of the input, whose columns and output are the stage's.
    in_place: InPlace | None = None  # Each task surveys its blocks, and writes nothing.
    counted: frozenset[str] = frozenset()  # Inputs whose size DuckDB must know, to choose a join's operator.
    tables: tuple[WholeTable, ...] = ()  # Those that a query that runs whole reads.
    functions: tuple[PythonFunction, ...] = ()  # Those that its SQL calls, which then runs in a worker process.
    decoded: tuple[ComputeStep, ...] = ()  # Steps that do what its SQL does, for a task whose split Arrow can read.

    @property
    def has_side_effects(self) -> bool:
        operators = (each.source.operator for each in self.inputs if isinstance(each.source, Shuffle))
        steps = (step for each in operators if isinstance(each, WindowChain) for step in each.steps)
        windows = (step.function for step in steps if isinstance(step, PythonStep))
        return any(function.side_effects for function in (*self.functions, *windows))
