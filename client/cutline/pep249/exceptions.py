"""PEP 249's exceptions, and which of them each of Cutline's errors is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cutline.errors import AccessDenied
from cutline_common.errors import CutlineError, ErrorKind, QueryError


class Error(CutlineError):
    pass


class InterfaceError(Error):
    """The client was misused, as by a call on a closed cursor."""


class DatabaseError(Error, QueryError):
    """It has the `kind` of the error that caused it."""


class DataError(DatabaseError):
    """A value cannot be converted, or is out of range."""


class OperationalError(DatabaseError):
    """The cluster is unreachable or short of something, the job was cancelled, or a transaction failed."""


class IntegrityError(DatabaseError):
    """A constraint is violated."""


class InternalError(DatabaseError):
    pass


class ProgrammingError(DatabaseError):
    """The statement or its parameters are wrong."""


class NotSupportedError(DatabaseError):
    pass


# A user's error is told apart by how its message begins, which is mostly DuckDB's name for it.
_OF_USERS: dict[str, type[DatabaseError]] = {
    "Constraint Error": IntegrityError,
    "(Conversion|Out of Range|Invalid Input|Mismatch Type) Error": DataError,
    "(IO|HTTP|TransactionContext) Error": OperationalError,
    "Not implemented Error|[A-Z ]+ is not supported": NotSupportedError,
}


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except CutlineError as error:
        raise translation(error) from error


def translation(error: CutlineError) -> Error:
    if isinstance(error, QueryError):
        return _class_of(error)(str(error), error.kind)
    return (OperationalError if isinstance(error, AccessDenied) else InterfaceError)(str(error))


def _class_of(error: QueryError) -> type[DatabaseError]:
    if error.kind is ErrorKind.USER:
        return next((found for start, found in _OF_USERS.items() if re.match(start, str(error))), ProgrammingError)
    return InternalError if error.kind is ErrorKind.INTERNAL else OperationalError
