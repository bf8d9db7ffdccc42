"""The command's exit codes."""

FAILED = 1
NO_SCHEDULER = 3  # 2 is click's code for a wrong command line.
INTERRUPTED = 130
CLOSED_PIPE = 141
