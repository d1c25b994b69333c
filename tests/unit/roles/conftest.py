import pytest

from tests.support.memory_story import MemoryStory


@pytest.fixture
def story():
    return MemoryStory()
