from cutline_common.plan.reports import OperatorProfile
from cutline_scheduler.jobs.runtime.profiles import StageProfile
from cutline_scheduler.plans import PlannedStage

PLANNED = PlannedStage(None)


def chain(*types):
    return tuple(OperatorProfile(depth, type_, "", (), 10, 1.0) for depth, type_ in enumerate(types))


def lines(profile):
    return [(each["depth"], each["operator"], each["rows"]) for each in profile.describe()]


def test_tasks_with_different_plans_make_one_tree():
    profile = StageProfile()
    profile.add(PLANNED, 0, chain("group", "scan"))
    profile.add(PLANNED, 1, chain("group", "filter", "scan"))
    assert lines(profile) == [(0, "group", 20), (1, "filter", 10), (2, "scan", 20)]


def test_a_task_that_is_run_again_counts_once():
    profile = StageProfile()
    for task in [*range(1000), 7]:
        profile.add(PLANNED, task, chain("scan"))
    assert (profile.tasks, lines(profile)) == (1000, [(0, "scan", 10_000)])
