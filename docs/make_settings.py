"""Prints docs/settings.md from the code. `make settings` writes it."""

from dataclasses import Field, fields

from cutline_common.config.options import NodeOptions
from cutline_common.config.settings import MIB, Settings
from cutline_executor.options import ExecutorOptions
from cutline_scheduler.options import SchedulerOptions
from cutline_scheduler.statements.assignments import TUNING

PAGE = """\
<!-- Made from the code by `make settings`. Do not edit. -->

# Settings

## Connection settings

`SET name = value` changes one for the connection, `RESET name` restores its default, and `SHOW SETTINGS` lists them.
A size is a number of bytes, or text such as `'64MB'` (powers of 1000) or `'1GiB'` (powers of 1024).

| Setting | Default | Meaning |
|---|---|---|
{settings}
| `default_order` | `ASC` | As in DuckDB. |
| `default_null_order` | `NULLS_LAST` | As in DuckDB. |

These DuckDB settings change only how fast an answer comes, and are ignored with a notice: {tuning}.
Any other DuckDB setting is refused.

## Options of every node

Each flag is also a variable: `--state-dir` is `CUTLINE_STATE_DIR`. `cutline.local()` takes them by their Python names,
as in `scheduler_options={{"max_jobs": 10}}`.

| Flag | Default | Meaning |
|---|---|---|
{node}

The command line also has these two. For the flags of the other commands, see `cutline COMMAND --help`.

| Flag | Meaning |
|---|---|
| `--token-file` | A file that holds the token. `--token` comes first. |
| `--read-only-token-file` | A file that holds the scheduler's `--read-only-token`. |
| `--ready-file` | Write the node's address here once it serves, for `cutline health`. |

## `cutline scheduler`

| Flag | Default | Meaning |
|---|---|---|
{scheduler}

## `cutline executor`

| Flag | Default | Meaning |
|---|---|---|
{executor}"""


def row(name: str, field: Field[object]) -> str:
    meaning = field.metadata["meaning"].replace("|", "\\|").replace("*", "\\*")
    return f"| `{name}` | {default(field)} | {meaning} |"


def default(field: Field[object]) -> str:
    match field.default:
        case None | ():
            return ""
        case bool(value):
            return f"`{str(value).lower()}`"
        case int(value) if value and value % MIB == 0:
            return f"`{value // MIB}MiB`"
        case float(value):
            return f"`{value:g}`"
        case value:
            return f"`{value}`"


def flags(options: type, without: tuple[Field[object], ...] = ()) -> str:
    own = (field for field in fields(options) if field not in without)
    return "\n".join(row(f"--{field.name.replace('_', '-')}", field) for field in own)


if __name__ == "__main__":
    print(
        PAGE.format(
            settings="\n".join(row(field.name, field) for field in fields(Settings)),
            tuning=", ".join(f"`{name}`" for name in TUNING),
            node=flags(NodeOptions),
            scheduler=flags(SchedulerOptions, fields(NodeOptions)),
            executor=flags(ExecutorOptions, fields(NodeOptions)),
        )
    )
