import pytest

from tests.support.fleet import Fleet


@pytest.fixture
def story():
    return Fleet()
