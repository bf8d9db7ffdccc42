"""A call of a text reader, with the values of its options."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cutline_common.plan.scans import Format
from cutline_common.sql.quoting import identifier, literal

DELIMITER = ("delim", "sep", "delimiter", "separator")
TYPES = ("types", "dtypes", "column_types")
DATE_FORMATS = ("dateformat", "date_format", "timestampformat", "timestamp_format")
REJECTS = ("store_rejects", "rejects_table", "rejects_scan", "rejects_limit")
SAMPLE_ROWS = 20_480  # DuckDB's default for sample_size.
_SAMPLE_FILES = {Format.CSV: ("files_to_sniff", 10), Format.JSON: ("maximum_sample_files", 32)}
_FLAGS = ("all_varchar", "auto_detect", "header", "ignore_errors", "store_rejects", "union_by_name")
_FALSE = ("false", "f", "no", "n", "0")


@dataclass(frozen=True)
class ReaderCall:
    function: str
    stated: str = "{}"  # The options, as a JSON object.

    @property
    def format(self) -> Format:
        return Format.CSV if "csv" in self.function else Format.JSON

    @cached_property
    def options(self) -> dict[str, Any]:
        options = dict(json.loads(self.stated))
        # DuckDB casts a flag that is given as text, as every --param is.
        return options | {name: False for name in _FLAGS if str(options.get(name)).lower() in _FALSE}

    def option(self, *names: str, default: Any = None) -> Any:
        """The value of an option that has several names."""
        return next((self.options[name] for name in names if name in self.options), default)

    def states(self, *names: str) -> bool:
        return any(name in self.options for name in names)

    @property
    def columns(self) -> dict[str, str]:
        """The stated ones with their types, as COPY ... FROM gives those of its table."""
        return stated if isinstance(stated := self.option("columns"), dict) else {}

    @property
    def ignores_errors(self) -> bool:
        return any(self.options.get(name) for name in ("ignore_errors", *REJECTS))

    @property
    def sampled_files(self) -> slice:
        """The files from which DuckDB works out the table's types and date formats."""
        name, default = _SAMPLE_FILES[self.format]
        count = self.option(name, default=default)
        return slice(None if not isinstance(count, int) or count < 0 or self.option("union_by_name") else count)

    def sql(self, paths: Iterable[str], without: Iterable[str] = (), **changes: Any) -> str:
        """The call for a look at these files, which sets no rejects aside."""
        dropped = {*without, *REJECTS, *([] if self.option("encoding") == "latin-1" else ["encoding"])}
        options = {name: value for name, value in self.options.items() if name not in dropped} | changes
        if self.ignores_errors:
            options["ignore_errors"] = True
        listed = (f"{identifier(name)} = {as_literal(value)}" for name, value in options.items())
        return f"{self.function}({', '.join([as_literal(list(paths)), *listed])})"


def as_json(options: Mapping[str, str]) -> str:
    """An expression for `ReaderCall.stated`, from options whose values are SQL."""
    fields = ", ".join(f"{literal(name)}: {value}" for name, value in options.items())
    return f"system.main.to_json({{{fields}}})::VARCHAR" if options else "'{}'"


def as_literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{literal(name)}: {as_literal(each)}' for name, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_literal, value))}]"
    return literal(value) if isinstance(value, str) else "NULL" if value is None else str(value)
