"""The tokens and the TLS files, in the forms that gRPC, Flight and the web page need."""

import hashlib
import hmac
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from cutline_common.config.options import NodeOptions
from cutline_common.errors import CutlineError
from cutline_common.rpc.addresses import is_loopback

HEADER = "authorization"
CONNECTION_HEADER = "cutline-connection"
PING_SECONDS = 20.0  # The least time that a peer has to answer a ping.


def ping_options(seconds: float) -> tuple[tuple[str, int], ...]:
    """For a channel or a server that bears this much silence from its peer."""
    milliseconds = int(min(max(seconds, PING_SECONDS) * 1000, 2**31 - 2))  # gRPC takes a C int.
    return ("grpc.keepalive_timeout_ms", milliseconds), ("grpc.http2.ping_timeout_ms", milliseconds)


_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # Pings end the calls to a peer that is frozen or cut off.
    ("grpc.keepalive_time_ms", 10_000),
    *ping_options(PING_SECONDS),
    ("grpc.http2.max_pings_without_data", 0),
    # Find a restarted peer soon.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)


@dataclass(frozen=True)
class Caller:
    """What a token lets a call do."""

    read_only: bool = False
    owner: str = ""  # Stands for a read-only caller's connection in the jobs that it submits.

    def owns(self, owner: str) -> bool:
        return bool(owner) and owner == self.owner


FULL_ACCESS = Caller()


@dataclass(frozen=True)
class Access:
    """A server speaks TLS if it has a certificate. A caller does if it has an authority, or a certificate to trust."""

    token: str | None = field(default=None, repr=False)
    tls_cert: Path | str | None = None
    tls_key: Path | str | None = None
    tls_ca: Path | str | None = None
    read_only_token: str | None = field(default=None, repr=False)  # Only a scheduler has one.
    connection: str = field(default="", repr=False)  # A client's own secret, which outlasts its sessions.

    def __post_init__(self) -> None:
        for token in (self.token, self.read_only_token):
            if token is not None and not (token and token.isascii() and token.isprintable() and token == token.strip()):
                raise CutlineError("A token must be printable ASCII, not empty, with no space at either end")
        if self.read_only_token and self.token in (None, self.read_only_token):
            raise CutlineError("--read-only-token needs a --token that differs from it")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise CutlineError("TLS needs both --tls-cert and --tls-key")
        for path in (self.tls_cert, self.tls_key, self.tls_ca):
            if path:
                _read(path)

    @classmethod
    def of_node(cls, options: NodeOptions, *listens: str) -> "Access":
        """The credentials of a node that will listen on these addresses."""
        for listen in listens:
            if not is_loopback(listen) and options.token is None and not options.allow_no_token:
                raise CutlineError(
                    f"Listening on {listen} without a token would let anyone who can connect use this node. "
                    "Give --token, or --allow-no-token on a network that you trust"
                )
        files = (options.tls_cert, options.tls_key, options.tls_ca)
        cert, key, authority = (path and Path(path).absolute() for path in files)
        return cls(options.token, cert, key, authority)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The headers of every gRPC call."""
        if not self.token:
            return ()
        bearer = (HEADER, f"Bearer {self.token}")
        return (bearer, (CONNECTION_HEADER, self.connection)) if self.connection else (bearer,)

    def admits(self, header: str | bytes | None) -> bool:
        """Whether a call with this `authorization` header may do anything."""
        return self.token is None or _bears(header, self.token)

    def caller(self, header: str | bytes | None, connection: str = "") -> Caller | None:
        """None if the header has neither token."""
        if self.admits(header):
            return FULL_ACCESS
        if self.read_only_token and _bears(header, self.read_only_token):
            # Anyone may see a job's owner, so that must not be the secret itself.
            return Caller(True, connection and hashlib.sha256(connection.encode()).hexdigest()[:32])
        return None

    def channel(self, address: str, options: tuple[tuple[str, Any], ...] = ()) -> grpc.Channel:
        merged = list(dict(_CHANNEL_OPTIONS + options).items())
        if trusted := self._trusted():
            return grpc.secure_channel(address, grpc.ssl_channel_credentials(trusted), merged)
        return grpc.insecure_channel(address, merged)

    def bind(self, server: "grpc.Server | grpc.aio.Server", listen: str) -> int:
        """Give a gRPC server its port, and return the port's number."""
        try:
            if self.tls_cert and self.tls_key:
                pair = (_read(self.tls_key), _read(self.tls_cert))
                return server.add_secure_port(listen, grpc.ssl_server_credentials([pair]))
            return server.add_insecure_port(listen)
        except RuntimeError:
            causes = "the port is in use, or the address is not this machine's"
            if self.tls_cert:
                causes += ", or the TLS certificate and key are not a pair in PEM form"
            raise CutlineError(f"Cannot listen on {listen}: {causes}") from None

    @property
    def flight_headers(self) -> list[tuple[bytes, bytes]]:
        """For `FlightCallOptions(headers=...)`."""
        return [(name.encode(), value.encode()) for name, value in self.metadata]

    def flight_client_arguments(self, address: str) -> dict[str, Any]:
        if trusted := self._trusted():
            return {"location": f"grpc+tls://{address}", "tls_root_certs": trusted}
        return {"location": f"grpc://{address}"}

    def flight_server_arguments(self, listen: str) -> dict[str, Any]:
        if self.tls_cert and self.tls_key:
            pair = (_read(self.tls_cert), _read(self.tls_key))
            return {"location": f"grpc+tls://{listen}", "tls_certificates": [pair]}
        return {"location": f"grpc://{listen}"}

    def https_context(self) -> ssl.SSLContext | None:
        if not self.tls_cert:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.tls_cert, self.tls_key)
        return context

    def _trusted(self) -> bytes | None:
        path = self.tls_ca or self.tls_cert
        return _read(path) if path else None


def _bears(header: str | bytes | None, token: str) -> bool:
    given = header.encode(errors="replace") if isinstance(header, str) else header or b""
    return hmac.compare_digest(given, f"Bearer {token}".encode())


def _read(path: Path | str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise CutlineError(f"Cannot read the TLS file {path}: {error.strerror}") from None
