"""Settings of the whole executor process."""

import pyarrow as pa


def tune() -> None:
    """Call once, at start."""
    pa.set_cpu_count(1)  # A slot is one thread.
    pa.set_io_thread_count(1)
