"""Logs go to standard error, as text for people or as a JSON object a line."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import structlog

from cutline_common.errors import CutlineError
from cutline_common.logs import console

FORMATS = ("console", "json")
LEVELS = ("debug", "info", "warning", "error")
# JSON allows these in a string, but a terminal may obey them or a reader end a line there.
_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _ForgivingLogger(structlog.WriteLogger):
    def msg(self, message: str) -> None:
        with suppress(OSError, ValueError):  # A log on a full disk costs its lines, and not the thread that logs.
            super().msg(message)

    debug = info = warning = error = exception = critical = msg


def configure(format: str = "console", level: str = "info") -> None:
    if format not in FORMATS:
        raise CutlineError(f"--log-format must be one of {', '.join(FORMATS)}, not {format!r}")
    if level not in LEVELS:
        raise CutlineError(f"--log-level must be one of {', '.join(LEVELS)}, not {level!r}")
    colours = sys.stderr.isatty()

    def render(_logger: object, _method: str, event: Mapping[str, Any]) -> str:
        return json_line(event) if format == "json" else console.render(event, colours=colours)

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _ForgivingLogger(sys.stderr),
        cache_logger_on_first_use=True,
    )


def json_line(event: Mapping[str, Any]) -> str:
    line = msgspec.json.encode(event, enc_hook=str).decode()
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", line)
