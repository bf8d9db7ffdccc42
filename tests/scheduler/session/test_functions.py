"""What the planner makes of a Python function, whose code it never reads."""

from contextlib import closing

import pytest

from cutline_common.plan.functions import FunctionKind, PythonFunction
from cutline_common.storage.scope import Storage
from cutline_scheduler.catalog import python_functions
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.plans import Capacity
from cutline_scheduler.state_store import StateStore
from cutline_scheduler.statements import dispatch
from cutline_scheduler.statements.statement import Statement


@pytest.mark.parametrize("side_effects", [False, True])
def test_a_stage_carries_only_its_functions_and_side_effects_make_it_unrepeatable(side_effects):
    with (
        closing(StateStore(None)) as state,
        closing(Catalog(Storage(unrestricted=True), state, allow_python=True)) as catalog,
    ):
        session = SessionState(catalog)
        for name in ("f", "ff"):
            function = PythonFunction(name, FunctionKind.NATIVE, ("INT8",), "INT8", b"no pickle", "3.11", side_effects)
            python_functions.add_function(session, function)
        work = dispatch.run(Statement("SELECT ff(range) FROM range(9)", None, session, None))
        [planned] = work.plan.advance({}, Capacity(2, 1 << 30)).stages
        assert [each.name for each in planned.stage.functions] == ["ff"]
        assert planned.repeatable is not side_effects
