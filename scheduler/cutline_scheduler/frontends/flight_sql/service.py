"""The Flight methods and actions, in terms of sessions and jobs."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace

import grpc
import msgspec
import pyarrow as pa
from cachetools import LRUCache, TTLCache

from cutline_common.config import limits
from cutline_common.config.settings import MIB
from cutline_common.errors import QueryError
from cutline_common.proto import flight_sql_pb2 as pb
from cutline_common.rpc.auth import Access
from cutline_common.sql.quoting import identifier, literal
from cutline_scheduler.frontends.flight_sql import calls, ingestion, metadata, wire
from cutline_scheduler.frontends.flight_sql.calls import FlightCall
from cutline_scheduler.frontends.flight_sql.connections import FlightConnection, FlightConnections
from cutline_scheduler.frontends.flight_sql.prepared import PreparedStatement, gives_rows
from cutline_scheduler.frontends.flight_sql.runs import StatementRun, rows_written
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.session.sessions import Sessions

_PREPARED_BYTES = 256 * MIB
_UNREAD_RUNS = 100_000
_POLL_SECONDS = 1.0
_TICKET = "TicketStatementQuery"
# JDBC's driver runs a statement without columns as an update, and drops its rows. It reads the true ones from the run.
_SOME_COLUMNS = pa.schema({"unknown": pa.string()})
_ADVICE = {
    "BeginTransaction": "Say BEGIN and COMMIT in SQL, and turn autocommit on.",
    "CommandStatementSubstraitPlan": "Send SQL.",
    "CreatePreparedSubstraitPlan": "Send SQL.",
}


def add_to(server: grpc.aio.Server, coordinator: Coordinator, sessions: Sessions, access: Access) -> None:
    connections = FlightConnections(sessions, access)
    service = FlightSql(coordinator, connections)
    methods = {
        "Handshake": service.handshake,
        "GetFlightInfo": service.get_flight_info,
        "PollFlightInfo": service.poll_flight_info,
        "GetSchema": service.get_schema,
        "DoGet": service.do_get,
        "DoPut": service.do_put,
        "DoAction": service.do_action,
        "ListActions": service.list_actions,
    }
    calls.register(server, connections, methods)


class FlightSql:
    def __init__(self, coordinator: Coordinator, connections: FlightConnections) -> None:
        self._coordinator = coordinator
        self._connections = connections
        # Clients that vanish close nothing, so both forget by themselves. A job's result expires on its own.
        self._runs: TTLCache[bytes, StatementRun] = TTLCache(_UNREAD_RUNS, coordinator.options.result_seconds)
        self._prepared: LRUCache[bytes, PreparedStatement] = LRUCache(_PREPARED_BYTES, lambda each: each.size)
        self._actions: dict[str, Callable[[bytes, FlightConnection], Awaitable[bytes | None]]] = {
            "CancelFlightInfo": self._cancel,
            "ClosePreparedStatement": self._close_prepared,
            "CloseSession": self._close_session,
            "CreatePreparedStatement": self._prepare,
            "GetSessionOptions": self._get_options,
            "SetSessionOptions": self._set_options,
        }

    async def handshake(self, call: FlightCall) -> None:
        """All that matters is in the headers."""
        async for _ in call.requests:
            await call.reply(pb.HandshakeResponse())

    async def get_flight_info(self, call: FlightCall) -> None:
        """Answers when the jobs have ended, so that a client that never fetches still sees its write done, or fail."""
        descriptor = await call.request(pb.FlightDescriptor)
        name, body = wire.command_of(descriptor)
        if name in metadata.COMMANDS:
            return await call.reply(await self._describe_metadata(descriptor, call.connection))
        run = self._start(name, body, call.connection)
        try:
            await run.wait()
            self._runs[run.handle] = run
            await call.reply(_describe(run, descriptor, done=True))
        except BaseException:
            self._discard(run)
            raise

    async def poll_flight_info(self, call: FlightCall) -> None:
        descriptor = await call.request(pb.FlightDescriptor)
        name, body = wire.command_of(descriptor)
        if name in metadata.COMMANDS:
            return await call.reply(pb.PollInfo(info=await self._describe_metadata(descriptor, call.connection)))
        run = self._run(body) if name == _TICKET else self._start(name, body, call.connection)
        self._runs[run.handle] = run
        run.expect_poll()
        done = await run.wait(_POLL_SECONDS if name == _TICKET else 0)
        again = pb.FlightDescriptor(type=wire.COMMAND, cmd=_ticket(run))
        info = _describe(run, again, done=done)
        await call.reply(
            pb.PollInfo(info=info, flight_descriptor=None if done else again, progress=1 if done else run.progress)
        )

    async def get_schema(self, call: FlightCall) -> None:
        name, body = wire.command_of(await call.request(pb.FlightDescriptor))
        if name in metadata.COMMANDS:
            schema = (await metadata.COMMANDS[name](body, call.connection)).schema
        else:
            statement = self._statement(name, body, call.connection)
            async with statement.connection.session() as session:
                schema = (await session.prepare(statement.sql)).schema
        if schema is None:
            raise QueryError("This statement's columns are known only when it has run.")
        await call.reply(pb.SchemaResult(schema=wire.schema_bytes(schema)))

    async def do_get(self, call: FlightCall) -> None:
        name, body = wire.unpack((await call.request(pb.Ticket)).ticket)
        if name in metadata.COMMANDS:
            table = await metadata.COMMANDS[name](body, call.connection)
            await call.reply(wire.schema_data(table.schema))
            for batch in table.to_batches():
                await _send(batch, call)
            return
        run = self._run(body)
        try:
            await run.wait()
            await call.reply(wire.schema_data(run.schema))
            async with aclosing(run.batches()) as batches:
                async for batch in batches:
                    await _send(batch, call)
        finally:
            self._discard(run)

    async def do_put(self, call: FlightCall) -> None:
        messages = [await call.request(pb.FlightData)]
        if not messages[0].HasField("flight_descriptor"):
            raise QueryError("No command arrived. To ingest no rows with ADBC, give it an empty record batch.")
        name, body = wire.command_of(messages[0].flight_descriptor)
        if name == "CommandStatementIngest":
            if (command := pb.CommandStatementIngest.FromString(body)).transaction_id:
                raise _unsupported("BeginTransaction")
            return await _reply_count(await ingestion.ingest(command, messages[0], call, self._coordinator), call)
        statement = self._statement(name, body, call.connection)
        size = messages[0].ByteSize()
        async for data in call.requests:
            size += len(data)
            limits.check_size("The parameters' size", size, limits.PARAMETER_BYTES, "Put the values in a file.")
            messages.append(pb.FlightData.FromString(data))
        statement = replace(statement, bound=wire.to_table(messages))
        if name == "CommandPreparedStatementQuery":
            self._prepared[_handle(body)] = statement
            return await call.reply(pb.PutResult(app_metadata=body))
        await _reply_count(await rows_written(self._coordinator, statement), call)

    async def do_action(self, call: FlightCall) -> None:
        action = await call.request(pb.Action)
        if action.type not in self._actions:
            raise _unsupported(action.type)
        if (body := await self._actions[action.type](action.body, call.connection)) is not None:
            await call.reply(pb.Result(body=body))

    async def list_actions(self, call: FlightCall) -> None:
        for name in self._actions:
            await call.reply(pb.ActionType(type=name))

    async def _prepare(self, body: bytes, connection: FlightConnection) -> bytes:
        sql = _sql(wire.unpack(body)[1])
        async with connection.session() as session:
            shape = await session.prepare(sql)
            types = await session.parameter_types(sql) if shape.parameters else {}
        columns = shape.schema
        if columns is None and connection.is_java and await asyncio.to_thread(gives_rows, sql):
            columns = _SOME_COLUMNS
        handle = secrets.token_bytes(16)
        self._prepared[handle] = PreparedStatement(connection, sql, shape.parameters)
        result = pb.ActionCreatePreparedStatementResult(
            prepared_statement_handle=handle,
            dataset_schema=wire.schema_bytes(columns),
            # Advice only: a value of any type is taken.
            parameter_schema=wire.schema_bytes(pa.schema((n, types.get(n, pa.string())) for n in shape.parameters)),
        )
        return wire.pack("ActionCreatePreparedStatementResult", result)

    async def _close_prepared(self, body: bytes, _: FlightConnection) -> None:
        self._prepared.pop(_handle(wire.unpack(body)[1]), None)

    async def _cancel(self, body: bytes, _: FlightConnection) -> bytes:
        info = pb.CancelFlightInfoRequest.FromString(body).info
        ticket = info.endpoint[0].ticket.ticket if info.endpoint else info.flight_descriptor.cmd
        name, inner = wire.unpack(ticket)
        run = self._runs.get(_handle(inner)) if name == _TICKET else None
        if run:
            run.discard()  # It stays known, so that whoever polls or fetches it learns why there are no rows.
        return pb.Ending(status=pb.Ending.ENDED if run else pb.Ending.TOO_LATE).SerializeToString()

    async def _close_session(self, _: bytes, connection: FlightConnection) -> bytes:
        for run in [run for run in self._runs.values() if run.connection is connection]:
            self._discard(run)
        for handle in [handle for handle, each in self._prepared.items() if each.connection is connection]:
            del self._prepared[handle]
        self._connections.close(connection)
        return calls.CLOSED

    async def _get_options(self, _: bytes, connection: FlightConnection) -> bytes:
        async with connection.session() as session:
            settings = (await session.execute("SHOW SETTINGS")).table
            schema = session.schema
        assert settings is not None
        values = {"catalog": schema.catalog, "schema": schema.name}
        values |= {row["name"]: row["value"] for row in settings.to_pylist()}
        options = {name: pb.SessionOptionValue(string_value=value) for name, value in values.items()}
        return pb.SessionOptions(session_options=options).SerializeToString()

    async def _set_options(self, body: bytes, connection: FlightConnection) -> bytes:
        async with connection.session() as session:
            for name, option in pb.SessionOptions.FromString(body).session_options.items():
                kind = option.WhichOneof("value")
                value = kind and str(getattr(option, kind))
                if name == "schema" and value is not None:
                    await session.execute(f"USE {identifier(session.schema.catalog)}.{identifier(value)}")
                elif name != "catalog":
                    setting = identifier(name)
                    await session.execute(f"RESET {setting}" if value is None else f"SET {setting} = {literal(value)}")
                elif value not in (None, session.schema.catalog):
                    raise QueryError("A catalog is chosen together with a schema: say USE catalog.schema.")
        return b""

    async def _describe_metadata(self, descriptor: pb.FlightDescriptor, connection: FlightConnection) -> pb.FlightInfo:
        """The command is its own ticket."""
        name, body = wire.command_of(descriptor)
        table = await metadata.COMMANDS[name](body, connection)
        return _info(descriptor, table.schema, descriptor.cmd, -1)

    def _start(self, name: str, body: bytes, connection: FlightConnection) -> StatementRun:
        return StatementRun(self._coordinator, self._statement(name, body, connection))

    def _statement(self, name: str, body: bytes, connection: FlightConnection) -> PreparedStatement:
        if name in ("CommandStatementQuery", "CommandStatementUpdate"):
            return PreparedStatement(connection, _sql(body))
        if name not in ("CommandPreparedStatementQuery", "CommandPreparedStatementUpdate"):
            raise _unsupported(name)
        if statement := self._prepared.get(_handle(body)):
            return statement
        raise QueryError("The prepared statement has been closed, or has long gone unused. Prepare it again.")

    def _run(self, ticket: bytes) -> StatementRun:
        if run := self._runs.get(_handle(ticket)):
            return run
        raise QueryError("The result has been read, released or left to expire. Run the query again.")

    def _discard(self, run: StatementRun) -> None:
        self._runs.pop(run.handle, None)
        run.discard()


async def _reply_count(count: int, call: FlightCall) -> None:
    await call.reply(pb.PutResult(app_metadata=pb.DoPutUpdateResult(record_count=count).SerializeToString()))


async def _send(batch: pa.RecordBatch, call: FlightCall) -> None:
    for data in wire.batch_data(batch):
        await call.context.write(data)


def _describe(run: StatementRun, descriptor: pb.FlightDescriptor, *, done: bool) -> pb.FlightInfo:
    info = _info(descriptor, run.schema, _ticket(run), run.rows) if done else _info(descriptor, None, None, -1)
    info.app_metadata = msgspec.json.encode({"jobs": run.jobs, "notices": list(dict.fromkeys(run.notices))})
    return info


def _info(descriptor: pb.FlightDescriptor, schema: pa.Schema | None, ticket: bytes | None, rows: int) -> pb.FlightInfo:
    """One endpoint, since JDBC's driver takes the batches of several as they arrive, and ADBC's opens all at once."""
    return pb.FlightInfo(
        schema=wire.schema_bytes(schema),
        flight_descriptor=descriptor,
        endpoint=[pb.FlightEndpoint(ticket=pb.Ticket(ticket=ticket))] if ticket else [],
        total_records=rows,
        total_bytes=-1,
        ordered=True,
    )


def _ticket(run: StatementRun) -> bytes:
    return wire.pack(_TICKET, pb.Handle(handle=run.handle))


def _handle(body: bytes) -> bytes:
    return pb.Handle.FromString(body).handle


def _sql(body: bytes) -> str:
    command = pb.CommandStatementQuery.FromString(body)
    if command.transaction_id:
        raise _unsupported("BeginTransaction")
    return command.query


def _unsupported(name: str) -> wire.Unimplemented:
    return wire.Unimplemented(
        f"{name[:100] or 'A command with no name'} is not supported. {_ADVICE.get(name, '')}".strip()
    )
