"""Who may see the cluster. The page sends a header with each request, as Prometheus does, and there is no cookie.

A cookie goes to every port of its host, and so to any other server on a shared machine's loopback.
"""

import ipaddress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from cutline_common.rpc.auth import HEADER, Access

_GUARDED = ("/api/", "/metrics")


def guard(access: Access, *, loopback: bool) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith(_GUARDED):
            if not access.caller(request.headers.get(HEADER)):
                raise web.HTTPUnauthorized(
                    text="The token is missing or wrong.", headers={"WWW-Authenticate": "Bearer"}
                )
            # With no token, only loopback keeps others out, and any site can point its own name at loopback.
            if loopback and access.token is None and not _names_loopback(request):
                raise web.HTTPForbidden(text="Without a token, this answers only to localhost or a loopback address.")
        return await handler(request)

    return check


def _names_loopback(request: web.Request) -> bool:
    try:
        host = request.url.host
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
