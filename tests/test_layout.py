import subprocess
import sys


def test_importing_the_client_loads_no_library_of_the_servers():
    probe = "import sys, cutline.connection; print(sorted({'numba', 'duckdb', 'structlog'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout == "[]\n"
