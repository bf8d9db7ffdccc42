"""The executor: runs tasks and serves their output."""
