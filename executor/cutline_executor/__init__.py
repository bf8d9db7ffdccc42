"""The executor: runs tasks and serves their output."""

import os

# The first touch of fresh memory can cost more than the work done in it, so Arrow's allocator is to keep what it frees
# for the next task. It reads this when pyarrow is loaded.
os.environ.setdefault("MIMALLOC_PURGE_DELAY", "20000")
# A slot is one thread, and NumPy's others would spin for a while as it loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
