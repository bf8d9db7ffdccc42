"""The job state machine, one rule at a time."""

from dataclasses import replace

import msgspec
import pytest

from cutline_common.config.settings import Settings
from cutline_common.errors import ErrorKind, LostInput, QueryError
from cutline_common.plan.functions import FunctionKind, PythonFunction
from cutline_common.plan.stages import ReadMode
from cutline_common.plan.tasks import ProducerPartition, TaskSpec
from cutline_scheduler.jobs.machine import commands, events, progress
from cutline_scheduler.jobs.machine.task_scheduler import TaskScheduler
from cutline_scheduler.options import SchedulerOptions
from cutline_scheduler.plans import Step
from tests.scheduler.jobs import invariants
from tests.scheduler.jobs.toy_plans import report, stage

HICCUP = QueryError("a hiccup", ErrorKind.TRANSIENT)


class Script:
    """A machine whose plans and parts are given at once, and whose tasks end when the test says so."""

    def __init__(self, executors=2, slots=1, **options):
        self.machine = TaskScheduler(SchedulerOptions(**options))
        self.now = 0.0
        self.seen, self.out, self.steps, self.parts = [], [], {}, {}
        for number in range(executors):
            self.join(number, slots)

    def join(self, number, slots=1, problems=()):
        self.tell(events.Joined(number, f"e{number}", f"host:{number}", slots, 1 << 30, problems))

    def submit(self, *stages, job="j", settings=None, steps=None):
        """Each stage is (the stage, its parts or their number)."""
        self.steps[job] = steps or [Step(tuple(planned for planned, _ in stages), frozenset())]
        for planned, parts in stages:
            self.parts[job, planned.stage.id] = (TaskSpec(0, {}),) * parts if isinstance(parts, int) else parts
        self.tell(events.RunStarted(job, settings or Settings()))

    def tell(self, event):
        pending = [event]
        while pending:
            orders = self.machine.handle(pending.pop(0), self.now)
            invariants.check(self.machine)
            for order in orders:
                if isinstance(order, commands.Advance):
                    pending.append(events.Planned(order.job, self.steps[order.job].pop(0)))
                elif isinstance(order, commands.Prepare):
                    parts = self.parts[order.job, order.stage]
                    pending.append(events.Prepared(order.job, order.stage, order.version, parts))
            orders = orders if pending else orders + self.machine.dispatch(self.now)
            self.seen += orders
            self.out += [order for order in orders if isinstance(order, commands.Launch)]

    def wait(self, seconds, silent=()):
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            for executor in self.machine.pool.executors.keys() - set(silent):
                self.machine.handle(events.Heard(executor), self.now)
            self.tell(events.Tick())

    def take(self, stage, task, job="j"):
        launch = next(each for each in self.out if (each.id.job, each.id.stage, each.id.task) == (job, stage, task))
        self.out.remove(launch)
        return launch

    def finish(self, stage, task, job="j", **more):
        launch = self.take(stage, task, job)
        self.tell(events.TaskFinished(launch.executor, launch.id, report(**more)))
        return launch.executor

    def fail(self, stage, task, error):
        launch = self.take(stage, task)
        self.tell(events.TaskFailed(launch.executor, launch.id, error))
        return launch.executor

    def lose(self, executor):
        self.out = [launch for launch in self.out if launch.executor != executor]
        self.tell(events.Left(executor))

    def finish_all(self):
        while self.out:
            self.finish(self.out[0].id.stage, self.out[0].id.task, self.out[0].id.job)

    def all(self, kind):
        return [order for order in self.seen if isinstance(order, kind)]

    def launches(self):
        return [(each.id.stage, each.id.task, each.id.attempt) for each in self.all(commands.Launch)]

    def error(self):
        (end,) = self.all(commands.End)
        return end.error


def test_a_stage_runs_when_its_inputs_have_ended_and_only_the_result_is_kept():
    script = Script()
    script.submit((stage(0), 2), (stage(1, 0), 1))
    script.finish(0, 0)
    assert script.launches() == [(0, 0, 0), (0, 1, 0)]
    script.finish(0, 1)
    holder = script.finish(1, 0)
    assert script.all(commands.Prepare)[-1].sources == {0: ((0, "host:0"), (0, "host:1"))}
    assert script.all(commands.Complete) == [commands.Complete("j")]
    assert {each.executor: each.keep_stage for each in script.all(commands.DropFiles)} == {holder: 1, 1 - holder: None}


def test_the_graph_grows_when_an_awaited_stage_ends():
    script = Script()
    stages = [stage(0), stage(1), stage(2, 0, 1)]
    steps = [Step(tuple(stages[:2]), frozenset({1})), Step((stages[2],), frozenset())]
    script.submit(*((each, 1) for each in stages), steps=steps)
    script.finish(0, 0)
    assert len(script.all(commands.Advance)) == 1
    script.finish_all()
    assert [each.ended for each in script.all(commands.Advance)] == [set(), {0, 1}]
    assert script.all(commands.Complete)


def test_a_plan_that_waits_for_what_it_has_fails_instead_of_hanging():
    script = Script()
    script.submit((stage(0), 1), steps=[Step((stage(0),), frozenset({0})), Step((), frozenset({0}))])
    script.finish_all()
    assert script.error().kind is ErrorKind.INTERNAL


@pytest.mark.parametrize("kind", [ErrorKind.USER, ErrorKind.RESOURCE, ErrorKind.INTERNAL])
def test_an_error_that_would_come_again_fails_the_job_at_once(kind):
    script = Script()
    script.submit((stage(0), 2))
    script.fail(0, 0, QueryError("no", kind))
    assert (script.error().kind, str(script.error())) == (kind, "no")
    assert [each.id.task for each in script.all(commands.Abort)] == [1]
    assert len(script.all(commands.DropFiles)) == len(script.machine.pool.open) == 2


def test_a_transient_error_is_retried_elsewhere_after_a_pause_and_not_for_ever():
    script = Script(task_attempts=3)
    script.submit((stage(0), 1))
    places = []
    for _ in range(3):
        places.append(script.fail(0, 0, HICCUP))
        assert not script.out
        script.wait(1)
    assert places[0] != places[1]
    assert str(script.error()) == "Task 1 of stage 0 failed 3 times. The last error: a hiccup"


def test_a_lost_input_reruns_only_its_producer():
    script = Script()
    script.submit((stage(0), 2), (stage(1, 0), 2))
    for id in [(0, 0), (0, 1), (1, 0)]:
        script.finish(*id)
    script.fail(1, 1, LostInput("gone", 0, ((1, 0),)))
    script.finish_all()
    assert script.launches()[4:] == [(0, 1, 1), (1, 1, 1)]
    assert script.all(commands.Prepare)[-1].sources == {0: ((0, "host:0"), (1, "host:0"))}


def test_a_late_complaint_about_a_replaced_output_reruns_no_producer():
    script = Script()
    script.submit((stage(0), 1), (stage(1, 0), 2))
    script.finish(0, 0)
    script.fail(1, 0, LostInput("gone", 0, ((0, 0),)))
    script.fail(1, 1, LostInput("gone", 0, ((0, 0),)))
    script.finish_all()
    assert [launch for launch in script.launches() if launch[0] == 0] == [(0, 0, 0), (0, 0, 1)]
    assert script.all(commands.Complete)


def test_an_output_that_is_never_readable_fails_the_job():
    script = Script(task_attempts=2)
    script.submit((stage(0), 1), (stage(1, 0), 1))
    for attempt in range(2):
        script.finish(0, 0)
        script.fail(1, 0, LostInput("no route to host:0", 0, ((0, attempt),)))
    assert "could never be read. The last error: no route to host:0" in str(script.error())


@pytest.mark.parametrize(
    ("repeatable", "rows_again", "redone"),
    [
        (True, 1, {(0, 0), (3, 0)}),
        (False, 1, {(0, 0), (1, 0), (2, 0), (3, 0)}),
        (True, 2, {(0, 0), (1, 0), (2, 0), (3, 0)}),
    ],
    ids=["repeatable", "unrepeatable", "found to differ"],
)
def test_all_that_was_made_of_an_output_is_redone_if_its_rerun_may_differ(repeatable, rows_again, redone):
    script = Script()
    script.submit((stage(0, repeatable=repeatable), 1), (stage(1, 0), 1), (stage(2, 1), 1), (stage(3, 0, 2), 1))
    for id in range(3):
        script.finish(id, 0)
    script.fail(3, 0, LostInput("gone", 0, ((0, 0),)))
    script.finish(0, 0, rows=rows_again)
    script.finish_all()
    assert {(stage, task) for stage, task, attempt in script.launches() if attempt} == redone
    assert script.all(commands.Complete)


def test_a_lost_output_that_nobody_needs_is_not_made_again():
    script = Script()
    script.submit((stage(0), 2), (stage(1, 0), 1), (stage(2, 1), 1))
    script.finish(0, 0), script.finish(0, 1)
    script.lose(1 - script.finish(1, 0))
    script.finish_all()
    assert [attempt for *_, attempt in script.launches()] == [0] * 4


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_lost_result_is_rebuilt_when_it_is_asked_for(repeatable):
    script = Script()
    script.submit((stage(0, repeatable=repeatable), 1), (stage(1, 0), 2))
    script.finish_all()
    script.lose(0)
    assert not script.out
    script.tell(events.ResultWanted("j"))
    script.finish_all()
    assert len(script.all(commands.Complete)) == 2
    assert len(script.launches()) == 3 + (2 if repeatable else 3)
    assert script.machine.jobs["j"].result_version == (not repeatable)


def test_an_inline_result_outlives_its_executor():
    script = Script()
    script.submit((stage(0), 1))
    script.lose(script.finish(0, 0, inline=b"rows"))
    script.tell(events.ResultWanted("j"))
    assert not script.out
    assert script.machine.jobs["j"].result.complete


def test_a_task_that_kills_executors_fails_its_job_and_not_its_neighbour():
    script = Script(executors=1, slots=2)
    script.submit((stage(0), 1))
    script.submit((stage(0), 1), job="innocent")
    for number in range(3):
        script.lose(number)
        script.join(number + 1, slots=2)
    assert "was running on 3 executors when they were lost" in str(script.error())
    script.finish_all()
    (complete,) = script.all(commands.Complete)
    assert {complete.job, script.all(commands.End)[0].job} == {"j", "innocent"}


def test_a_silent_executor_is_dropped_and_a_busy_one_is_not():
    script = Script(straggler_seconds=1000)
    script.submit((stage(0), 2))
    script.wait(9.5, silent=[1])
    assert not script.all(commands.Disconnect)
    script.wait(50, silent=[1])
    assert script.all(commands.Disconnect) == [commands.Disconnect(1, "it was silent for 10 s")]
    assert script.launches()[-1] == (0, 1, 1)


def test_a_stalled_scheduler_does_not_blame_its_executors():
    script = Script()
    script.wait(1)
    script.now += 600
    script.tell(events.Tick())
    assert len(script.machine.pool.executors) == 2


@pytest.mark.parametrize("ticks_first", [False, True])
def test_a_stalled_scheduler_does_not_blame_the_tasks_of_executors_that_gave_it_up(ticks_first):
    script = Script(executors=1, task_crashes=1, executor_wait=5)
    script.submit((stage(0), 1))
    script.wait(1)
    script.now += 600
    if ticks_first:
        script.tell(events.Tick())
    script.lose(0)
    script.join(1)
    script.wait(3)
    assert not script.all(commands.End)
    script.lose(1)
    assert "It may be killing them" in str(script.error())


def dropped(script):
    return sorted({each.stage for each in script.all(commands.DropStage)})


@pytest.mark.parametrize(("size", "drops"), [(progress.DROPPED_BYTES, [0]), (progress.DROPPED_BYTES - 1, [])])
def test_a_large_output_goes_when_its_last_reader_has_ended(size, drops):
    script = Script()
    script.submit((stage(0), 1), (stage(1, 0), 1), (stage(2, 0, 1), 1), (stage(3, 2), 1))
    script.finish(0, 0, size=size), script.finish(1, 0)
    assert not dropped(script)
    script.finish(2, 0)
    assert dropped(script) == drops


@pytest.mark.parametrize("supersedes", [None, 0])
def test_while_planning_goes_on_only_a_superseded_output_goes(supersedes):
    script = Script()
    stages = [stage(0), stage(1, 0, supersedes=supersedes), stage(2, 1), stage(3, 2)]
    steps = [Step(tuple(stages[:3]), frozenset({2})), Step((stages[3],), frozenset())]
    script.submit(*((each, 1) for each in stages), steps=steps)
    script.finish(0, 0, size=1 << 30), script.finish(1, 0)
    assert dropped(script) == ([] if supersedes is None else [0])
    script.finish(2, 0)
    assert dropped(script) == [0]


def test_a_dropped_output_is_made_again_after_a_loss_and_then_stays():
    script = Script(executors=1)
    script.submit((stage(0), 1), (stage(1, 0), 1), (stage(2, 1), 1))
    script.finish(0, 0, size=1 << 30), script.finish(1, 0)
    script.fail(2, 0, LostInput("gone", 1, ((0, 0),)))
    script.finish(0, 0, size=1 << 30)
    script.finish_all()
    assert script.launches()[3:] == [(0, 0, 1), (1, 0, 1), (2, 0, 1)]
    assert script.all(commands.DropStage) == [commands.DropStage(0, "j", 0)]
    assert script.all(commands.Complete)


def test_a_stage_ends_when_its_first_tasks_have_enough_rows():
    script = Script()
    script.submit((stage(0, enough_rows=5), 100), (stage(1, 0), 1))
    script.finish(0, 1, rows=5), script.finish(0, 2, rows=5)
    assert not script.all(commands.Truncate)
    script.finish(0, 0, rows=4)
    assert script.all(commands.Truncate) == [commands.Truncate("j", 0, 2)]
    assert [each.id.task for each in script.all(commands.Abort)] == [3, 4, 5]
    assert len(script.all(commands.Prepare)[-1].sources[0]) == 2
    script.finish_all()
    assert len(script.launches()) == 7 and script.all(commands.Complete)


def test_skipped_tasks_run_if_a_rerun_makes_too_few_rows():
    script = Script(executors=1)
    whole = (TaskSpec(0, {"s0": ProducerPartition(0, 1)}),)
    script.submit((stage(0, enough_rows=5, repeatable=False), 9), (stage(1, 0, reading=ReadMode.PART), whole))
    script.finish(0, 0, rows=5), script.finish(0, 1)
    script.fail(1, 0, LostInput("gone", 0, ((0, 0),)))
    script.finish(0, 0, rows=3), script.finish(0, 1, rows=1), script.finish(0, 2, rows=1)
    assert script.take(1, 0).part.partitions == {"s0": ProducerPartition(0, 3)}


def test_a_job_waits_for_an_executor_but_not_for_ever():
    script = Script(executors=0, executor_wait=5)
    script.submit((stage(0), 1))
    script.wait(4)
    assert not script.all(commands.Advance)
    script.join(0)
    script.lose(0)
    script.wait(4)
    assert not script.all(commands.End)
    script.wait(2)
    assert "No executor was available for 5 s" in str(script.error())


def test_a_draining_executor_gets_no_task_and_stays_while_a_job_needs_its_files():
    script = Script()
    script.submit((stage(0), 2), (stage(1, 0), 2))
    script.tell(events.Draining(0))
    script.finish(0, 0), script.finish(0, 1)
    script.wait(1)
    assert not script.all(commands.Dismiss)
    script.finish_all()
    script.wait(0.1)
    assert [each.executor for each in script.all(commands.Launch)] == [0, 1, 1, 1]
    assert script.all(commands.Dismiss) == [commands.Dismiss(0)]


def test_an_executor_that_cannot_see_the_data_works_only_if_none_can():
    script = Script(executors=0)
    script.join(0, problems=("no data",))
    assert list(script.machine.pool.open) == [0]
    script.join(1)
    assert list(script.machine.pool.open) == [1]
    script.tell(events.ProblemsChanged(0, ()))
    assert script.machine.pool.capacity.slots == 2


@pytest.mark.parametrize("lone", [False, True])
def test_a_straggler_gets_one_more_attempt_elsewhere_and_the_first_to_end_counts(lone):
    script = Script(executors=3, straggler_seconds=2)
    script.submit(*([(stage(0), 1), (stage(1, 0), 1)] if lone else [(stage(0), 2)]))
    script.finish(0, 0, seconds=1)
    script.wait(2.5)
    (slow,) = script.out
    script.wait(20)
    _, twin = script.out
    assert twin.executor != slow.executor
    script.tell(events.TaskFinished(twin.executor, twin.id, report()))
    script.tell(events.TaskFinished(slow.executor, slow.id, report()))
    assert script.all(commands.Abort) == [commands.Abort(slow.executor, slow.id)]
    assert [each.id for each in script.all(commands.Accept)][1:] == [twin.id]


def test_a_straggler_with_side_effects_gets_no_second_attempt():
    script, planned = Script(executors=3, straggler_seconds=2), stage(0)
    function = PythonFunction("f", FunctionKind.NATIVE, (), "INT", b"", "3.11", side_effects=True)
    script.submit((replace(planned, stage=msgspec.structs.replace(planned.stage, functions=(function,))), 2))
    script.finish(0, 0, seconds=1)
    script.wait(20)
    assert len(script.out) == 1


def test_a_task_with_nothing_to_be_compared_to_is_no_straggler():
    script = Script()
    script.submit((stage(0), 1))
    script.wait(60)
    assert len(script.out) == 1


def test_a_timeout_aborts_the_tasks():
    script = Script()
    script.submit((stage(0), 2), settings=Settings(timeout_seconds=2))
    script.wait(2.2)
    assert script.error().kind is ErrorKind.CANCELLED
    assert len(script.all(commands.Abort)) == 2


def test_a_task_is_queued_ahead_and_taken_back_for_a_free_slot():
    script = Script()
    script.submit((stage(0), 3))
    assert [each.executor for each in script.out] == [0, 1, 0]
    script.finish(0, 1)
    queued = script.take(0, 2)
    assert script.all(commands.Recall) == [commands.Recall(0, queued.id)]
    script.tell(events.TaskReturned(0, queued.id))
    assert (script.out[-1].executor, script.out[-1].id) == (1, queued.id)


@pytest.mark.parametrize("executors", [1, 2])
def test_a_small_job_goes_ahead_of_a_large_ones_tasks(executors):
    script = Script(executors)
    script.submit((stage(0), 100))
    script.submit((stage(0), 1), (stage(1, 0), 1), job="small")
    for recall in script.all(commands.Recall):
        script.tell(events.TaskReturned(recall.executor, script.take(0, recall.id.task).id))
    script.now += 1
    script.finish(0, 0)
    script.finish(0, 0, "small")
    script.finish(1, 0, "small")
    assert script.all(commands.Complete) == [commands.Complete("small")]


def test_a_stream_of_small_jobs_does_not_starve_a_large_one():
    script = Script(executors=1)
    script.submit((stage(0), 1), job="small-0")
    script.submit((stage(0), 1), job="small-1")
    script.submit((stage(0), 3), job="large")
    for number in range(2, 200):
        script.submit((stage(0), 1), job=f"small-{number}")
        launch = script.out[0]
        script.now += 1 if launch.id.job == "large" else 0.1
        script.finish(0, launch.id.task, launch.id.job)
    assert commands.Complete("large") in script.all(commands.Complete)


def test_a_task_runs_where_its_part_lies():
    script = Script(executors=4)
    parts = tuple(TaskSpec(0, {"s0": ProducerPartition(n, n + 1)}) for n in range(4))
    script.submit((stage(0), 4), (stage(1, 0, reading=ReadMode.PART), parts))
    holders = {task: script.finish(0, task) for task in (2, 0, 3, 1)}
    assert {launch.id.task: launch.executor for launch in script.out} == holders


@pytest.mark.parametrize("refuse", [False, True])
def test_a_large_serial_stage_is_a_warning_or_an_error_before_it_runs(refuse):
    script = Script()
    settings = Settings(large_serial_rows=100, refuse_large_serial=refuse)
    script.submit((stage(0), 1), (stage(1, 0, serial_reason="it is recursive", scan_rows=1), 1), settings=settings)
    script.finish(0, 0, rows=100)
    message = "Stage 1 reads 101 rows in one task: it is recursive"
    if refuse:
        assert message in str(script.error())
        assert not script.out
    else:
        script.finish(1, 0, rows_in=101)
        assert script.all(commands.Warn) == [commands.Warn("j", message)]
