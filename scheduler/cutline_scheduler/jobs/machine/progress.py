"""How a job moves on: planning, sizing, accepting outputs, and doing again what was lost."""

from collections.abc import Iterator

from msgspec import structs

from cutline_common.errors import ErrorKind, LostInput, QueryError
from cutline_common.plan.reports import TaskProgress, TaskReport
from cutline_scheduler.jobs.machine.commands import (
    Abort,
    Accept,
    Advance,
    Command,
    Complete,
    DropFiles,
    DropStage,
    Log,
    Prepare,
    Truncate,
    Warn,
)
from cutline_scheduler.jobs.machine.graph import Attempt, JobGraph, Output, StageState, TaskState, fingerprint
from cutline_scheduler.jobs.machine.placement import task_log

# The wait before the first retry of a transient failure. Each later one is four times as long, up to the limit.
RETRY_SECONDS = 0.2
LONGEST_RETRY_SECONDS = 10.0
# The scheduler holds about this much of one result. The rest stays on the executors.
HELD_RESULT_BYTES = 2 << 20
# A smaller output stays until its job ends: it takes little room, and may save reading a large input again.
DROPPED_BYTES = 32 << 20
# A task's progress is logged when it has run for the first time, and then whenever its time doubles, up to the second.
PROGRESS_LOG_SECONDS = (2.0, 30.0)

# Each of these functions raises QueryError to fail the job.


def review(job: JobGraph, has_executors: bool) -> Iterator[Command]:
    """Call when a stage was added, sized or completed, or lost an output. A stage is not sized for no executors."""
    if job.active and job.result and job.result.complete:
        job.active = False
        yield Complete(job.id)
        yield from _keep_only_result(job, job.result)
    job.mark_needed()
    for attempt in [each for each in job.attempts if not each.task.stage.needed]:
        yield abort(attempt)
    for stage in job.stages.values():
        if _is_spent(stage):
            yield from _drop(stage)
    ready = [stage for stage in job.stages.values() if stage.needed and all(each.complete for each in stage.inputs)]
    job.runnable = [stage for stage in ready if stage.prepared == stage.version]
    if not has_executors:
        return
    for stage in ready:
        if stage.requested != stage.version:
            stage.requested = stage.version
            sources = {source.id: source.outputs() for source in stage.inputs}
            rows = stage.planned.scan_rows + sum(source.rows for source in stage.inputs)
            yield from _check_serial(stage, rows)
            places = {id: tuple((o.id.attempt, o.executor.address) for o in outputs) for id, outputs in sources.items()}
            yield Prepare(job.id, stage.id, stage.version, places)
    if not job.result and not job.planning:
        ended = frozenset(stage.id for stage in job.stages.values() if stage.ended)
        if job.awaits is None or job.awaits & (ended - job.measured):
            job.planning, job.measured = True, ended
            yield Advance(job.id, ended)
        elif job.awaits <= job.measured:
            raise QueryError("The planner waits for stages that have already ended", ErrorKind.INTERNAL)


def abort(attempt: Attempt) -> Abort:
    attempt.retire()
    return Abort(attempt.executor.id, attempt.id)


def note(attempt: Attempt, progress: TaskProgress, now: float) -> Iterator[Command]:
    attempt.progress = progress
    least, most = PROGRESS_LOG_SECONDS
    seconds = 0.0 if attempt.started is None else now - attempt.started
    if attempt.live and seconds >= attempt.logged_seconds + min(max(least, attempt.logged_seconds), most):
        attempt.logged_seconds = seconds
        yield task_log("info", "task_progress", attempt, **structs.asdict(progress), seconds=round(seconds, 3))


def accept(attempt: Attempt, report: TaskReport, now: float) -> Iterator[Command]:
    task, stage, written = attempt.task, attempt.task.stage, report.written
    yield from map(abort, list(task.attempts))
    previous, task.fingerprint = task.fingerprint, fingerprint(written)
    if previous is not None and (previous != task.fingerprint or not stage.planned.repeatable):
        yield from _void_readers(stage)
    inline = written.inline if stage is stage.job.result and stage.job.inline_bytes < HELD_RESULT_BYTES else None
    stage.job.inline_bytes += len(inline or b"")
    task.set_output(Output(attempt.id, attempt.executor, written.rows, written.bytes_out, inline))
    stage.durations.append(report.seconds)
    for consumer in stage.consumers:
        consumer.version += 1
    yield Accept(stage.job.id, attempt.id, attempt.executor.name, now - report.seconds, report)
    if stage.planned.enough_rows is not None:
        yield from _stop_at_enough(stage)
    stage.ended |= stage.complete
    yield from _check_serial(stage, report.rows_in)


def retry(attempt: Attempt, error: QueryError, limit: int, now: float) -> Iterator[Command]:
    """Decide what an attempt's failure means."""
    task, job = attempt.task, attempt.task.stage.job
    if error.kind in (ErrorKind.USER, ErrorKind.RESOURCE, ErrorKind.INTERNAL):
        raise error
    yield task_log("warning", "task_failed", attempt, kind=error.kind.value, error=str(error))
    if isinstance(error, LostInput) and job.stages.get(error.stage) in task.stage.inputs:
        source = job.stages[error.stage]
        for index, number in error.outputs:
            producer = source.tasks[index]
            if producer.output and producer.output.id.attempt == number:
                yield from lose_unreadable(producer, str(error), limit)
        if not source.complete or attempt.version != task.stage.version:
            return  # The producer is to blame.
    task.failures += 1
    if task.failures >= limit:
        raise QueryError(f"{task} failed {task.failures} times. The last error: {error}", ErrorKind.TRANSIENT)
    task.avoid |= {attempt.executor.id}
    task.not_before = now + min(RETRY_SECONDS * 4 ** min(task.failures - 1, 8), LONGEST_RETRY_SECONDS)


def lose_unreadable(task: TaskState, message: str, limit: int) -> Iterator[Command]:
    assert task.output
    id, executor = task.output.id, task.output.executor
    where = {"job_id": id.job, "stage": id.stage, "task": id.task, "attempt": id.attempt, "executor": executor.name}
    yield Log("warning", "output_lost", where)
    task.set_output(None)
    task.avoid |= {executor.id}
    task.losses += 1
    if task.losses >= limit:
        problem = f"{task} ran {task.losses} times, and its output could never be read. The last error: {message}"
        raise QueryError(problem, ErrorKind.LOST_INPUT)


def _stop_at_enough(stage: StageState) -> Iterator[Command]:
    if stage.has_enough():
        if stage.prefix < len(stage.tasks):
            rest = [each for each in stage.job.attempts if each.task.stage is stage and each.id.task >= stage.prefix]
            yield from map(abort, rest)
            stage.skip_rest()
        yield Truncate(stage.job.id, stage.id, stage.prefix)
    elif stage.complete and stage.skipped:  # A rerun made fewer rows, and has voided the readers.
        stage.resume()
        yield Truncate(stage.job.id, stage.id, len(stage.tasks))
    if stage.complete:
        stage.least_tasks = len(stage.tasks)


def _is_spent(stage: StageState) -> bool:
    """Whether only a loss could make anything read the stage again.

    One that had to be made again stays. Otherwise two unrepeatable stages could void each other's readers for ever.
    """
    if stage.held_bytes < DROPPED_BYTES or stage.dropped or stage.needed or stage is stage.job.result:
        return False
    all_readers_known = stage.job.result is not None or stage.superseded
    return all_readers_known and not any(each.needed for each in stage.consumers)


def _drop(stage: StageState) -> Iterator[Command]:
    job, stage.dropped = stage.job, True
    yield Log("info", "stage_dropped", {"job_id": job.id, "stage": stage.id, "bytes": stage.held_bytes})
    for executor in job.executors:
        yield DropStage(executor.id, job.id, stage.id)
    _forget(stage)


def _forget(stage: StageState) -> None:
    for task in reversed(stage.tasks):
        task.set_output(None)


def _void_readers(changed: StageState) -> Iterator[Command]:
    """One of the stage's outputs is replaced by other rows, so nothing that was made of the old ones may stay."""
    job = changed.job
    if changed is job.result:
        job.result_version += 1
    for stage in changed.descendants():
        if stage.touched:
            stage.touched = False
            job.result_version += stage is job.result
            yield Log("warning", "stage_voided", {"job_id": job.id, "stage": stage.id, "changed_stage": changed.id})
            for task in reversed(stage.tasks):
                yield from map(abort, list(task.attempts))
                task.fingerprint = None
                task.set_output(None)


def _keep_only_result(job: JobGraph, result: StageState) -> Iterator[Command]:
    yield from map(abort, list(job.attempts))
    holders = {output.executor for output in result.outputs() if output.inline is None}
    for executor in job.executors:
        yield DropFiles(executor.id, job.id, result.id if executor in holders else None)
    job.executors = {executor: None for executor in job.executors if executor in holders}
    for stage in job.stages.values():
        if stage is not result:
            _forget(stage)


def _check_serial(stage: StageState, rows: int) -> Iterator[Command]:
    settings, reason = stage.job.settings, stage.planned.serial_reason
    if reason and rows > settings.large_serial_rows and not stage.warned:
        stage.warned = True
        message = f"Stage {stage.id} reads {rows:,} rows in one task: {reason}"
        if settings.refuse_large_serial:
            raise QueryError(f"{message}. SET refuse_large_serial = false to run it anyway", ErrorKind.RESOURCE)
        yield Warn(stage.job.id, message)
