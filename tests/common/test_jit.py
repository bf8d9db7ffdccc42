import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import int64, types

from cutline_common.jit import kernel

IMPORT = "from cutline_common.jit import kernel\n"
MODULES = {
    "cutline_seed": "SEED = 1",
    "cutline_inner": f"{IMPORT}from cutline_seed import SEED\n@kernel(inline=True)\ndef inner(x): return x + SEED",
    "cutline_outer": f"{IMPORT}import cutline_inner\n@kernel()\ndef outer(x): return cutline_inner.inner(x)",
}


@pytest.fixture
def install(tmp_path):
    for name, source in MODULES.items():
        (tmp_path / f"{name}.py").write_text(source)
    return tmp_path


def call(install, **variables):
    """The kernel's answer in a new process, and whether it came from the cache."""
    probe = "from cutline_outer import outer; print(outer(10), len(outer.stats.cache_hits))"
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))} | variables
    printed = subprocess.check_output([sys.executable, "-B", "-c", probe], cwd=install, env=env)
    return tuple(map(int, printed.split()))


def test_a_change_two_imports_away_is_compiled_in(install):
    assert [call(install), call(install)] == [(11, False), (11, True)]
    (install / "cutline_seed.py").write_text("SEED = 2")
    assert call(install) == (12, False)


def test_a_kernel_runs_with_nowhere_to_cache_it(install):
    (install / "__pycache__").touch()  # Unlike a folder's mode, a file in the way also stops root.
    assert call(install, HOME=str(install / "__pycache__" / "home")) == (11, False)


def test_declared_signatures_are_compiled_at_the_first_call_and_no_others():
    def first(values):
        return values[0]

    declared = kernel([(types.Array(int64, 1, "C", readonly=True),)])(first)
    assert declared._dispatcher.signatures == []
    assert declared(np.array([7])) == 7
    with pytest.raises(TypeError, match="No matching definition"):
        declared(np.array([7.0]))


def test_no_kernel_goes_round_the_decorator():
    root = Path(__file__).parents[2]
    sources = [path for part in ("client", "common", "executor", "scheduler") for path in (root / part).rglob("*.py")]
    assert [path.name for path in sources if re.search(r"\bnjit\b|\bjit\(", path.read_text())] == ["jit.py"]
