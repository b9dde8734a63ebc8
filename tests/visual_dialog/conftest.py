import pytest

from tests.visual_dialog import data


@pytest.fixture
def files():
    return data.preprocessed()


@pytest.fixture
def raw():
    return data.raw()
