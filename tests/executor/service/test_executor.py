import subprocess
import sys


def test_an_executor_starts_without_numba_and_warming_loads_it():
    loaded = "print('numba' in sys.modules)"
    warm = "executor._warm(lambda: True)"
    probe = f"import sys; from cutline_executor.service import executor; {loaded}; {warm}; {loaded}"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "False\nTrue\n"
