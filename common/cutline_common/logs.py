"""Logs go to standard error, one event a line."""

import logging
import sys
from typing import Any

import msgspec
import structlog

from cutline_common.errors import CutlineError

FORMATS = ("console", "json")
LEVELS = ("debug", "info", "warning", "error")


def configure(format: str = "console", level: str = "info") -> None:
    if format not in FORMATS:
        raise CutlineError(f"--log-format must be one of {', '.join(FORMATS)}, not {format!r}")
    if level not in LEVELS:
        raise CutlineError(f"--log-level must be one of {', '.join(LEVELS)}, not {level!r}")
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), sort_keys=False, pad_event_to=16, exception_formatter=structlog.dev.plain_traceback
    )
    renderers: list[Any] = [structlog.processors.format_exc_info, _json] if format == "json" else [console]
    # A handler swallows a failed write, so a log on a full disk costs its lines and not the thread that logs.
    sink = logging.Logger("cutline")
    sink.addHandler(logging.StreamHandler(sys.stderr))
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: sink,
        cache_logger_on_first_use=True,
    )


def _json(_logger: object, _method: str, event: dict[str, Any]) -> str:
    return msgspec.json.encode(event, enc_hook=str).decode()
