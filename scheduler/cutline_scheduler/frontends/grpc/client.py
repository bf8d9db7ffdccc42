"""The Client service: protobuf at the edge of the sessions and the coordinator."""

import asyncio
import functools
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, nullcontext
from typing import Any

import grpc
import msgspec
import structlog

from cutline_common import ipc
from cutline_common.config import limits
from cutline_common.errors import ErrorKind, QueryError
from cutline_common.proto import client_pb2 as pb
from cutline_common.proto import client_pb2_grpc
from cutline_common.rpc import statuses
from cutline_common.rpc.auth import Access
from cutline_scheduler.catalog.scripts import SessionSnapshot
from cutline_scheduler.frontends.grpc import messages, uploads
from cutline_scheduler.frontends.grpc.callers import Callers
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.jobs.requests import JobState, ResultPart
from cutline_scheduler.session.session import Session, UnknownSession
from cutline_scheduler.session.sessions import Sessions
from cutline_scheduler.session.spool import Spool

Context = grpc.aio.ServicerContext
log = structlog.get_logger()

NAME = pb.DESCRIPTOR.services_by_name["Client"].full_name
_REQUESTS_REMEMBERED = 10_000
# The most Arrow data in one message. Both leave room under the 4 MiB that gRPC's clients accept by default.
_ARROW_BYTES = 1536 * 1024
_JSON_BYTES = 64 * 1024
_SCRIPT_SECONDS = 0.05  # How often a script that is under way is looked at for changes to its session.


def add_to(server: grpc.aio.Server, coordinator: Coordinator, sessions: Sessions, access: Access, web_url: str) -> None:
    callers = Callers(access, coordinator, sessions)
    client_pb2_grpc.add_ClientServicer_to_server(ClientService(coordinator, sessions, callers, web_url), server)


def _call(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """End a call that fails with the status for its error."""

    @functools.wraps(method)
    async def answer(self: "ClientService", request: Any, context: Context) -> Any:
        try:
            return await method(self, request, context)
        except UnknownSession as error:
            return await context.abort(statuses.UNKNOWN_SESSION, str(error))
        except QueryError as error:
            kind, message = error.kind, str(error)
        except grpc.aio.BaseError:  # The client has gone.
            return None
        except Exception as error:
            log.exception("call_failed", call=method.__name__)
            kind, message = ErrorKind.INTERNAL, f"Internal error: {type(error).__name__}: {error}"
        await context.abort(statuses.CODES[kind], statuses.detail(message), ((statuses.KIND_HEADER, kind.value),))

    return answer


class ClientService:
    def __init__(self, coordinator: Coordinator, sessions: Sessions, callers: Callers, web_url: str) -> None:
        self._coordinator = coordinator
        self._callers = callers
        self._web_url = web_url
        self._sessions = sessions
        # By session and request id: the task that plans it, and then its job, if it has one.
        self._requests: OrderedDict[tuple[str, str], asyncio.Task[Any] | str | None] = OrderedDict()

    @_call
    async def Submit(self, request: pb.Statement, context: Context) -> None:
        session = self._sessions.get(request.session) if request.session else await self._callers.open(context)
        try:
            job = await self._execute(session, request, context)
            if job and not request.detach:
                await self._follow(job, session, context)
        finally:
            if not request.session:
                self._sessions.drop(session.id)

    @_call
    async def Watch(self, request: pb.JobRef, context: Context) -> None:
        self._callers.check_job(request.job_id, context)
        session = self._sessions.get(request.session) if request.session else None
        if session:
            await self._coordinator.rejoin(request.job_id, session.id)
        await self._follow(request.job_id, session, context)

    @_call
    async def Cancel(self, request: pb.CancelRequest, context: Context) -> pb.CancelReply:
        if not request.request_id:  # A request is found by its session, whose id is a secret.
            self._callers.check_job(request.job_id, context)
        job = self._requests.get((request.session, request.request_id)) if request.request_id else request.job_id
        if isinstance(job, asyncio.Task):
            if job.cancel():
                return pb.CancelReply(was_running=True)
            job = None if job.cancelled() or job.exception() else job.result()[0]
        return pb.CancelReply(was_running=job is not None and await self._coordinator.cancel_durably(job))

    @_call
    async def Fetch(self, request: pb.FetchRequest, context: Context) -> None:
        self._callers.check_job(request.job_id, context)
        as_json = request.format == pb.FetchRequest.JSON
        size = _JSON_BYTES if as_json else _ARROW_BYTES
        pieces: Any = self._coordinator.read(request.job_id, request.part, request.skip, request.edition or None)
        async with aclosing(pieces), self._coordinator.attending(request.job_id):
            async for piece in pieces:
                for batch in ipc.halved(piece.batch, size):
                    rows = pb.Rows(part=piece.part, edition=piece.result_version)
                    if as_json:
                        rows.json.extend(await asyncio.to_thread(messages.json_rows, batch))
                    else:
                        rows.arrow = ipc.to_bytes(batch)
                    await context.write(rows)

    @_call
    async def Release(self, request: pb.JobIds, context: Context) -> pb.Nothing:
        for job in self._callers.own_jobs(request.job_ids, context):
            self._coordinator.release(job)
        return pb.Nothing()

    @_call
    async def Keep(self, request: pb.JobIds, context: Context) -> pb.Nothing:
        for job in self._callers.own_jobs(request.job_ids, context):
            self._coordinator.keep(job)
        return pb.Nothing()

    @_call
    async def Report(self, request: pb.JobRef, _: Context) -> pb.JobReport:
        return pb.JobReport(json=msgspec.json.encode(await self._coordinator.report(request.job_id)).decode())

    @_call
    async def Jobs(self, _request: pb.Nothing, _: Context) -> pb.JobList:
        return pb.JobList(jobs=map(messages.encode_status, self._coordinator.jobs()))

    @_call
    async def Follow(self, request: pb.FollowRequest, context: Context) -> None:
        status = functools.partial(self._coordinator.status, request.job_id) if request.job_id else None
        async for page in self._coordinator.driver.feed.follow(request.feed, request.position, status):
            await context.write(pb.LogLines(feed=page.feed, position=page.position, json=page.lines))

    @_call
    async def Executors(self, _request: pb.Nothing, _: Context) -> pb.ExecutorList:
        names = pb.ExecutorStatus.DESCRIPTOR.fields_by_name
        found = ({name: getattr(executor, name) for name in names} for executor in self._coordinator.executors())
        return pb.ExecutorList(executors=(pb.ExecutorStatus(**fields) for fields in found))

    @_call
    async def OpenSession(self, _request: pb.Nothing, context: Context) -> pb.SessionRef:
        session = await self._callers.open(context)
        return pb.SessionRef(session=session.id, web_url=self._web_url, read_only=session.caller.read_only)

    @_call
    async def CloseSession(self, request: pb.SessionRef, _: Context) -> pb.Nothing:
        self._sessions.drop(request.session)
        return pb.Nothing()

    @_call
    async def HoldSession(self, request: pb.SessionRef, _: Context) -> pb.Nothing:
        await self._sessions.get(request.session).hold()
        return pb.Nothing()

    @_call
    async def Register(self, pieces: AsyncIterator[pb.TablePiece], _: Context) -> pb.SessionScript:
        return messages.encode_script(await uploads.register(aiter(pieces), self._sessions))

    @_call
    async def Bind(self, pieces: AsyncIterator[pb.TablePiece], _: Context) -> pb.Nothing:
        spool, last = Spool(), pb.TablePiece()
        async for last in pieces:
            await asyncio.to_thread(spool.add, last.arrow)
        self._sessions.get(last.session).bound[last.name] = spool
        return pb.Nothing()

    @_call
    async def DefineFunction(self, pieces: AsyncIterator[pb.FunctionPiece], _: Context) -> pb.Nothing:
        data, last = bytearray(), pb.FunctionPiece()
        async for last in pieces:
            data += last.record
            limits.check_functions(len(data))
        session = self._sessions.get(last.session)
        await (session.add_function(messages.decode_function(data)) if data else session.remove_function(last.name))
        return pb.Nothing()

    @_call
    async def RestoreSession(self, pieces: AsyncIterator[pb.SnapshotPiece], _: Context) -> pb.Restored:
        script, tables, size, last = [], defaultdict[str, bytearray](bytearray), 0, pb.SnapshotPiece()
        functions = defaultdict[str, bytearray](bytearray)
        async for last in pieces:
            size += last.ByteSize()
            limits.check_registered(size // 2)  # With room for framing and the script. Each table is checked again.
            if last.HasField("table"):
                tables[last.table.name] += last.table.arrow
            elif last.HasField("function"):
                functions[last.function.name] += last.function.record
            else:
                script.append(last.statement)
        snapshot = SessionSnapshot(
            tuple(script),
            {name: bytes(data) for name, data in tables.items()},
            tuple(map(messages.decode_function, functions.values())),
        )
        failures = await self._sessions.get(last.session).restore(snapshot)
        return pb.Restored(warnings=[f"The new session lacks `{sql[:80]}`: {why}" for sql, why in failures.items()])

    async def _execute(self, session: Session, request: pb.Statement, context: Context) -> str | None:
        key = (session.id, request.request_id[:64])
        if key in self._requests:
            message = "The connection broke after the statement arrived. It may have run, so it is not run again."
            raise QueryError(message, ErrorKind.TRANSIENT)
        accepted = asyncio.Event()
        planning = asyncio.create_task(self._plan(session, request, context, accepted))
        if request.request_id:
            self._requests[key] = planning
            if len(self._requests) > _REQUESTS_REMEMBERED:
                self._requests.popitem(last=False)
        job, notices = None, tuple[str, ...]()
        try:
            while not (await asyncio.wait([planning], timeout=_SCRIPT_SECONDS))[0]:
                if accepted.is_set():
                    await _send_script(session, request, context)
            job, notices = planning.result()
        except asyncio.CancelledError:
            if _call_is_cancelled():
                raise
            raise QueryError("The statement was cancelled.", ErrorKind.CANCELLED) from None
        finally:
            planning.cancel()
            if key in self._requests:
                self._requests[key] = job
            # A script that fails has still made the changes before its error.
            if not _call_is_cancelled():
                await _send_script(session, request, context)
        for notice in notices:
            await context.write(pb.Event(notice=notice))
        if job:
            await context.write(pb.Event(job_id=job))
        return job

    async def _plan(
        self, session: Session, request: pb.Statement, context: Context, accepted: asyncio.Event
    ) -> tuple[str | None, tuple[str, ...]]:
        await context.write(pb.Event(accepted=pb.Nothing()))
        accepted.set()
        sets = session.bound.pop(request.request_id, None)
        if request.parameter_sets and not sets:
            raise QueryError("Bind has sent no parameter sets for this request.")
        outcome = await session.execute(
            request.sql, await messages.decode_parameters(request), attended=not request.detach, sets=sets
        )
        return outcome.as_job(self._coordinator, request.sql, session.caller.owner), outcome.notices

    async def _follow(self, job: str, session: Session | None, context: Context) -> None:
        described = False
        updates: Any = self._coordinator.watch(job)
        async with (
            aclosing(updates),
            self._coordinator.attending(job),
            session.following() if session else nullcontext(),
        ):
            async for update in updates:
                is_part = isinstance(update, ResultPart)
                succeeded = not is_part and update.state is JobState.SUCCEEDED
                if (is_part or succeeded) and not described:
                    described = True
                    await context.write(pb.Event(schema=(await self._coordinator.schema(job)).serialize().to_pybytes()))
                if succeeded and session:
                    await session.job_succeeded(job)
                await context.write(
                    pb.Event(part=messages.encode_part(update))
                    if is_part
                    else pb.Event(status=messages.encode_status(update))
                )
                if not is_part and update.state in (JobState.FAILED, JobState.CANCELLED):
                    raise QueryError(update.error or "The job was cancelled.", update.error_kind or ErrorKind.CANCELLED)


async def _send_script(session: Session, request: pb.Statement, context: Context) -> None:
    if request.session and request.script_version != session.script_version:
        script = messages.encode_script(session)
        request.script_version = script.version
        await context.write(pb.Event(script=script))


def _call_is_cancelled() -> bool:
    call = asyncio.current_task()
    return bool(call and call.cancelling())
