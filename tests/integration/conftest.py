import pytest

from habitus.cli import main
from habitus.testing import LocalHabitus


@pytest.fixture
def command(monkeypatch, capfd):
    """Runs `habitus` in this process, which spares its imports. Returns all that it printed."""

    def run_on(deployment, *arguments, status=0):
        with monkeypatch.context() as patch:
            for name, value in deployment.environment().items():
                patch.setenv(name, value)
            assert main.run(list(arguments)) == status
        return capfd.readouterr()

    return run_on


@pytest.fixture
def habitus():
    with LocalHabitus() as local:
        yield local


@pytest.fixture(params=["sync", "async"])
def kind(request):
    """How an engine is called."""
    return request.param
