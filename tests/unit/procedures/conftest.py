import pytest

from tests.support.talk import Talk


@pytest.fixture
def talk():
    return Talk()
