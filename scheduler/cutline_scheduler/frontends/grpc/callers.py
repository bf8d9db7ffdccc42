"""Tells what the token of a call to the Client service lets it do."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import grpc

from cutline_common.errors import QueryError
from cutline_common.rpc.auth import CONNECTION_HEADER, FULL_ACCESS, HEADER, Access, Caller
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.session.session import Session
from cutline_scheduler.session.sessions import Sessions


class Callers:
    def __init__(self, access: Access, coordinator: Coordinator, sessions: Sessions) -> None:
        self._access = access
        self._coordinator = coordinator
        self._sessions = sessions

    async def open(self, context: grpc.aio.ServicerContext) -> Session:
        return await self._sessions.open(self._caller(context))

    def check_job(self, job: str, context: grpc.aio.ServicerContext) -> None:
        caller = self._caller(context)
        if caller.read_only and not caller.owns(self._coordinator.status(job).owner):
            advice = "" if caller.owner else f" Every call must have the same secret in the header {CONNECTION_HEADER}."
            raise QueryError(
                f"The token is read-only, so it can read and cancel only the jobs of its own connection.{advice}"
            )

    def own_jobs(self, jobs: Iterable[str], context: grpc.aio.ServicerContext) -> Iterator[str]:
        for job in jobs:
            with suppress(QueryError):
                self.check_job(job, context)
                yield job

    def _caller(self, context: grpc.aio.ServicerContext) -> Caller:
        if not self._access.read_only_token:
            return FULL_ACCESS
        headers = dict(iter(context.invocation_metadata() or ()))
        caller = self._access.caller(headers.get(HEADER), str(headers.get(CONNECTION_HEADER, "")))
        assert caller  # `TokenCheck` has admitted it.
        return caller
