"""Guidance through the real server: over HTTP, in the client, and as a model's tool."""

import pytest

from habitus.client import Habitus
from tests.support.invoices import AGENT, ASK, LARGE, PAY, READ, SMALL, first, teach_live
from tests.support.mcp_client import connect


@pytest.fixture(scope="module")
def taught(shared_deployment):
    with shared_deployment.as_new_tenant() as live:
        teach_live(live)
        yield live


def test_a_checkout_over_http_goes_by_its_workflow_and_its_attributes(taught):
    def check_out(**body):
        return taught.http.post("/v1/uows/u/checkout", json={"user_id": "gus", **body})

    view = check_out(role_id="buyer", agent_id=AGENT, attributes=LARGE, limit=0).json()
    assert view["next"][0]["step"] == READ
    assert [one["then"] for one in view["guidance"]] == [{"step": ASK}]
    taught.started(READ, user_id="gus", uow_id="u")
    assert check_out(guidance_only=True).json()["next"][0]["step"] == ASK
    for body, field in ({}, "role_id"), ({"role_id": "r", "attributes": {"a": []}}, "attributes.a"):
        refused = check_out(**body)
        assert refused.status_code == 422 and refused.json()["detail"].startswith(field)


def test_the_client_is_told_what_follows_each_of_its_steps(taught):
    url = taught.deployment.api_url
    with Habitus("ada", api_url=url, tenant=taught.tenant, deadline_seconds=30) as habitus:
        for number, (case, expected) in enumerate([(LARGE, [ASK]), (SMALL, [])] * 2):
            with habitus.run(f"orders/{number}", agent_id=AGENT, attributes=case) as run:
                for name in (READ, *expected, PAY):
                    assert first(run.guidance()) == name
                    habitus.step(*name.split("_"))(lambda: None)()
        assert habitus.health().refused == 0


@pytest.mark.parametrize("role", [{}, {"role": "buyer"}])
async def test_a_model_asks_again_within_its_task(taught, role):
    async with connect(taught, seat={"user": "ada", "agent": AGENT, **role}) as model:
        begun = await model("check_out_memory", attributes=LARGE)
        assert begun["next"][0]["step"] == READ
        assert [one["then"] for one in begun["guidance"]] == [{"step": ASK}]
        task = {"task_id": begun["task_id"]}
        await model("decide", **task, step_id=READ)
        assert (await model("check_out_memory", **task, limit=0))["next"][0]["step"] == ASK
        later = await model("check_out_memory", **task, attributes=SMALL)
        assert later["next"][0]["step"] == PAY
        assert "attributes.a" in await model.refused("check_out_memory", attributes={"a": {}})
