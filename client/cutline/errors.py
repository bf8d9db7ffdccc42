"""What goes wrong on the way to a scheduler, as opposed to in a query."""

from cutline_common.errors import CutlineError, ErrorKind, QueryError


class Unreachable(QueryError):
    """The scheduler does not answer."""

    def __init__(self, message: str) -> None:
        super().__init__(message, ErrorKind.TRANSIENT)


class AccessDenied(CutlineError):
    """The scheduler refused the token."""


class CutlineWarning(UserWarning):
    """A statement ran, but perhaps not as was meant."""
