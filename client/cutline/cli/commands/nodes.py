"""`cutline scheduler` and `cutline executor`, whose flags are the fields of their options."""

from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

import click

from cutline.cli.commands.flags import (
    EXISTING_FILE,
    PATH,
    SIZE,
    Decorator,
    Parsed,
    flag,
    read_token,
    together,
    token_file_flag,
)
from cutline_common.config.options import NodeOptions
from cutline_common.errors import CutlineError
from cutline_executor.options import ExecutorOptions
from cutline_scheduler.options import SchedulerOptions

_TYPES: dict[Any, dict[str, Any]] = {
    bool: {"is_flag": True},
    float: {"type": float},
    int: {"type": int},
    str: {"type": str},
    str | None: {"type": str},
    Path | None: {"type": PATH},
    tuple[str, ...]: {"type": Parsed("TEXT", str), "multiple": True},
}


def _flag_of(field: Field[Any]) -> Decorator:
    details = {"type": SIZE} if field.name == "memory" else _TYPES[field.type]
    return flag(f"--{field.name.replace('_', '-')}", default=field.default, help=field.metadata["meaning"], **details)


def _flags_of(options: type[NodeOptions]) -> Decorator:
    shared = len(fields(NodeOptions))
    return together(
        *map(_flag_of, fields(options)[shared:] + fields(options)[:shared]),
        token_file_flag,
        flag("--ready-file", type=PATH, help="Write the node's address here once it serves, for `cutline health`."),
    )


@click.command()
@_flags_of(SchedulerOptions)
@flag("--read-only-token-file", type=EXISTING_FILE, help="A file that holds the read-only token.")
@click.argument("more_data", nargs=-1, metavar="")
@click.pass_context
def scheduler(context: click.Context, more_data: tuple[str, ...], ready_file: Path | None, **given: Any) -> None:
    """Plan queries and schedule their tasks, until SIGTERM. --data takes one or several names."""
    if more_data and context.get_parameter_source("data") != click.ParameterSource.COMMANDLINE:
        raise click.UsageError(f"Got an unexpected argument ({more_data[0]})")
    given["read_only_token"] = read_token(given["read_only_token"], given.pop("read_only_token_file"))
    options = _options(SchedulerOptions, given | {"data": given["data"] + more_data})
    on_ready = _announcer(ready_file)
    from cutline_scheduler.server import serve

    serve(options, on_ready)


@click.command()
@_flags_of(ExecutorOptions)
def executor(ready_file: Path | None, **given: Any) -> None:
    """Run a scheduler's tasks. SIGTERM drains."""
    options = _options(ExecutorOptions, given)
    on_ready = _announcer(ready_file)
    from cutline_executor.service.processes import serve

    serve(options, on_ready)


def _options(options: type[NodeOptions], given: dict[str, Any]) -> Any:
    given["token"] = read_token(given["token"], given.pop("token_file"))
    try:
        return options(**given)
    except CutlineError as error:
        raise click.UsageError(str(error)) from None


def _announcer(ready_file: Path | None) -> Callable[[str], None]:
    if ready_file is None:
        return lambda _address: None
    path = ready_file.absolute()  # A node changes its working folder.
    path.write_text("")  # An earlier run's address must not pass for this one's.

    def announce(address: str) -> None:
        path.write_text(f"{address}\n")

    return announce
