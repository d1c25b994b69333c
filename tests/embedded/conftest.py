"""The fixtures of the stack's tests, on a file."""

import os

import pytest

from habitus.drivers.embedded import writer
from habitus.storage.sqlite.file import SqliteFile
from tests.integration.conftest import command  # noqa: F401
from tests.support.embedded import FileDeployment, Written


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HABITUS_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def deployment(tmp_path):
    with FileDeployment(tmp_path) as own:
        yield own


@pytest.fixture(scope="session")
def served_file(tmp_path_factory):
    with FileDeployment(tmp_path_factory.mktemp("served")) as deployment:
        deployment.start_api()
        yield deployment


@pytest.fixture
def live(served_file):
    with served_file.as_new_tenant() as tenant:
        yield tenant


@pytest.fixture
def open_story(deployment):
    """Each call opens the file once more, as another process would, with the clock on."""
    files = []

    def opened(**changes):
        files.append(SqliteFile(deployment.path))
        settings = deployment.settings.model_copy(update={"clock_enabled": True, **changes})
        story = Written(writer.Writer(files[-1], settings))
        story.file = files[-1]
        return story

    yield opened
    for file in files:
        file.close()


@pytest.fixture
def clock(monkeypatch):
    """The wall clock of this process's writers. It stands still, but for what is added to `now`."""

    class Clock:
        now = writer.wall_clock()

    monkeypatch.setattr(writer, "wall_clock", lambda: Clock.now)
    return Clock
