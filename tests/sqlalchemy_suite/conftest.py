"""Starts a cluster for SQLAlchemy's suite, whose pytest plugin takes over the whole run."""

import pytest

import cutline

pytest.register_assert_rewrite("sqlalchemy.testing.assertions")

from sqlalchemy.testing import provision  # noqa: E402
from sqlalchemy.testing.plugin import pytestplugin  # noqa: E402
from sqlalchemy.testing.plugin.pytestplugin import *  # noqa: E402, F403


def pytest_configure(config):
    db = cutline.local(executors=1, memory="1GB")
    config.add_cleanup(db.close)
    db.sql("CREATE SCHEMA test_schema; CREATE SCHEMA test_schema_2")
    # The suite's fixtures fill several tables at once, and a transaction writes only one.
    config.option.dburi = [f"cutline://:{db.token}@{db.address}?autocommit=true"]
    pytestplugin.pytest_configure(config)


@provision.temp_table_keyword_args.for_db("cutline")
def temporary(config, engine):
    return {"prefixes": ["TEMPORARY"]}


@provision.set_default_schema_on_connection.for_db("cutline")
def use(config, connection, schema):
    connection.cursor().execute(f"USE {schema}")


@provision.generate_driver_url.for_db("cutline")
def only_driver(url, driver, query):
    return url
