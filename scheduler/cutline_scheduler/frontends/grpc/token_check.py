"""Refuses every gRPC call that lacks a token which is good for it."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from cutline_common.rpc.auth import HEADER, Access

# Probes cannot always send a header, and learn only that the process is up. Flight SQL has its own check, which
# also takes a password or a connection's pass.
OPEN_METHODS = ("/grpc.health.v1.Health/", "/arrow.flight.protocol.FlightService/")
READ_ONLY_METHODS = ("/cutline.client.Client/", "/grpc.reflection.")


class TokenCheck(grpc.aio.ServerInterceptor):
    def __init__(self, access: Access) -> None:
        self._access = access

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], call: grpc.HandlerCallDetails
    ) -> Any:
        if not call.method.startswith(OPEN_METHODS):
            caller = self._access.caller(dict(call.invocation_metadata).get(HEADER))
            if not caller:
                return _refusal("The token is missing or wrong")
            if caller.read_only and not call.method.startswith(READ_ONLY_METHODS):
                return _refusal("The token is read-only, and an executor needs the cluster's own")
        return await continuation(call)


def _refusal(reason: str) -> Any:
    async def refuse(_requests: object, context: grpc.aio.ServicerContext) -> None:
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, reason)

    return grpc.stream_stream_rpc_method_handler(refuse)
