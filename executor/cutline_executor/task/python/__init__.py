"""Users' Python functions, which run in worker processes so that they can be killed, and crash alone."""
