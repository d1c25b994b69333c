"""Copies of the rules, for callers with keys."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from habitus.client import Habitus
from tests.support.deployment import eventually
from tests.support.following import STOP, is_stopped
from tests.support.keys import caller


def save(tenant, user_id="ada"):
    assert tenant.admin.post(f"/v1/users/{user_id}/rules", json=STOP).is_success


@pytest.mark.parametrize("scope", [("engine",), ("user", "ada")], ids=str)
def test_a_client_follows_with_its_key_even_after_a_step_that_it_may_not_send(acme, scope):
    with Habitus("ada", api_url=acme.url, api_key=acme.key(*scope), deadline_seconds=30) as habitus:
        send = habitus.step("mail", "send")(lambda: "sent")
        send()
        with habitus.run(user_id="bo"):
            send()
        save(acme)
        eventually(lambda: habitus.connection.copies.find("ada", None)[0].rules, 10)
        assert is_stopped(send)


def test_a_key_that_is_revoked_while_it_waits_gets_no_copy(acme, command):
    key = acme.key("user", "ada")
    ada, wanted = caller(acme.url, key), {"user_id": "ada"}
    (copy,) = ada.post("/v1/rule-copies", json={"users": [wanted]}).json()["copies"]
    with ThreadPoolExecutor() as pool:
        body = {"users": [wanted | {"tag": copy["tag"]}], "wait": 30}
        polling = pool.submit(caller(acme.url, key).post, "/v1/rule-copies", json=body)
        command(acme.deployment, "keys", "revoke", key.split("_")[1])
        eventually(lambda: ada.get("/v1/users/ada/rules").status_code == 401)
        save(acme)
        assert polling.result().status_code == 401
