"""A task's partition of an earlier stage's output, as batches."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from cutline_common.config.settings import MIB
from cutline_common.plan.asof import AsofOperator
from cutline_common.plan.stages import Input, Quantiles, ReadMode, Shuffle, Slice
from cutline_common.plan.tasks import HashPartition, ProducerPartition, RangePartition
from cutline_common.plan.window_chains import WindowChain
from cutline_common.plan.windows import Windows, WindowSummary
from cutline_common.rpc.shuffle_client import ShuffleClient
from cutline_executor.context import TaskContext
from cutline_executor.kernels.batches import conform, regroup
from cutline_executor.shuffle.reader import Producers, join_small
from cutline_executor.shuffle.store import Store

NARROW_BATCH_BYTES = 64 * MIB


def read_shuffle(
    input: Input, context: TaskContext, store: Store, client: ShuffleClient, part: HashPartition | None = None
) -> Iterator[pa.RecordBatch]:
    """Nothing is asked of any holder before the first batch is wanted. `part` is some of the task's buckets."""
    source = input.source
    assert isinstance(source, Shuffle)
    schema = context.arrow_schema(input.columns)
    if source.reading is ReadMode.RANGE:
        batches = _read_range(input, source, context, store, client)
    elif isinstance(source.operator, WindowChain):
        from cutline_executor.operators import window_chain

        batches = window_chain.run(source.operator, input, _producers(source, context, store, client), context)
    else:
        batches = _read_unordered(input, source, _producers(source, context, store, client), context, part)
    for batch in batches:
        if batch.schema.types == schema.types:
            yield conform(batch, schema)
        else:  # A column has grown into its large type, and fits the planned one only in parts.
            yield from (conform(each, schema) for group in regroup([batch], NARROW_BATCH_BYTES) for each in group)


def _producers(source: Shuffle, context: TaskContext, store: Store, client: ShuffleClient) -> Producers:
    if not source.in_place:
        return Producers(source.stage, context, store, client)
    from cutline_executor.operators.scan.in_place import FileProducers

    return FileProducers(source.stage, source.in_place, context, store, client)


def _read_unordered(
    input: Input, source: Shuffle, producers: Producers, context: TaskContext, part: HashPartition | None
) -> Iterator[pa.RecordBatch]:
    """In the producers' order, and within a bucket in the order that they wrote."""
    partition = None if source.reading is ReadMode.WHOLE else part or context.task.spec.partitions[input.name]
    tasks = (
        range(partition.start, partition.stop)
        if isinstance(partition, ProducerPartition)
        else range(len(producers.sources))
    )
    names = tuple(column.name for column in source.columns)
    pages: Iterable[list[pa.RecordBatch]]
    if partition is None and context.task.spec.partitions:  # The tasks share out another input, and each reads this.
        pages = producers.broadcast(names)
    else:
        pages = producers.pages(tasks, names, partition if isinstance(partition, HashPartition) else None)
    for page in pages:
        context.rows_in += sum(batch.num_rows for batch in page)
        yield from join_small(page)


def _read_range(
    input: Input, source: Shuffle, context: TaskContext, store: Store, client: ShuffleClient
) -> Iterator[pa.RecordBatch]:
    # These load numba, which a query with no range exchange can do without.
    from cutline_executor.operators.inputs import OperatorInputs
    from cutline_executor.operators.positions import run_select, run_slice
    from cutline_executor.shuffle.ranges import RangeReader

    def shuffle_of(name: str) -> Shuffle:
        found = next(each.source for each in context.task.context.stage.inputs if each.name == name)
        assert isinstance(found, Shuffle)
        return found

    def ranges(name: str) -> RangeReader:
        shuffle, partition = shuffle_of(name), context.task.spec.partitions[name]
        assert isinstance(partition, RangePartition)
        return RangeReader(shuffle, partition, _producers(shuffle, context, store, client), context)

    def beside(name: str) -> tuple[Producers, tuple[str, ...]]:
        shuffle = shuffle_of(name)
        return _producers(shuffle, context, store, client), tuple(column.name for column in shuffle.columns)

    operator, reader = source.operator, ranges(input.name)
    assert not isinstance(operator, WindowChain)
    inputs = OperatorInputs(input, context, reader, ranges(source.paired) if source.paired else None, beside)
    if operator is None:
        return reader.rows()
    if isinstance(operator, Slice):
        return run_slice(operator, reader)
    if isinstance(operator, Quantiles):
        return run_select(operator, reader)
    if isinstance(operator, Windows | WindowSummary):
        from cutline_executor.operators import window

        return window.run(input, reader, partial(window.shared_carries, operator, inputs), context)
    if isinstance(operator, AsofOperator):
        from cutline_executor.operators import asof

        return asof.run(operator, inputs)
    from cutline_executor.operators import range_join

    return range_join.run(operator, inputs)
