"""Restores a session's state: for a client that lost its session, and for a job that is planned again."""

import msgspec

from cutline_common import ipc
from cutline_common.config import limits
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.sql import parameters
from cutline_scheduler.catalog import python_functions, registration, scripts
from cutline_scheduler.catalog.catalog import Catalog
from cutline_scheduler.catalog.scripts import SessionSnapshot
from cutline_scheduler.catalog.session_state import SessionState
from cutline_scheduler.jobs.requests import JobRequest
from cutline_scheduler.statements import dispatch
from cutline_scheduler.statements.statement import JobAccess, Statement, Work
from cutline_scheduler.statements.token_reader import split


class SavedRequest(SessionSnapshot, frozen=True, kw_only=True):
    """All that is needed to plan a job again, with no help from the connection that sent it."""

    sql: str
    parameters: bytes
    attended: bool = False
    read_only: bool = False


def restore(snapshot: SessionSnapshot, session: SessionState, cluster: JobAccess) -> dict[str, QueryError]:
    """Returns the statements that failed, as one does if the files of its macro have gone. The others take effect."""
    for name, table in snapshot.tables.items():
        registration.register(session, name, ipc.to_checked_table(table))
    failures = {}
    for function in snapshot.functions:
        try:
            with dispatch.query_errors():
                python_functions.add_function(session, function)
        except QueryError as error:
            failures[f"create_function({function.name!r})"] = error
    for sql in snapshot.script:
        try:
            with dispatch.query_errors():
                limits.check_sql(sql)
                for piece in split(sql):
                    if isinstance(dispatch.run(Statement(piece, None, session, cluster)), Work):
                        raise QueryError("A statement that runs a job cannot be part of a session's state.")
        except QueryError as error:
            if error.kind is ErrorKind.CANCELLED:
                raise
            failures[sql] = error
    return failures


def request_for(statement: Statement, work: Work, *, attended: bool = False) -> JobRequest:
    session = statement.session
    snapshot, values = scripts.snapshot(session, work.sql), parameters.encode(statement.parameters)
    saved = SavedRequest(
        snapshot.script,
        snapshot.tables,
        snapshot.functions,
        sql=work.sql,
        parameters=values,
        attended=attended,
        read_only=session.read_only,
    )
    return JobRequest(
        statement.sql, session.settings, work.plan, msgspec.msgpack.encode(saved), work.finisher, attended
    )


def replan(data: bytes, catalog: Catalog, cluster: JobAccess) -> JobRequest:
    saved = msgspec.msgpack.decode(data, type=SavedRequest)
    session = SessionState(catalog, read_only=saved.read_only)
    if failures := restore(saved, session, cluster):
        raise next(iter(failures.values()))
    work = dispatch.run(Statement(saved.sql, parameters.decode(saved.parameters), session, cluster))
    if not isinstance(work, Work):
        raise QueryError("The scheduler restarted, and the statement no longer has work to do.", ErrorKind.TRANSIENT)
    return JobRequest(saved.sql, session.settings, work.plan, data, work.finisher, saved.attended)
