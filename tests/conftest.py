from pathlib import Path

import pytest

import cutline
from tests.oracle import Twins


def pytest_addoption(parser):
    parser.addoption("--queries", type=Path, help="folder that holds the tpch/ and tpcds/ queries")
    parser.addoption("--fuzz-cases", type=int, default=150, help="how many queries each generator makes")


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
