import uuid

import pytest

from tests.support.deployment import Deployment
from tests.support.keys import caller, make_key


@pytest.fixture(scope="session")
def locked(services, tmp_path_factory):
    """A worker and a server that asks for keys, which would shut out the tests of `live`."""
    with Deployment(services, tmp_path_factory.mktemp("locked"), partitions=1) as deployment:
        make_key(deployment, "default", "admin")
        deployment.start_worker(wait=False)
        deployment.start_api(HABITUS_WRONG_KEY_RATE="100000")  # every route is shown wrong keys
        yield deployment


class Tenant:
    def __init__(self, deployment):
        self.deployment, self.url, self.name = deployment, deployment.api_url, uuid.uuid4().hex
        self.admin = self.caller("admin")

    def key(self, scope, user_id=None, **more):
        return make_key(self.deployment, self.name, scope, user_id, **more)

    def caller(self, scope, user_id=None, **more):
        return caller(self.url, self.key(scope, user_id, **more))

    def trail(self, *fields, **query):
        """Oldest first."""
        changes = self.admin.get("/v1/audit", params=query).json()["items"]
        return [tuple(change[field] for field in fields) for change in reversed(changes)]


@pytest.fixture
def acme(locked):
    return Tenant(locked)


@pytest.fixture
def rival(locked):
    return Tenant(locked)
