"""An expression that is lifted from DuckDB's plan and printed again means what it meant."""

from contextlib import suppress

import duckdb
import pytest

from cutline_common.sql.expressions import Function, call, compare, ref, string, template
from cutline_common.sql.types import SqlType
from cutline_scheduler.planner.bind.export import DISABLED_OPTIMIZERS, Unsupported, export
from cutline_scheduler.planner.bind.lift.expressions import ExpressionLifter
from cutline_scheduler.planner.bind.lift.stable import NeedsMoment

ROW = "SELECT 3::BIGINT AS x, {'a': 1, 'c1_': 'k'} AS s, 'ab' AS v, [1, 2, 3] AS l"
SYNTAX = [
    *("l[2:]", "l[:1]", "l[1:3:2]", "l[:-:2]", "v[2:]", "s.a", "s.c1_", "[y.a FOR y IN [s]]", "x NOT IN (1, s.a)"),
    *("v SIMILAR TO 'a.'", "v LIKE 'a' ESCAPE '!'", "-x", "- (-5) + x", "ARRAY[x, 1]", "nullif(x, 1)", "TRY(v::INT)"),
    *("v COLLATE nocase = 'AB'", "list_transform(l, lambda c1_, i: c1_ + i + x)", "{'a''b': v}", "x BETWEEN s.a AND 3"),
    *("v || chr(0) || '{}'", "coalesce(s.a, x)", "'1011'::BIT || x", "TRY_CAST(v AS ENUM('ab', 'b''c'))"),
]


@pytest.fixture(scope="module")
def duck(tmp_path_factory):
    config = {"disabled_optimizers": DISABLED_OPTIMIZERS, "autoload_known_extensions": False, "threads": 1}
    with duckdb.connect(config=config) as connection:
        path = tmp_path_factory.mktemp("row") / "row.parquet"
        connection.execute(f"COPY ({ROW}) TO '{path}'; CREATE VIEW t AS FROM '{path}'")
        yield connection


def lifted(duck, sql):
    exported = export(duck, f"SELECT {sql}, * FROM t", None)
    scope = {f"r0.column{at}": f"c{at}_" for at in range(4)}
    return ExpressionLifter(exported, None, {}).lift(exported.tree["select_list"][0], scope)


def value(duck, sql, source="t"):
    return duck.execute(f"SELECT z::VARCHAR, typeof(z) FROM (SELECT {sql} AS z FROM {source})").fetchall()


def assert_round_trip(duck, sql):
    assert value(duck, lifted(duck, sql), "t AS t(c0_, c1_, c2_, c3_)") == value(duck, sql), sql


@pytest.mark.parametrize("sql", SYNTAX)
def test_syntax(duck, sql):
    assert_round_trip(duck, sql)


def test_the_example_of_every_function(duck):
    listing = "SELECT DISTINCT unnest(examples) FROM duckdb_functions() WHERE stability = 'CONSISTENT'"
    checked = 0
    for (example,) in duck.execute(f"{listing} AND function_type = 'scalar'").fetchall():
        sql = f"[{example} FOR y IN [x]]"  # DuckDB folds nothing inside a lambda.
        try:
            value(duck, sql)
            export(duck, f"SELECT {sql} FROM t", None)
        except (duckdb.Error, Unsupported):
            continue
        with suppress(NeedsMoment):
            assert_round_trip(duck, sql)
            checked += 1
    assert checked > 300


def test_columns_and_volatility_come_from_the_tree(duck):
    assert lifted(duck, "v || 'c0_ random()'").columns == {"c2_"}
    assert not lifted(duck, "v || 'c0_ random()'").volatile
    assert lifted(duck, "[random() + y FOR y IN l]").volatile


def test_substitution_leaves_text_alone():
    expr = compare(template("[{}]", ref("a")), "=", Function((string("a"),), "struct_pack", ("a",)))
    assert expr.substitute({"a": call("f", ref("b"))}).sql == """(["f"(b)] = "struct_pack"("a" := 'a'))"""


def test_every_type_is_the_same_from_its_name_as_from_duckdb(duck):
    for type_ in map(SqlType.of, duck.sql("SELECT *, '1'::JSON FROM test_all_types()").types):
        assert vars(SqlType.parse(type_.sql)).items() >= vars(type_).items()
    nested = SqlType.parse('STRUCT("UUID" INTEGER, b MAP(INTERVAL, UUID[2]))')
    assert nested.exchanged == SqlType.parse('STRUCT("UUID" INTEGER, b MAP(VARCHAR, BLOB[2]))')
    assert nested.spelled == SqlType.parse('STRUCT("UUID" INTEGER, b MAP(VARCHAR, VARCHAR[2]))')
