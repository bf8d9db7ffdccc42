"""The scheduler: plans statements, runs their jobs and answers clients."""
