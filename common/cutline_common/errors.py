"""Errors, with the kind that decides what the scheduler does about them."""

from enum import StrEnum


class ErrorKind(StrEnum):
    USER = "user"  # The statement or its data is at fault: the job fails at once.
    RESOURCE = "resource"  # Out of memory or disk, or past a stated limit.
    TRANSIENT = "transient"  # Another attempt may succeed.
    LOST_INPUT = "lost_input"  # Shuffle data is missing or corrupt: its producers run again.
    CANCELLED = "cancelled"
    INTERNAL = "internal"


class CutlineError(Exception):
    """An error whose message is meant for the user."""


class QueryError(CutlineError):
    """A statement failed."""

    def __init__(self, message: str, kind: ErrorKind = ErrorKind.USER) -> None:
        super().__init__(message)
        self.kind = kind


class LostInput(QueryError):
    """The output of these tasks of `stage`, given as (task, attempt), cannot be read."""

    def __init__(self, message: str, stage: int, outputs: tuple[tuple[int, int], ...]) -> None:
        super().__init__(message, ErrorKind.LOST_INPUT)
        self.stage = stage
        self.outputs = outputs
