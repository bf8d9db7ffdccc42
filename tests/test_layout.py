import subprocess
import sys


def test_importing_the_client_loads_neither_numba_nor_duckdb():
    probe = "import sys, cutline; print(sorted({'numba', 'duckdb'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout == "[]\n"
