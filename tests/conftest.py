import os
from pathlib import Path

import pytest

import cutline
from tests.oracle import Twins

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption("--queries", type=Path, help="folder that holds the tpch/ and tpcds/ queries")
    parser.addoption("--lake-tables", type=Path, help="folder that holds public delta/ and iceberg/ test tables")
    parser.addoption("--etl", type=Path, help="a script of DuckDB's to run twice beside DuckDB")
    parser.addoption("--fuzz-cases", type=int, default=50, help="how many queries each generator makes")


@pytest.fixture(scope="session")
def cluster():
    """A scheduler and two executors, shared by every test that does them no harm."""
    with cutline.local(executors=2, slots=1) as db:
        yield db


@pytest.fixture
def db(cluster):
    """A fresh connection to the shared cluster."""
    with cutline.connect(cluster.address, token=cluster.token) as connection:
        yield connection


@pytest.fixture
def twins(db, tmp_path):
    with Twins(db, tmp_path) as pair:
        yield pair


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from tests.s3 import MISSING, S3Server, find_weed

    if not find_weed():
        pytest.skip(MISSING)
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def s3(s3_server):
    """The S3 server, which every cluster that is started meanwhile will use."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in s3_server.environment.items():
            patch.setenv(name, value)
        yield s3_server
