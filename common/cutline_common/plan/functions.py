"""A connection's Python function. Only an executor's worker process ever unpickles its code."""

import hashlib
import re
import sys
from enum import StrEnum

from cutline_common.plan.records import Record

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_STAND_IN_SUFFIX = re.compile(r"(?<=\w)@[0-9a-f]{12}\b")


class FunctionKind(StrEnum):
    NATIVE = "native"  # Called for each row.
    ARROW = "arrow"  # Called for each vector of rows.
    WINDOW = "window"  # Called for each partition.


class PythonFunction(Record, frozen=True):
    name: str
    kind: FunctionKind
    parameters: tuple[str | None, ...]  # As DuckDB spells the types. None takes any.
    return_type: str
    code: bytes  # From cloudpickle.
    python: str  # The version that pickled it, such as "3.11".
    side_effects: bool = False
    sees_nulls: bool = False  # Otherwise a NULL argument gives NULL, with no call.
    null_on_error: bool = False
    owner: str = ""  # Its session, as the scheduler names it. A worker process serves one owner.

    def __repr__(self) -> str:
        return f"<Python function {self.name}>"

    @property
    def stand_in(self) -> str:
        """What plans call it. Sessions share a DuckDB, so functions that bind differently need different names."""
        signature = (self.kind.value, self.parameters, self.return_type, self.side_effects, self.sees_nulls)
        return f"{self.name.lower()}@{hashlib.sha256(repr(signature).encode()).hexdigest()[:12]}"


def with_users_names(message: str) -> str:
    """An error of DuckDB's, with each stand-in called as its function is."""
    return _STAND_IN_SUFFIX.sub("", message) if "function" in message.lower() else message
