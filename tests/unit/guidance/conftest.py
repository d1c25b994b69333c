import pytest

from tests.support.guided import Guided


@pytest.fixture
def story():
    return Guided()
