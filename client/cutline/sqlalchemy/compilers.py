"""DuckDB's SQL, which is PostgreSQL's but for what is here."""

from typing import Any

from sqlalchemy import types
from sqlalchemy.dialects.postgresql import INTERVAL
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.sql import compiler

from cutline.typed import reserved_words
from cutline_common.sql.quoting import literal


class Interval(INTERVAL):
    @classmethod
    def adapt_emulated_to_native(cls, interval: Any, **kw: Any) -> "Interval":  # type: ignore[override]
        return cls()

    def literal_processor(self, dialect: Any) -> Any:
        return lambda span: f"INTERVAL '{span.days} days {span.seconds} seconds {span.microseconds} microseconds'"


class JSONPath(types.JSON.JSONPathType):
    """Bound as DuckDB's path, such as `$."a"[1]`."""

    def bind_processor(self, dialect: Any) -> Any:
        return _path

    def literal_processor(self, dialect: Any) -> Any:
        return lambda value: literal(_path(value))


class JSONIndex(JSONPath, types.JSON.JSONIndexType):
    pass


def _path(steps: Any) -> str:
    def spell(step: int | str) -> str:
        return f"[{step}]" if isinstance(step, int) else '."' + step.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "$" + "".join(map(spell, [steps] if isinstance(steps, int | str) else steps))


class StatementCompiler(PGCompiler):
    def visit_json_getitem_op_binary(self, binary: Any, operator: Any, _cast_applied: bool = False, **kw: Any) -> str:
        if isinstance(binary.type, types.JSON):
            return self._call("json_extract", binary, kw)
        return f"CAST({self._call('json_extract_string', binary, kw)} AS {binary.type.compile(self.dialect)})"

    visit_json_path_getitem_op_binary = visit_json_getitem_op_binary

    def visit_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        """DuckDB's `~` must match the whole text."""
        return self._call("regexp_matches", binary, kw, *filter(None, [binary.modifiers["flags"]]))

    def visit_not_regexp_match_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return f"NOT {self.visit_regexp_match_op_binary(binary, operator, **kw)}"

    def visit_bitwise_xor_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._call("xor", binary, kw)

    def visit_floordiv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        if isinstance(binary.left.type, types.Integer) and isinstance(binary.right.type, types.Integer):
            return self._call("divide", binary, kw)  # `/` would go by way of a DOUBLE.
        return super().visit_floordiv_binary(binary, operator, **kw)

    def _call(self, function: str, binary: Any, kw: dict[str, Any], *texts: str) -> str:
        arguments = [self.process(binary.left, **kw), self.process(binary.right, **kw), *map(literal, texts)]
        return f"{function}({', '.join(arguments)})"


class DDLCompiler(compiler.DDLCompiler):
    def visit_set_table_comment(self, create: Any, **kw: Any) -> str:
        kind = "VIEW" if getattr(create.element, "is_view", False) else "TABLE"
        return f"COMMENT ON {kind} {self.preparer.format_table(create.element)} IS {literal(create.element.comment)}"


class TypeCompiler(compiler.GenericTypeCompiler):
    def visit_spelled(self, type_: Any, **kw: Any) -> str:
        return type_.spelling

    def visit_float(self, type_: Any, **kw: Any) -> str:
        """A bare FLOAT has 32 bits, and would round Python's floats."""
        return "FLOAT" if (type_.precision or 53) <= 24 else "DOUBLE"

    def visit_TIMESTAMP(self, type_: Any, **kw: Any) -> str:
        return "TIMESTAMP WITH TIME ZONE" if type_.timezone else "TIMESTAMP"

    visit_DATETIME = visit_TIMESTAMP

    def visit_TIME(self, type_: Any, **kw: Any) -> str:
        return "TIME WITH TIME ZONE" if type_.timezone else "TIME"

    def visit_CLOB(self, type_: Any, **kw: Any) -> str:
        return "VARCHAR"

    def visit_INTERVAL(self, type_: Any, **kw: Any) -> str:
        return "INTERVAL"

    def visit_JSON(self, type_: Any, **kw: Any) -> str:
        return "JSON"

    def visit_ARRAY(self, type_: Any, **kw: Any) -> str:
        return self.process(type_.item_type, **kw) + "[]" * (type_.dimensions or 1)


class Preparer(compiler.IdentifierPreparer):
    reserved_words = reserved_words()

    def quote_schema(self, schema: str, *_: Any) -> str:
        """`lake.sales` is the namespace of an Iceberg catalog, unless it is a `quoted_name`."""
        if getattr(schema, "quote", None) is not None:
            return self.quote(schema)
        return ".".join(map(self.quote, schema.split(".", 1)))
