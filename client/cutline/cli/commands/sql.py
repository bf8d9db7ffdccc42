"""`cutline sql`."""

import os
import signal
import sys
from pathlib import Path
from typing import Any, BinaryIO

import click

import cutline
from cutline.cli.commands.connecting import connect, connection_flags
from cutline.cli.commands.flags import SIZE, Parsed, flag
from cutline.cli.terminal.destination import FORMATS, format_of, replacing
from cutline_common.errors import CutlineError


def _parameter(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise CutlineError(f"{text!r} is not of the form NAME=VALUE")
    return name.removeprefix("$"), _checked(value, f"The value of {name}")


@click.command()
@click.argument("text", metavar="[SQL]", required=False)
@flag("--file", "-f", type=click.File("rb"), help="Run this script. - is standard input.")
@flag("--param", "-p", type=Parsed("NAME=VALUE", _parameter), multiple=True, help="The text that $NAME stands for.")
@flag(
    "--format",
    type=click.Choice(FORMATS),
    help="Default: by the ending of --output, or table on a terminal and csv in a pipe.",
)
@flag("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write the last result to this file.")
@flag(
    "--max-rows", type=click.IntRange(0), help="Rows of a table to show. 0 is all. Default: 40 on a terminal, or all."
)
@connection_flags(None, "The scheduler to ask. Without one, a local cluster starts and ends with this command.")
@flag(
    "--data",
    type=Parsed("FOLDER", str),
    multiple=True,
    help="A folder or URL that a local cluster may read and write. Tables last in the first. Default: none last.",
)
@flag("--executors", type=click.IntRange(1), default=2, help="Executors of a local cluster.")
@flag("--slots", type=click.IntRange(0), default=0, help="Slots of each local executor. 0 shares out the cores.")
@flag("--memory", type=SIZE, help="Memory of each local executor. Default: they share 70% of the machine's.")
@flag("--logs", is_flag=True, help="Show a local cluster's logs on standard error.")
def sql(
    text: str | None,
    file: BinaryIO | None,
    param: tuple[tuple[str, str], ...],
    format: str | None,
    output: Path | None,
    max_rows: int | None,
    data: tuple[str, ...],
    executors: int,
    slots: int,
    memory: int | None,
    logs: bool,
    **where: Any,
) -> None:
    """Run SQL from the argument, --file or standard input, stopping at the first error. With none, open a shell."""
    script, source = _script(text, file)
    format = format or (format_of(output) if output else None)
    if script is None and (output or format == "parquet"):
        raise click.UsageError("The shell prints to the terminal. Give SQL to run, or use COPY in the shell.")
    if format == "parquet" and output is None and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal: give --output.")
    _check_data(data, where["scheduler"])

    if script is not None:  # Stopped by `timeout` or a supervisor, it cancels its job and tidies up, as on Ctrl-C.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, previous))

    if not where["scheduler"]:
        from cutline_common.config.resources import core_limit

        slots = slots or max(1, core_limit() // executors)
    with (
        replacing(output) as sink,
        connect(**where)
        if where["scheduler"]
        else cutline.local(executors, slots, memory=memory, data=data, logs=logs) as db,
    ):
        from cutline.cli.terminal.printer import Printer
        from cutline.cli.terminal.runner import Runner

        fleeting = () if where["scheduler"] else ("VIEW",) if data else ("TABLE", "VIEW")
        printer = Printer(format, max_rows, sink)
        runner = Runner(db, dict(param), printer, bars=sys.stderr.isatty() and not logs, fleeting=fleeting)
        if script is None:
            from cutline.cli.terminal.shell import Shell

            Shell(runner).run()
        elif output or format == "parquet":
            runner.print_last(script, source)
        else:
            runner.print_each(script, source)


def _check_data(data: tuple[str, ...], scheduler: str | None) -> None:
    if not scheduler:
        for folder in data:
            if "://" not in folder and not os.path.isdir(folder):
                raise click.UsageError(f"--data {folder} is not a folder. Create it first.")
    # CUTLINE_DATA may be meant for a scheduler that shares this environment.
    elif click.get_current_context().get_parameter_source("data") is click.ParameterSource.COMMANDLINE:
        raise click.UsageError(f"--data is for a local cluster. The scheduler at {scheduler} has its own.")


def _script(text: str | None, file: BinaryIO | None) -> tuple[str | None, str]:
    """The SQL to run, or None for the shell, and the name by which errors call it."""
    if text is not None:
        if file:
            raise click.UsageError("Give SQL or --file, not both.")
        if text.endswith(".sql") and os.path.isfile(text):
            raise click.UsageError(f"To run the script {text}, put --file before it.")
        return _checked(text, "The SQL"), ""
    if not file and sys.stdin.isatty():
        return None, ""
    from cutline.cli.terminal.script import read_script

    data, source = (file.read(), file.name) if file else (sys.stdin.buffer.read(), "<stdin>")
    return read_script(data, source), source


def _checked(argument: str, what: str) -> str:
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise CutlineError(f"{what} is not UTF-8 text.") from None
    return argument
