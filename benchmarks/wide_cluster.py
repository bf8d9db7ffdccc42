"""A real scheduler against a thousand simulated executors, which answer every task at once with a real sketch."""

import asyncio
import gc
import itertools
import resource
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import uvloop

from benchmarks.harness import Bench, Section, at_least, at_most
from cutline.local_cluster.cluster import LocalCluster
from cutline_common.keys.rows import encode_rows
from cutline_common.plan.ordering import SortField
from cutline_common.plan.reports import Run, TaskReport, Written
from cutline_common.plan.tasks import TaskId
from cutline_common.proto import cluster_pb2 as pb
from cutline_common.proto.cluster_pb2_grpc import ClusterStub
from cutline_common.rpc import wire
from cutline_common.sketch import wire as sketch_wire
from cutline_common.sketch.kll import Sketch
from cutline_common.sql.quoting import literal
from cutline_common.version import PROTOCOL_VERSION, engine_version

DISTINCT_SKETCHES = 100
KEYS_PER_TASK = 200_000
# A task that reads 256 MiB of wide rows with little memory writes this many. 10,000 such tasks are 2.5 TiB.
RUNS_PER_TASK = 16
ORDERING = (SortField(),)


@dataclass
class Tally:
    """What the executors saw of one job, by stage."""

    first_launch: dict[int, float] = field(default_factory=dict)
    tasks: Counter[int] = field(default_factory=Counter)
    part_bytes: Counter[int] = field(default_factory=Counter)
    context_bytes: Counter[int] = field(default_factory=Counter)


def sorted_outputs(run_count: int) -> list[pb.TaskFinished]:
    reports = []
    for seed in range(DISTINCT_SKETCHES):
        keys = pa.array(np.sort(np.random.default_rng(seed).normal(seed / DISTINCT_SKETCHES, 1, KEYS_PER_TASK)))
        sketch = Sketch([keys.type], ORDERING)
        sketch.add_sorted([keys])
        # Each run is a sample of the task's keys, so it spans nearly all of them.
        ends = ([first, KEYS_PER_TASK - run_count + first] for first in range(run_count))
        runs = tuple(Run(KEYS_PER_TASK // run_count, 0, *encode_rows([keys.take(pair)])) for pair in ends)
        reports.append(finished(Written(KEYS_PER_TASK, 8 * KEYS_PER_TASK, runs, sketch_wire.encode(sketch), ORDERING)))
    return reports


def finished(written: Written) -> pb.TaskFinished:
    report = TaskReport(written, written.rows, 0, 0, 0, 0.001, {"sql": 0.0005, "sort": 0.0003, "write": 0.0002})
    return wire.encode_report(TaskId("", 0, 0, 0), report)


class Simulation:
    def __init__(self, cluster: LocalCluster, runs: int) -> None:
        self.tally = Tally()
        self._cluster = cluster
        by_stage = (sorted_outputs(runs), sorted_outputs(1), [finished(Written(0, 0))])  # Sort, merge and result.
        self._answers = list(map(itertools.cycle, by_stage))

    async def executor(self, number: int, registered: asyncio.Barrier) -> None:
        hello = pb.Register(protocol_version=PROTOCOL_VERSION, engine_version=engine_version(), slots=1, memory=1 << 30)
        hello.host, hello.port = f"executor-{number}.invalid", 50051  # Nothing is ever fetched from it.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        async with grpc.aio.insecure_channel(self._cluster.address, options) as channel:
            headers = [("authorization", f"Bearer {self._cluster.token}")]
            call = ClusterStub(channel).Join(metadata=headers, wait_for_ready=True)
            for message in (pb.FromExecutor(register=hello), pb.FromExecutor(ready=pb.Ready())):
                await call.write(message)
                await call.read()
            await registered.wait()
            while order := await call.read():
                if order.HasField("launch"):
                    await call.write(self._answer(order.launch))

    def _answer(self, launch: pb.Launch) -> pb.FromExecutor:
        tally, stage = self.tally, launch.id.stage
        tally.first_launch.setdefault(stage, time.time())
        tally.tasks[stage] += 1
        tally.part_bytes[stage] += len(launch.part)
        tally.context_bytes[stage] += len(launch.context.packed)
        answer = pb.FromExecutor(finished=next(self._answers[stage]))
        answer.finished.id.CopyFrom(launch.id)
        return answer


async def measure(table: Path, executors: int, producers: int, runs: int, consumers: int, rounds: int) -> list[object]:
    with LocalCluster(0, scheduler_options={"executor_timeout": 3600}) as cluster, cluster.connect() as db:
        simulation, registered = Simulation(cluster, runs), asyncio.Barrier(executors + 1)
        scheduler = psutil.Process(cluster.scheduler.pid)
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(simulation.executor(number, registered)) for number in range(executors)]
            await registered.wait()
            db.sql(f"SET split_bytes = 1; SET read_in_place = false; SET partitions = {consumers}")
            figures = []
            for _ in range(1 + rounds):  # The first run reads the file's footer and loads the kernels.
                tally = simulation.tally = Tally()
                cpu = sum(scheduler.cpu_times()[:2])
                result = await asyncio.to_thread(db.sql, f"FROM {literal(str(table))} ORDER BY x")
                cpu = sum(scheduler.cpu_times()[:2]) - cpu
                memory = scheduler.memory_info().rss
                sorting, merging, _ = (await asyncio.to_thread(result.report))["stages"]
                assert (tally.tasks[0], tally.tasks[2], len(merging["cuts"])) == (producers, consumers, consumers - 1)
                ends = [max(t["started_at"] + t["seconds"] for t in stage["tasks"]) for stage in (sorting, merging)]
                between = tally.first_launch[1] - ends[0] + tally.first_launch[2] - ends[1]
                figures.append((producers / (ends[0] - tally.first_launch[0]), between, cpu, memory))
            for task in running:
                task.cancel()
        del running, task
        gc.collect()  # Only that closes the connections, which would each log the scheduler's going.
    rate, cutting, cpu, memory = np.median(figures[1:], axis=0)
    return [
        f"{producers:,} x {consumers:,}",
        f"{producers * runs:,}",
        at_least(rate, 2000, "/s"),
        at_most(cutting, 2, " s"),
        f"{cpu:.1f} s",
        f"{memory / 1e6:.0f} MB",
        f"{tally.part_bytes[2] / consumers:.0f} B",
        f"{tally.context_bytes[2] / min(executors, consumers) / 1e3:.1f} kB",
    ]


def run(bench: Bench) -> list[Section]:
    executors, producers = (50, 500) if bench.quick else (1000, 10_000)
    table = bench.data / f"row-groups-{producers}.parquet"
    if not table.exists():
        pq.write_table(pa.table({"x": np.arange(producers, dtype=np.float64)}), table, row_group_size=1)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    async def each() -> list[list[object]]:
        shapes = ((RUNS_PER_TASK, executors), (RUNS_PER_TASK, 4 * executors), (10 * RUNS_PER_TASK, executors))
        return [await measure(table, executors, producers, *shape, bench.rounds) for shape in shapes]

    method = (
        f"**Simulated.** A real scheduler, logging every task, runs an ORDER BY on {executors:,} simulated executors. "
        f"Each has its own gRPC connection and answers at once, with a real sketch of {KEYS_PER_TASK:,} doubles. They "
        "run in one process on the same machine, and send no heartbeats. So many runs get a merge stage. The fourth "
        "column is the time from a stage's last report to the next one's first launch, for both together. Four times "
        "the consumers should change neither the memory nor the size of a message. Nor should ten times the runs."
    )
    header = [
        "Producers x consumers",
        "Runs",
        "Completions",
        "Between stages",
        "Scheduler CPU",
        "Scheduler memory",
        "Sent per consumer",
        "Sent per executor",
    ]
    return [Section("A wide cluster", method, header, uvloop.run(each()))]
