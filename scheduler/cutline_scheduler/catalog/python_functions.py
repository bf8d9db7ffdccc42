"""Adds a Python function to a session, or removes one."""

import msgspec

from cutline_common.config import limits
from cutline_common.errors import QueryError
from cutline_common.plan.functions import FunctionKind, PythonFunction
from cutline_common.sql.quoting import fold, identifier
from cutline_scheduler.catalog import stand_ins
from cutline_scheduler.catalog.entries import MACROS
from cutline_scheduler.catalog.names import TEMP_SCHEMA, FullName
from cutline_scheduler.catalog.session_state import SessionState


def add_function(session: SessionState, function: PythonFunction) -> None:
    """It replaces one of its name."""
    session.refuse_if_read_only("create a Python function")
    if not session.catalog.allow_python:
        raise QueryError(
            "This cluster does not run Python functions. Start the scheduler and the executors with --allow-python."
        )
    name = fold(function.name)
    if not name.isidentifier():
        raise QueryError(f"A function's name is letters, digits and underscores, and {function.name!r} is not.")
    if function.kind is FunctionKind.WINDOW and not function.parameters:
        raise QueryError(f"The window function {function.name} needs a parameter, whose length is the partition's.")
    if any(session.entry(kind, FullName(TEMP_SCHEMA, name)) for kind in MACROS):
        raise QueryError(f"Catalog Error: {function.name} is a macro of this connection. Drop it first")
    others = {key: other for key, other in session.functions.items() if key != name}
    limits.check_functions(sum(len(each.code) for each in (function, *others.values())))
    function = msgspec.structs.replace(
        function,
        parameters=tuple(type_ and str(session.cursor.dtype(type_)) for type_ in function.parameters),
        return_type=str(session.cursor.dtype(function.return_type)),
        owner=session.id,
    )
    session.catalog.make_stand_in(function)
    session.cursor.execute(stand_ins.macro(function))
    session.functions = others | {name: function}


def remove_function(session: SessionState, name: str) -> None:
    if session.functions.pop(fold(name), None):
        session.cursor.execute(f"DROP MACRO temp.main.{identifier(name)}")
