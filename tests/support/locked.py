"""A server that asks for keys, for the tests of each adapter."""

import uuid
from contextlib import contextmanager

from habitus.client import Habitus
from habitus.memory.uows import UOWS
from tests.support.clients import rule
from tests.support.deployment import eventually
from tests.support.keys import caller, make_key

# Any adapter's test makes `bank_pay` an approval step, which is turned away once.
LIMITED = rule("auto_retry", "bank_*", "retry", {"backoff_ms": 1}, error_pattern="429")


class Locked:
    """A tenant of its own, with the rule `LIMITED` for its user `ada`."""

    def __init__(self, deployment):
        self.deployment, self.tenant = deployment, f"t{uuid.uuid4().hex[:10]}"
        self.key, self._admin = (make_key(deployment, self.tenant, s) for s in ("engine", "admin"))
        with self._as_admin() as http:
            http.post("/v1/users/ada/rules", json=LIMITED).raise_for_status()

    @contextmanager
    def client(self, *, is_wrong=False, **options):
        key = self.key[:-4] + "0000" if is_wrong else self.key
        where = {"api_url": self.deployment.api_url, "api_key": key, "deadline_seconds": 30}
        with Habitus("ada", **where, **options) as habitus:
            yield habitus
            assert habitus.flush() != is_wrong and not habitus.health().refused

    def check_it_heard(self):
        """Of one run, with one approval that the run's user gave, and nothing was refused."""
        assert eventually(lambda: [s for s in self.endings() if s]) == ["COMPLETED"]
        with self._as_admin() as http:
            (approval,) = http.get("/v1/approvals").json()["items"]
            (answer,) = approval["answers"]
            assert (approval["outcome"], answer["relayed_by"]) == ("approved", "engine")
            assert http.get("/v1/dead-letters").json()["items"] == []

    def endings(self):
        uows = self.deployment.read(lambda reader: reader.rows(UOWS, owner="ada"), self.tenant)
        return [uow.status for _, uow in uows]

    def _as_admin(self):
        return caller(self.deployment.api_url, self._admin)
