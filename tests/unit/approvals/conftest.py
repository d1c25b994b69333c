import pytest

from tests.support.guards import Guarded


@pytest.fixture
def story():
    return Guarded()
