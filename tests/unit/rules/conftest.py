import pytest

from tests.support.story import Story


@pytest.fixture
def story():
    return Story()
