"""Two executors' stores and shuffle servers in this process, with no scheduler."""

import threading

import duckdb
import pyarrow as pa

from cutline_common.config.settings import Settings
from cutline_common.plan.records import Column
from cutline_common.plan.stages import Input, Plain, ReadMode, Shuffle, Stage
from cutline_common.plan.tasks import ProducerPartition, RangePartition, Source, StageContext, Task, TaskId, TaskSpec
from cutline_common.rpc.auth import Access
from cutline_common.rpc.shuffle_client import ShuffleClient
from cutline_executor.context import TaskContext
from cutline_executor.shuffle.merge import segments
from cutline_executor.shuffle.ranges import RangeReader
from cutline_executor.shuffle.reader import Producers
from cutline_executor.shuffle.server import ShuffleServer
from cutline_executor.shuffle.store import Store
from cutline_executor.shuffle.writer import write_groups, write_output
from cutline_executor.task.inputs import read_shuffle

JOB = "job"
PLENTY = 1 << 30


class Exchange:
    """Producers take turns on the two stores. Consumers run on the first, so they read both locally and by Flight."""

    def __init__(self, folder, access=None, memory=0, shared_memory=False):
        self.settings = Settings(shared_memory=shared_memory)
        self.access = access or Access("secret")
        self.folder = folder
        self.duckdb = duckdb.connect(config={"threads": 1})
        self.stores = [Store(folder, memory), Store(folder, memory)]
        self.servers = [ShuffleServer(store, "127.0.0.1:0", self.access) for store in self.stores]
        for store, server in zip(self.stores, self.servers, strict=True):
            store.address = f"127.0.0.1:{server.port}"
        self.client = ShuffleClient(self.access)
        self.sources = ()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for each in self.servers:
            each.stop()
        for each in self.stores:
            each.close()
        self.duckdb.close()

    def context(self, id, stage, partitions=None, memory=PLENTY, settings=None):
        task = Task(
            id, StageContext(stage, settings or self.settings, {0: self.sources}), TaskSpec(0, partitions or {})
        )
        return TaskContext(task=task, connection=self.duckdb, memory=memory, cancelled=threading.Event())

    def produce(self, tables, output=None, **options):
        """Write each table as one producer's output, in place of any before."""
        self.output = output or Plain("gather")
        relation = self.duckdb.from_arrow(tables[0])
        self.columns = {
            name: Column(name, str(type_)) for name, type_ in zip(relation.columns, relation.types, strict=True)
        }
        stage = Stage(0, (), "", tuple(self.columns.values()), self.output)
        self.sources = tuple(Source(0, self.stores[task % 2].address) for task in range(len(tables)))
        for store in self.stores:
            store.drop_job(JOB)
        return [
            write_output(
                table.to_batches(),
                tables[0].schema,
                self.context(TaskId(JOB, 0, task, 0), stage, **options),
                self.stores[task % 2],
            )
            for task, table in enumerate(tables)
        ]

    def consumer(self, reading, partition=None, names=None, operator=None, extra=(), memory=PLENTY):
        columns = tuple(self.columns[name] for name in names or self.columns)
        source = Shuffle(0, reading, columns)
        if reading is ReadMode.RANGE:
            keys = tuple(self.columns[name] for name in self.output.keys)
            source = Shuffle(0, reading, columns, keys, self.output.ordering, operator)
        stage = Stage(1, (Input("rows", columns + extra, source),), "", columns, Plain("result"))
        return self.context(TaskId(JOB, 1, 0, 0), stage, {"rows": partition} if partition else {}, memory)

    def merge(self, parts, memory=PLENTY):
        """Merge each stretch of producers into one, in place of them."""
        columns = tuple(self.columns.values())
        inputs = (Input("rows", columns, Shuffle(0, ReadMode.PART, columns)),)
        stage, written = Stage(0, inputs, (), columns, self.output, merges=True), []
        for task, part in enumerate(parts):
            context = self.context(TaskId(JOB, 0, task, 1), stage, {"rows": ProducerPartition(*part)}, memory)
            schema, store = context.arrow_schema(columns), self.stores[task % 2]
            written.append(write_groups(segments(schema, context, store, self.client), schema, context, store))
        self.sources = tuple(Source(1, self.stores[task % 2].address) for task in range(len(parts)))
        return written

    def batches(self, context):
        return read_shuffle(context.task.context.stage.inputs[0], context, self.stores[0], self.client)

    def table(self, context):
        return pa.Table.from_batches(
            list(self.batches(context)), context.arrow_schema(context.task.context.stage.inputs[0].columns)
        )

    def read(self, reading, partition=None, **options):
        return self.table(self.consumer(reading, partition, **options))

    def reader(self, lower=None, upper=None, **options):
        partition = RangePartition(0, lower, upper)
        context = self.consumer(ReadMode.RANGE, partition, **options)
        source = context.task.context.stage.inputs[0].source
        return RangeReader(source, partition, Producers(0, context, self.stores[0], self.client), context), context

    def file_of(self, task):
        (path,) = self.stores[task % 2].folder.glob(f"stage0-task{task}-*")
        return path
