"""The `cutline` command. Commands import their heavy libraries only when they run."""

import os
import sys
import warnings
from typing import NoReturn

import click

from cutline.cli.commands import cancel, demo, executors, health, jobs, nodes, sql
from cutline.cli.commands.exits import CLOSED_PIPE, FAILED, INTERRUPTED, NO_SCHEDULER
from cutline.errors import AccessDenied, CutlineWarning, Unreachable
from cutline_common.errors import CutlineError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> None:
        """Turn what goes wrong into a message and an exit code."""
        try:
            super().invoke(context)
            sys.stdout.flush()
        except (AccessDenied, Unreachable) as error:
            _leave(NO_SCHEDULER, str(error))
        except CutlineError as error:
            _leave(FAILED, str(error))
        except KeyboardInterrupt:
            _leave(INTERRUPTED, "Interrupted.")
        except BrokenPipeError:
            _leave(CLOSED_PIPE)
        except OSError as error:
            _leave(FAILED, str(error))


def _leave(code: int, message: str = "") -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if message:
        click.secho(message, err=True, fg="red")
    sys.exit(code)


@click.group(
    "cutline",
    cls=_Commands,
    commands=[
        cancel.cancel,
        demo.demo,
        executors.executors,
        health.health,
        jobs.jobs,
        nodes.executor,
        nodes.scheduler,
        sql.sql,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="cutline")
def main() -> None:
    """A distributed SQL engine with DuckDB's answers, whose sorts and windows scale out."""
    warnings.simplefilter("ignore", CutlineWarning)  # Commands print a result's notices themselves.
