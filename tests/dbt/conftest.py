"""These tests need dbt, and so a venv of their own: `make test-dbt`."""

import os

import pytest

os.environ |= {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}

from dbt.tests.fixtures.project import *  # noqa: F403


@pytest.fixture(scope="class")
def dbt_profile_target(cluster):
    return {"type": "cutline", "address": cluster.address, "token": cluster.token, "threads": 4}


@pytest.fixture(scope="class")
def profile_user():
    return None


@pytest.fixture(scope="class")
def logs_dir(tmp_path_factory):
    """dbt's own is in the checkout."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBT_LOG_PATH", folder := str(tmp_path_factory.mktemp("logs")))
        yield folder
