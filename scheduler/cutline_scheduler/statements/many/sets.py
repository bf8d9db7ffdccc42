"""Parameter sets as a table, and an expression over parameters as one over that table.

DuckDB gives each value its own type. So a parameter is two columns: its value as text, and a number for its type.
"""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from typing import Any, Self

import duckdb
import pyarrow as pa

from cutline_common.sql.parameter_sets import Chunk
from cutline_common.sql.quoting import identifier
from cutline_common.sql.tokens import replace_parameters
from cutline_scheduler.catalog import registration
from cutline_scheduler.statements import dispatch
from cutline_scheduler.statements.clauses import columns_of
from cutline_scheduler.statements.statement import Statement
from cutline_scheduler.statements.token_reader import parameter_names

NUMBER = "cutline_set"
NULL = '"NULL"'
_MOST_VARIANTS = 256  # Of one expression.
_ASKED_AT_ONCE = 64
_SPELLINGS: dict[type, Callable[[Any], str | None]] = {
    type(None): lambda _: None,
    bytes: bytes.hex,
    Decimal: "{:f}".format,
    **dict.fromkeys([bool, int, float, str, date, datetime], str),
}


class NeedsConstants(Exception):
    """An expression would not mean the same with columns in place of its parameters."""


class ParameterTable:
    """A context manager. The table goes when it ends, but for the jobs that were planned by then."""

    def __init__(self, statement: Statement, chunks: Iterable[Chunk]) -> None:
        self.size = 0
        self._loaded = False
        self._name = f"parameters {secrets.token_hex(4)}"
        self.sql = f"temp.main.{identifier(self._name)}"
        self._statement = statement
        self._chunks = chunks
        self._names = parameter_names(statement.sql)
        self._codes: dict[str, int] = {}  # By type.
        self._classes: dict[object, int] = {}
        self._samples: dict[int, Any] = {}
        self._variants: dict[tuple[str, ...], set[tuple[int, ...]]] = {}  # The types that parameters have together.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._loaded:
            registration.unregister(self._statement.session, self._name)

    def load(self, expressions: Iterable[str]) -> None:
        self._variants = {tuple(parameter_names(each)): set() for each in expressions}
        batches, session = map(self._batch, self._chunks), self._statement.session
        first = next(batches)
        rows = registration.receive(session, self._name, first.schema, chain([first], batches), one_use=True)
        registration.register(session, self._name, rows)
        self._loaded = True

    def types(self, mark: str) -> list[str]:
        """Those of the values of a lone parameter that was given to `load`."""
        return [type_ for type_, code in self._codes.items() if (code,) in self._variants[tuple(parameter_names(mark))]]

    def expression(self, text: str, cast: Callable[[str], str], scope: str = "(SELECT 1 AS cutline_none)") -> str:
        """One that was given to `load`. `cast` brings each of its variants to one type. It may read `scope`."""
        if not (names := tuple(parameter_names(text))):
            return cast(text)
        if len(variants := sorted(self._variants[names])) > _MOST_VARIANTS:
            raise NeedsConstants
        branches = [cast(self._variant(text, dict(zip(names, codes, strict=True)), scope)) for codes in variants]
        columns = [f"cutline_type{self._names.index(name)}" for name in names]
        tests = [" AND ".join(map("{} = {}".format, columns, codes)) for codes in variants[:-1]]
        cases = " ".join(map("WHEN {} THEN {}".format, tests, branches))
        return f"CASE {cases} ELSE {branches[-1]} END" if tests else branches[0]

    def _variant(self, text: str, codes: dict[str, int], scope: str) -> str:
        types = list(self._codes)

        def column(name: str) -> str:
            type_, value = types[codes[name]], f"cutline_text{self._names.index(name)}"
            return {NULL: "NULL", "BLOB": f"system.main.unhex({value})"}.get(type_, f"CAST({value} AS {type_})")

        rewritten = replace_parameters(text, column)
        if replace_parameters(text, lambda _: ""):  # A constant may take its type from its place, or be required.
            sample = replace(self._statement, parameters={name: self._samples[code] for name, code in codes.items()})
            try:
                [(_, wanted)] = columns_of(sample, f"SELECT ({text}) FROM {scope}")
                [(_, found)] = columns_of(sample, f"SELECT ({rewritten}) FROM {scope}, {self.sql}")
            except (duckdb.BinderException, duckdb.DataError, duckdb.InvalidInputException, duckdb.NotSupportedError):
                raise NeedsConstants from None
            if found != wanted:
                raise NeedsConstants
        return rewritten

    def _batch(self, chunk: Chunk) -> pa.RecordBatch:
        statement = self._statement
        statement.check_cancelled()
        dispatch.check_parameters([statement.sql], chunk.columns if chunk.names is None else None)
        given = chunk.columns if chunk.names is None else dict(zip(chunk.names, chunk.columns, strict=True))
        values = replace(statement, parameters=given).values(frozenset(self._names)) or {}
        columns, codes = {NUMBER: pa.array(range(self.size, self.size + chunk.size), pa.int64())}, {}
        for at, name in enumerate(self._names):
            codes[name], texts = self._spelled(values[name])
            columns[f"cutline_type{at}"] = pa.array(codes[name], pa.int32())
            columns[f"cutline_text{at}"] = pa.array(texts, pa.string())
        for names, variants in self._variants.items():
            variants.update(zip(*(codes[name] for name in names), strict=True))
        self.size += chunk.size
        return pa.record_batch(columns)

    def _spelled(self, values: Sequence[Any]) -> tuple[list[int], list[str | None]]:
        """DuckDB is asked for the type of one value of each class, and about every value that has no class."""
        classes = list(map(_class, values))
        for key, sample in dict(zip(classes, values, strict=True)).items():
            if key and key not in self._classes:
                [(self._classes[key], _)] = self._asked([sample])
        others = [value for key, value in zip(classes, values, strict=True) if not key]
        starts = range(0, len(others), _ASKED_AT_ONCE)
        asked = (pair for start in starts for pair in self._asked(others[start : start + _ASKED_AT_ONCE]))
        pairs = [
            (self._classes[key], _SPELLINGS[type(value)](value)) if key else next(asked)
            for key, value in zip(classes, values, strict=True)
        ]
        return [code for code, _ in pairs], [text for _, text in pairs]

    def _asked(self, values: list[Any]) -> list[tuple[int, str | None]]:
        items = ", ".join(f"system.main.typeof(${at}), CAST(${at} AS VARCHAR)" for at in range(1, len(values) + 1))
        [row] = self._statement.session.cursor.execute(f"SELECT {items}", values).fetchall()
        codes = [self._codes.setdefault(type_, len(self._codes)) for type_ in row[::2]]
        self._samples.update(zip(codes, values, strict=True))
        return list(zip(codes, row[1::2], strict=True))


def _class(value: Any) -> object:
    """Values of one class have one type in DuckDB."""
    kind = type(value)
    if kind is int:
        return kind, value < 0, max(31, value.bit_length() if value >= 0 else (~value).bit_length())
    if kind is Decimal:
        _, digits, exponent = value.as_tuple()
        return (kind, len(digits), exponent) if value.is_finite() else None
    if kind is datetime:
        return kind, value.tzinfo is None
    return kind if kind in _SPELLINGS else None
