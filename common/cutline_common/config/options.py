"""The options that a scheduler and an executor share. Each is a flag and a CUTLINE_* variable."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from cutline_common.errors import CutlineError

DEFAULT_ADDRESS = "127.0.0.1:50050"


def option(default: Any, meaning: str, *, least: float | None = None, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"meaning": meaning, "least": least})


@dataclass(frozen=True, kw_only=True)
class NodeOptions:
    token: str | None = option(None, "The secret that every caller must present, on every port.", secret=True)
    allow_no_token: bool = option(False, "Listen beyond loopback without a token: anyone who can connect may run SQL.")
    allow_python: bool = option(False, "Accept Python functions, which can do all that an executor's process can.")
    tls_cert: Path | None = option(None, "This node's certificate, in PEM form. It turns TLS on.")
    tls_key: Path | None = option(None, "The certificate's private key.")
    tls_ca: Path | None = option(None, "The authority that signed the other nodes' certificates. Default: --tls-cert.")
    log_format: str = option("console", "console or json.")
    log_level: str = option("info", "debug, info, warning or error.")

    def __post_init__(self) -> None:
        for each in fields(self):
            least = each.metadata["least"]
            if least is not None and not getattr(self, each.name) >= least:
                raise CutlineError(f"--{each.name.replace('_', '-')} must be at least {least}")
