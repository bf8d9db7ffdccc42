"""What the scheduler, the executors and the client share."""
