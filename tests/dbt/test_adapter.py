"""What the basic suite leaves out. Each class builds its models twice, and `--vars` makes the second build differ."""

import datetime
import signal
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
from dbt.tests.util import run_dbt

from tests.client.command import CUTLINE, PATIENCE, eventually


def model(config, first, second):
    return f"{{{{ config({config}) }}}} {{% if var('again', false) %}} {second} {{% else %}} {first} {{% endif %}}"


def incremental(config, second):
    return model(f"materialized='incremental', {config}", "from (values (1, 'a'), (2, 'b')) t(id, v)", second)


def build_twice(*, second_passes):
    build = ["build", "--event-time-end", "2026-01-03", "--event-time-start"]
    run_dbt([*build, "2026-01-01"])
    results = run_dbt([*build, "2026-01-02", "--vars", "again: true"], expect_pass=second_passes)
    return {each.node.name: each for each in results}


@pytest.fixture
def rows(project, db):
    db.sql(f"USE {project.test_schema}")
    return lambda name: db.sql(f"FROM {name} ORDER BY ALL").fetchall()


FUNCTIONS = """
select
    {{ dbt.dateadd('month', 1, "'2026-01-31'") }}::date::varchar as a_month_on,
    {{ dbt.datediff(dbt.date(2026, 1, 3), dbt.date(2026, 1, 4), 'week') }} as saturday_to_sunday,
    {{ dbt.datediff(dbt.date(2026, 1, 4), dbt.date(2026, 1, 10), 'week') }} as sunday_to_saturday,
    {{ dbt.safe_cast("'x'", 'integer') }} as no_number,
    {{ dbt.listagg('v', "'-'", 'order by v desc', 2) }} as last_two
from (values ('a'), ('b'), (null), ('c')) t(v)
"""


class TestSecondBuilds:
    @pytest.fixture(scope="class")
    def models(self):
        changed = "from (values (2, 'B'), (3, 'C')) t(id, v)"
        wider = """select 5000000000 as id, [1.5] as "new ""one\"\"\""""
        return {
            "appended.sql": incremental("unique_key='id', incremental_strategy='append'", changed),
            "replaced.sql": incremental("unique_key=['id'], incremental_strategy='delete+insert'", changed),
            "merged.sql": incremental("unique_key='id', incremental_strategy='merge', keep_history=true", changed),
            "by_default.sql": incremental("unique_key='id', partitioned_by=['v'], sorted_by='id desc'", changed),
            "ignoring.sql": incremental("", "select 'x' as more, 'c' as v, 3 as id"),
            "widened.sql": incremental("on_schema_change='append_new_columns'", "select 3 as id, 1.25 as more"),
            "synced.sql": incremental("on_schema_change='sync_all_columns'", wider),
            "functions.sql": FUNCTIONS,
            "events.sql": model(
                "event_time='ts'",
                "from (values (date '2026-01-01', 'a'), (date '2026-01-02', 'b')) t(ts, v)",
                "from (values (date '2026-01-01', 'A'), (date '2026-01-02', 'B')) t(ts, v)",
            ),
            "batched.sql": "{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='ts', "
            "batch_size='day', begin='2026-01-01') }} from {{ ref('events') }}",
            "was_view.sql": model("materialized='table' if var('again', false) else 'view'", "select 1", "select 2"),
            "was_table.sql": model("materialized='view' if var('again', false) else 'table'", "select 1", "select 2"),
            "hooked.sql": model(
                """alias='Odd "name"', materialized='table', post_hook=[
                    after_commit('insert into {{ this }} values (9)'), 'update {{ this }} set n = n * 10']""",
                "select 1 as n",
                "select 2 as n",
            ),
        }

    @pytest.fixture(scope="class")
    def seeds(self):
        return {
            "kinds.csv": "small,big,part,code,day,zoned,text\n"
            '1,9007199254740993,0.5,007,2026-01-02,2026-01-02T03:00:00+02:00,"it\'s ? %s"\n,,,,,,\n',
            "nothing.csv": "a,b\n",
        }

    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"seeds": {"test": {"kinds": {"+column_types": {"code": "varchar"}}}}}

    def test_each_leaves_the_right_rows(self, rows, db):
        results = build_twice(second_passes=True)
        assert rows("appended") == [(1, "a"), (2, "B"), (2, "b"), (3, "C")]
        assert rows("replaced") == rows("merged") == rows("by_default") == [(1, "a"), (2, "B"), (3, "C")]
        assert results["merged"].adapter_response["rows_affected"] == 2
        assert rows("merged AT (VERSION => 0)") == [(1, "a"), (2, "b")]
        assert rows("(SELECT day(ts), v FROM batched)") == [(1, "a"), (2, "B")]
        assert rows("functions") == [("2026-02-28", 1, 0, None, "c-b")]
        assert rows("ignoring") == [(1, "a"), (2, "b"), (3, "c")]
        assert rows("widened") == [(1, "a", None), (2, "b", None), (3, None, Decimal("1.25"))]
        assert rows("synced") == [(1, None), (2, None), (5000000000, [Decimal("1.5")])]
        assert rows("was_view") == rows("was_table") == [(2,)]
        kinds = "SELECT table_name, table_type FROM information_schema.tables WHERE table_name LIKE 'was%'"
        assert rows(f"({kinds})") == [("was_table", "VIEW"), ("was_view", "BASE TABLE")]
        assert rows('"odd ""name"""') == [(9,), (20,)]
        moment = datetime.datetime(2026, 1, 2, 1, tzinfo=datetime.UTC)
        assert rows("kinds") == [(1, 2**53 + 1, 0.5, "007", moment.date(), moment, "it's ? %s"), (None,) * 7]
        assert rows("nothing") == []


CONTRACT = """
models:
  - name: promised
    config: {contract: {enforced: true}}
    columns:
      - {name: id, data_type: integer, constraints: [{type: primary_key}]}
"""


class TestFailedBuilds:
    @pytest.fixture(scope="class")
    def models(self):
        first, failing = "from (values (1, 'a'), (2, 'b')) t(id, v)", "select error('on purpose') as id"
        return {
            "rebuilt.sql": model("materialized='table'", first, failing),
            "was_view.sql": model("materialized='table' if var('again', false) else 'view'", first, failing),
            "strict.sql": incremental("on_schema_change='fail'", "select 3 as id"),
            "half_done.sql": model(
                "materialized='incremental', unique_key='id'", "select 1 as id, 1 as n", "select 1 as id, 'x' as n"
            ),
            "promised.sql": model("materialized='table'", "select 1 as id", "from (values (2), (2)) t(id)"),
            "models.yml": CONTRACT,
        }

    @pytest.fixture(scope="class")
    def seeds(self):
        return {"typed.csv": "n\n1\n", "typed.yml": SEED_TYPE}

    def test_each_names_its_cause_and_leaves_the_old_rows(self, rows):
        results = build_twice(second_passes=False)
        causes = {
            "rebuilt": "on purpose",
            "was_view": "on purpose",
            "strict": "out of sync",
            "half_done": "Conversion Error",
            "promised": "Constraint Error",
            "typed": "Conversion Error",
        }
        assert {name: cause for name, cause in causes.items() if cause in results[name].message} == causes
        assert rows("rebuilt") == rows("was_view") == rows("strict") == [(1, "a"), (2, "b")]
        assert rows("half_done") == [(1, 1)]
        assert rows("promised") == rows("typed") == [(1,)]

    def test_a_missing_relation_has_no_columns_but_a_broken_one_is_an_error(self, project, rows, db):
        db.sql("CREATE TABLE gone (n INTEGER); CREATE VIEW broken AS FROM gone; DROP TABLE gone")
        adapter = project.adapter

        def columns(name):
            return adapter.get_columns_in_relation(adapter.Relation.create("memory", project.test_schema, name))

        with adapter.connection_named("test"):
            assert columns("gone") == []
            with pytest.raises(Exception, match="gone"):
                columns("broken")


SEED_TYPE = """
seeds:
  - name: typed
    config: {column_types: {n: "{{ 'date' if var('again', false) else 'integer' }}"}}
"""


class TestInterrupt:
    @pytest.fixture(scope="class")
    def models(self):
        return {
            "endless.sql": "{{ config(materialized='table') }} select max(hash(range)) as h from range(1e15::bigint)"
        }

    def test_ctrl_c_cancels_the_job(self, project, db):
        def running():
            return [job for job in db.jobs() if job["state"] == "running" and "endless" in job["sql"]]

        with subprocess.Popen(
            [Path(CUTLINE).with_name("dbt"), "run"],
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A run in the background ignores it.
        ) as process:
            try:
                eventually(running)
                process.send_signal(signal.SIGINT)
                assert "CANCEL query model.test.endless" in process.communicate(timeout=PATIENCE)[0]
            finally:
                process.kill()
        eventually(lambda: not running())
