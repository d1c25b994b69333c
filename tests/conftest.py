"""Fixtures with real services. `live` is shared by a whole run; `deployment` is a test's own."""

import logging

import pytest
from hypothesis import HealthCheck, settings

from habitus.cli.collector import tune_gc
from tests.support.deployment import Deployment
from tests.support.embedded import FileDeployment
from tests.support.keys import make_key
from tests.support.receiver import receiving
from tests.support.services import running_services

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
tune_gc()


@pytest.fixture(autouse=True)
def _logging_is_on():
    """A command that ran in this process has switched it off."""
    logging.disable(logging.NOTSET)


@pytest.fixture(scope="session")
def services():
    with running_services() as running:
        yield running


@pytest.fixture(scope="session")
def shared_deployment(services, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("live")) as deployment:
        deployment.start_api()
        deployment.start_worker()
        yield deployment


@pytest.fixture
def live(shared_deployment):
    """A worker and the API, with the clock off, and a tenant that is this test's alone."""
    with shared_deployment.as_new_tenant() as tenant:
        yield tenant


@pytest.fixture
def deployment(services, tmp_path):
    """Empty topics and an empty database, with no process running yet."""
    with Deployment(services, tmp_path) as own:
        yield own


@pytest.fixture(scope="session")
def locked_file(tmp_path_factory):
    """Its server asks for keys."""
    with FileDeployment(tmp_path_factory.mktemp("locked")) as deployment:
        make_key(deployment, "default", "admin")
        deployment.start_api()
        yield deployment


@pytest.fixture
def receiver():
    """Of the webhook. It takes all that is rightly signed."""
    with receiving() as server:
        yield server
