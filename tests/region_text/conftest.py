import pytest

from tests.region_text import data


@pytest.fixture
def files():
    return data.good()


@pytest.fixture(scope="session")
def good(tmp_path_factory):
    """The one batch of the unchanged files."""
    return data.whole(data.build(tmp_path_factory.mktemp("good"), data.good()))
