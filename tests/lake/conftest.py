import pytest

from cutline.local_cluster.cluster import LocalCluster


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def nodes(data):
    """A cluster of the module's own, whose tables are in `data`."""
    with LocalCluster(2, memory="1GB", data=[data]) as cluster:
        yield cluster
