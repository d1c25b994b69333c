import pytest

from tests.support.recall_story import RecallStory


@pytest.fixture(autouse=True)
def jobs_in_this_process(monkeypatch):
    """A process for each test would take most of their time. The service tests use real ones."""

    async def at_once(function, *arguments):
        return function(*arguments)

    monkeypatch.setattr("habitus.service.nightly.jobs.run_in_subprocess", at_once)


@pytest.fixture
def story():
    return RecallStory()
