import pytest

from habitus.testing import LocalHabitus


@pytest.fixture
def habitus():
    with LocalHabitus("ada") as local:
        yield local
