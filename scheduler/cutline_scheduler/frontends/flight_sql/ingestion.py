"""Bulk ingestion. The rows become a registered table for the span of an ordinary statement, which reads it."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress

from cutline_common.errors import QueryError
from cutline_common.proto import flight_sql_pb2 as pb
from cutline_common.sql.quoting import identifier
from cutline_scheduler.catalog.names import TEMP_SCHEMA, Schema
from cutline_scheduler.frontends.flight_sql import wire
from cutline_scheduler.frontends.flight_sql.calls import FlightCall
from cutline_scheduler.frontends.flight_sql.prepared import PreparedStatement
from cutline_scheduler.frontends.flight_sql.runs import rows_written
from cutline_scheduler.jobs.coordinator import Coordinator
from cutline_scheduler.session.session import Session

Options = pb.CommandStatementIngest.TableDefinitionOptions

_CREATE, _APPEND = "CREATE {temp}TABLE {table} AS FROM {rows}", "INSERT INTO {table} BY NAME FROM {rows}"
_REPLACE = "CREATE OR REPLACE {temp}TABLE {table} AS FROM {rows}"
# By what to do if the table is missing, and if it exists.
_SCRIPTS = {
    (Options.CREATE, Options.FAIL): _CREATE,
    (
        Options.CREATE,
        Options.APPEND,
    ): f"CREATE {{temp}}TABLE IF NOT EXISTS {{table}} AS FROM {{rows}} LIMIT 0; {_APPEND}",
    (Options.CREATE, Options.REPLACE): _REPLACE,
    (Options.FAIL_IF_MISSING, Options.APPEND): _APPEND,
    (Options.FAIL_IF_MISSING, Options.REPLACE): f"DESCRIBE {{table}}; {_REPLACE}",
}


async def ingest(
    command: pb.CommandStatementIngest, first: pb.FlightData, call: FlightCall, coordinator: Coordinator
) -> int:
    """Returns the number of rows."""
    options = command.table_definition_options
    if not (script := _SCRIPTS.get((options.if_not_exist, options.if_exists))):
        raise QueryError("The ingestion's options allow neither creating the table, nor appending, nor replacing.")
    if command.options:
        raise QueryError(f"Ingestion has no option {min(command.options)}.")
    if not command.table:
        raise QueryError("Ingestion needs a table's name.")

    async def pieces() -> AsyncIterator[bytes]:
        for piece in wire.stream_pieces(first):
            yield piece
        async for data in call.requests:
            for piece in wire.stream_pieces(pb.FlightData.FromString(data)):
                yield piece

    name = f"ingested {secrets.token_hex(4)}"
    async with call.connection.session() as session, session.following():
        usual = TEMP_SCHEMA if command.temporary else session.schema
        schema = Schema(command.catalog or usual.catalog, command.schema or usual.name)
        table = ".".join(map(identifier, (schema.catalog, schema.name, command.table)))
        sql = script.format(temp="TEMP " * command.temporary, table=table, rows=f"temp.main.{identifier(name)}")
        try:
            await session.register(name, pieces(), one_use=True)
            return await rows_written(coordinator, PreparedStatement(call.connection, sql))
        finally:
            await asyncio.shield(_forget(session, name))


async def _forget(session: Session, name: str) -> None:
    with suppress(QueryError):  # It did not arrive, or the session has ended.
        await session.unregister(name)
