"""The first rows of a result, for a prompt or a notebook."""

import html
import io
import shutil

import pyarrow as pa

from cutline_common.readable import printable

ROWS = 20
_CELL_WIDTH = 60
PLAN_COLUMNS = ["explain_key", "explain_value"]


def _plan(head: pa.Table) -> str | None:
    """The whole text, if this is the answer to EXPLAIN."""
    if head.schema.names != PLAN_COLUMNS or len(head) != 1 or not isinstance(text := head[1][0].as_py(), str):
        return None
    return "\n".join(map(printable, text.split("\n")))


def as_text(head: pa.Table, rows: int) -> str:
    if plan := _plan(head):
        return plan
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for field in head.schema:
        numeric = pa.types.is_integer(field.type) or pa.types.is_floating(field.type) or pa.types.is_decimal(field.type)
        heading = Text(f"{_shortened(field.name)}\n{_shortened(str(field.type))}")
        table.add_column(heading, justify="right" if numeric else "left", no_wrap=True)
    for row in _cells(head):
        table.add_row(*map(Text, row))
    text = io.StringIO()
    width = max(shutil.get_terminal_size((120, 24)).columns, 14 * head.num_columns)
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(table)
    return text.getvalue() + footer(len(head), rows)


def as_html(head: pa.Table, rows: int) -> str:
    if plan := _plan(head):
        return f"<pre>{html.escape(plan)}</pre>"
    headings = "".join(
        f"<th>{html.escape(field.name)}<br><small>{html.escape(str(field.type))}</small></th>" for field in head.schema
    )
    body = "".join(f"<tr>{''.join(f'<td>{html.escape(cell)}</td>' for cell in row)}</tr>" for row in _cells(head))
    return f"<table><thead><tr>{headings}</tr></thead><tbody>{body}</tbody></table><p>{footer(len(head), rows)}</p>"


def _cells(head: pa.Table) -> list[tuple[str, ...]]:
    return list(zip(*([_cell(value) for value in column] for column in head.columns), strict=True))


def _cell(value: pa.Scalar) -> str:
    try:
        return _shortened(str(value.as_py())) if value.is_valid else "NULL"
    except (OverflowError, ValueError):  # Python has no date after 9999, and no nanoseconds.
        return "(no Python form)"


def _shortened(text: str) -> str:
    return printable(text[:_CELL_WIDTH]) + "…" * (len(text) > _CELL_WIDTH)


def footer(shown: int, rows: int) -> str:
    total = f"{rows:,} {'row' if rows == 1 else 'rows'}"
    return total if shown == rows else f"{total}, the first {shown:,} shown"
