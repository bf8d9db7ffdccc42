"""Which task runs next, and where."""

from collections.abc import Collection, Iterator
from itertools import islice
from statistics import median

from cutline_common.plan.tasks import TaskId
from cutline_scheduler.jobs.machine.commands import Command, Launch, Log, Recall
from cutline_scheduler.jobs.machine.graph import Attempt, ExecutorState, JobGraph, StageState, TaskState
from cutline_scheduler.jobs.machine.pool import Pool
from cutline_scheduler.options import SchedulerOptions

# A task this short may be queued ahead even though another job might then wait for it.
BRIEF_SECONDS = 0.05
# A straggler has run this many times as long as was expected.
STRAGGLER_FACTOR = 3
# Tasks that cannot be placed yet are few, and at the front. Look no further than this for one that can.
LOOK_AHEAD = 64


class Placement:
    def __init__(self, pool: Pool, options: SchedulerOptions) -> None:
        self._pool = pool
        self._options = options

    def dispatch(self, jobs: Collection[JobGraph], now: float) -> Iterator[Command]:
        """Fill the free slots, then queue one task behind each busy executor, to save it a round trip."""
        pool = self._pool
        yield from self._fill(pool.idle, jobs, now, only_brief=False)
        if not pool.idle:
            yield from self._fill(pool.full, jobs, now, only_brief=len(jobs) > 1)
        elif len(pool.recalled) < len(pool.idle):
            taker = next(iter(pool.idle))
            for attempt in list(islice(pool.queued, len(pool.idle) - len(pool.recalled))):
                if self._allows(attempt.task, taker):
                    yield self.recall(attempt)

    def make_way(self) -> Iterator[Command]:
        """Take back the long tasks that are queued, so that a new job gets the next free slot."""
        return map(self.recall, [attempt for attempt in self._pool.queued if not _brief(attempt.task.stage)])

    def recall(self, attempt: Attempt) -> Recall:
        del self._pool.queued[attempt]
        self._pool.recalled[attempt] = None
        return Recall(attempt.executor.id, attempt.id)

    def speculate(self, job: JobGraph, now: float) -> Iterator[Command]:
        """Give each straggler one more attempt, on a slot of another executor that has nothing else to do."""
        harmless = (stage for stage in job.runnable if not stage.planned.stage.has_side_effects)
        limits = {stage: STRAGGLER_FACTOR * _expected_seconds(stage) for stage in harmless}
        for attempt in list(job.attempts):
            task = attempt.task
            if attempt in self._pool.queued or task.speculated or task.crashes or task.stage not in limits:
                continue
            # One that was recalled and has not come back counts too.
            seconds = now - (attempt.launched if attempt.started is None else attempt.started)
            if seconds > max(self._options.straggler_seconds, limits[task.stage]):
                others = (each for each in self._pool.idle if each is not attempt.executor and self._allows(task, each))
                if other := next(others, None):
                    task.speculated = True
                    yield task_log("info", "task_straggling", attempt, seconds=round(seconds, 3))
                    yield self._launch(task, other, now)

    def _fill(
        self, room: dict[ExecutorState, None], jobs: Collection[JobGraph], now: float, only_brief: bool
    ) -> Iterator[Command]:
        hungry = [job for job in jobs if job.runnable] if room else []
        while room and hungry:
            job = min(hungry, key=lambda each: (len(each.attempts), each.used))
            stages = (stage for stage in job.runnable if stage.waiting and (not only_brief or _brief(stage)))
            if choice := next(filter(None, (self._choose(stage, room, now) for stage in stages)), None):
                yield self._launch(*choice, now)
            else:
                hungry.remove(job)

    def _choose(
        self, stage: StageState, room: dict[ExecutorState, None], now: float
    ) -> tuple[TaskState, ExecutorState] | None:
        for task in islice(stage.waiting, LOOK_AHEAD):
            if task.not_before > now:
                continue
            home = stage.homes.get(task)
            if home and home in room and self._allows(task, home):
                return task, home
            for executor in room:
                if self._allows(task, executor):
                    return (task if task.launched else self._local_task(stage, executor) or task), executor
        return None

    def _local_task(self, stage: StageState, executor: ExecutorState) -> TaskState | None:
        local = stage.local.get(executor)
        while local:
            if (task := local.pop()) in stage.waiting and not task.launched:
                return task
        return None

    def _allows(self, task: TaskState, executor: ExecutorState) -> bool:
        if executor.id in task.avoid and not task.avoid.issuperset(self._pool.open):
            return False
        # Two tasks that are each one crash from being blamed run apart, so that only the guilty one is.
        last_chance = max(1, self._options.task_crashes - 1)
        return task.crashes < last_chance or all(each.task.crashes < last_chance for each in executor.attempts.values())

    def _launch(self, task: TaskState, executor: ExecutorState, now: float) -> Launch:
        stage, job = task.stage, task.stage.job
        attempt = Attempt(TaskId(job.id, stage.id, task.index, task.launched), task, executor, stage.version, now)
        task.launched += 1
        task.attempts.append(attempt)
        task.requeue()
        stage.touched = True
        job.attempts[attempt] = job.executors[executor] = None
        self._pool.occupy(attempt, now)
        return Launch(executor.id, attempt.id, task.part, stage.version)


def task_log(level: str, event: str, attempt: Attempt, **more: object) -> Log:
    id = attempt.id
    where = {"job_id": id.job, "stage": id.stage, "task": id.task, "attempt": id.attempt}
    stage = attempt.task.stage
    about = {"title": stage.planned.title, "task_count": stage.task_count, "executor": attempt.executor.name}
    return Log(level, event, where | about | more)


def _brief(stage: StageState) -> bool:
    return bool(stage.durations) and stage.durations[-1] < BRIEF_SECONDS


def _expected_seconds(stage: StageState) -> float:
    """What most of the stage's tasks took. A lone task is held to the time that went into making its input."""
    if 2 * len(stage.durations) >= len(stage.tasks):
        return median(stage.durations)
    if len(stage.tasks) == 1 and stage.inputs:
        return sum(sum(source.durations) for source in stage.inputs)
    return float("inf")
