"""`cutline jobs`."""

import json
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from cutline.cli.commands.connecting import connect, connection_flags
from cutline.cli.commands.exits import FAILED, INTERRUPTED
from cutline.cli.commands.flags import flag
from cutline.cli.commands.listing import list_format_flag, print_list
from cutline_common.config.options import DEFAULT_ADDRESS

if TYPE_CHECKING:
    from cutline.connection import Connection

_COLUMNS = {
    "id": "string",
    "state": "string",
    "submitted": "string",
    "seconds": "double",
    "rows": "int64",
    "sql": "string",
}
_FAILURE_COLUMNS = {"error": "string", "failed_task": "string"}


@click.command()
@click.argument("job_id", metavar="[JOB]", required=False)
@connection_flags(DEFAULT_ADDRESS)
@list_format_flag
@flag("--limit", type=click.IntRange(0), default=20, help="Ended jobs to list. Running ones always are.")
@flag("--follow", "-f", is_flag=True, help="Show the log's lines as they come: of every job, or of JOB to its end.")
def jobs(job_id: str | None, format: str | None, limit: int, follow: bool, **where: Any) -> None:
    """List running and recent jobs, newest first, or print one job's report as JSON."""
    if follow and format == "csv":
        raise click.UsageError("--follow prints text, or JSON lines with --format json.")
    with connect(**where) as db:
        if follow:
            sys.exit(_follow(db, job_id, as_json=format == "json"))
        if job_id is not None:
            click.echo(json.dumps(db.report(job_id), indent=2))
            return
        known = db.jobs()
    running = [job for job in known if job["state"] == "running"]
    ended = [job for job in known if job["state"] != "running"]
    rows = [_row(job) for job in running + ended[:limit]]
    if format == "table" or (format is None and sys.stdout.isatty()):
        _print_table(rows)
    else:
        print_list(rows, _COLUMNS | _FAILURE_COLUMNS, format)


def _print_table(rows: list[dict[str, Any]]) -> None:
    """Failures go below it, since a terminal has no room for their columns."""
    from cutline_common.logs.console import WIDTH
    from cutline_common.readable import clip

    print_list(rows, _COLUMNS, "table")
    for row in rows:
        if row["error"]:
            place = f" in {row['failed_task']}" if row["failed_task"] else ""
            click.echo(f"{row['id']} {row['state']}{place}\n  {clip(' '.join(row['error'].split()), WIDTH - 2)}")


def _follow(db: "Connection", job_id: str | None, *, as_json: bool) -> int:
    """Returns the exit code."""
    from cutline_common.logs import console, json_line

    state = None
    try:
        for event in db.follow(job_id):
            click.echo(json_line(event) if as_json else console.render(event, colours=sys.stdout.isatty()))
            state = event.get("state", state)
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0 if state == "succeeded" else FAILED


def _row(job: dict[str, Any]) -> dict[str, Any]:
    from cutline_common.logs.console import task_name

    job = job | {"failed_task": job["failed_task"] and task_name(job["failed_task"])}
    submitted = datetime.fromtimestamp(job["submitted_at"]).astimezone().isoformat(" ", "seconds")
    return job | {"submitted": submitted, "seconds": round(job["seconds"], 2), "error": job["error"] or None}
