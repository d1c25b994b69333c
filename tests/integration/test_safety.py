"""What is not repeated, through `/v1/decide` and MCP, with the real stream and Redis."""

import json

import pytest

from tests.support.clients import rule, run_python
from tests.support.deployment import eventually
from tests.support.mcp_client import connect
from tests.support.released import run_released

PAYING = """
import json
from habitus.client import Habitus

class Failed(Exception):
    def __init__(self, status_code):
        self.status_code = status_code

habitus, calls = Habitus("ada", ask=lambda question: "approve"), {"balance": 0, "pay": 0}

@habitus.step("bank")
def balance():
    calls["balance"] += 1
    raise Failed(503)

@habitus.step("bank", approval=True)
def pay():
    calls["pay"] += 1
    raise Failed(429 if calls["pay"] == 1 else 503)

for step in (balance, pay):
    try:
        step()
    except Failed:
        pass
print(json.dumps(calls))
"""


def save_retry(live):
    params = {"max_attempts": 4, "backoff_ms": 1}
    live.send("rule-saved", rule=rule("auto_retry", "bank_*", "retry", params))


@pytest.mark.parametrize("client", ["this one", "version 1"])
def test_an_approved_payment_is_retried_after_a_429_but_not_after_a_503(live, tmp_path, client):
    save_retry(live)
    where = {"HABITUS_API_URL": live.deployment.api_url, "HABITUS_TENANT": live.tenant}
    where["HABITUS_DEADLINE_SECONDS"] = "30"
    if client == "version 1":
        done = run_released(tmp_path, "-c", PAYING, **where)
    else:
        done = run_python("-c", PAYING, **where)
    assert json.loads(done.stdout) == {"balance": 5, "pay": 2}


def test_an_engine_gives_a_slot_back_over_http(live):
    live.send("rule-saved", rule=rule("parallel_limit", "*", "limit", {"max_parallel": 1}))
    first, second = live.started("a"), live.started("b")
    gone = first.event | {"id": "gone", "type": "step-abandoned"}
    assert live.http.post("/v1/events", json=gone).status_code == 202
    about = {"uow_id": second.event["uow_id"], "event_id": second.id, "wait": 5}
    released = eventually(lambda: live.http.get("/v1/users/ada/commands", params=about).content)
    assert json.loads(released)["verdict"] == "proceed"


async def test_a_model_is_not_told_to_repeat_a_write_or_to_wait_for_a_spent_quota(live):
    save_retry(live)
    async with connect(live) as model:
        step = {"task_id": await model.new_task(), "plugin": "bank", "action": "pay"}

        async def verdict(step_id, error, **marks):
            await model("decide", **step, step_id=step_id, **marks)
            return (await model("report_step", **step, step_id=step_id, error=error))["verdict"]

        assert [
            await verdict("a", {"code": "503"}, effect="write"),
            await verdict("b", {"code": "CONNECTION", "not_started": True}, effect="write"),
            await verdict("c", {"code": "503"}, effect="read"),
            await verdict("d", {"code": "429", "permanent": True}),
        ] == ["fail", "retry", "retry", "fail"]


async def test_a_model_can_report_the_step_that_its_twin_waits_for(live):
    live.send("rule-saved", rule=rule("parallel_limit", "*", "limit", {"max_parallel": 1}))
    async with connect(live) as model:
        task = {"task_id": await model.new_task()}
        _, twin = [await model("decide", **task, step_id="look") for _ in range(2)]
        await model("report_step", **task, step_id="look")
        assert (await model("await_verdict", **task, ticket=twin["ticket"]))["verdict"] == "proceed"
