import pytest

from tests.faults import scenes


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """The file that the fault tests query, and the right answer."""
    return scenes.write_table(tmp_path_factory.mktemp("faults"))
