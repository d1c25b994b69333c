"""Programs written against the release, on its client and on today's, with today's server."""

import json

import pytest

from tests.support.clients import check_example_learns, rule, run_python
from tests.support.engines import temporal_server
from tests.support.gate import limit, rate

STEPS = """
import asyncio, json
from habitus.client import Answer, Habitus, Rejected, Stopped

habitus = Habitus("ada", send="needed")
seen = {}

@habitus.step("bank", approval=True, bound_by="amount")
def refund(amount):
    return "paid"

@habitus.step("inbox", expects_output=["mails"])
def fetch():
    return {"mails": []}

@habitus.step("forms", skipped="skipped")
async def survey():
    return "filled in"

small = {"field": "amount", "operator": "<=", "value": 50}
habitus.ask = lambda question: Answer("approve", remember=True, when=small)
seen["asked"] = refund(20)
habitus.ask = lambda question: "reject" if question.kind == "approval" else "stop"
seen["remembered"] = refund(30)
for name, call in {"large": lambda: refund(80), "empty": fetch}.items():
    try:
        with habitus.run(role_id="clerk"):
            call()
    except (Rejected, Stopped) as halt:
        seen[name] = type(halt).__name__
seen["ruled"] = asyncio.run(survey())
event = {"type": "step-started", "uow_id": "raw", "step": {"id": "anything"}}
seen["raw"] = habitus.decide(event).verdict
seen["health"] = habitus.flush(), *habitus.health()[:4]
print(json.dumps(seen))
"""
HELD = """
import json, time
from concurrent.futures import ThreadPoolExecutor
from habitus.client import Habitus

habitus, running, most, began = Habitus("ada", ask=lambda question: "approve"), [], [], []

def work():
    began.append(time.time())
    running.append(1), most.append(len(running)), time.sleep(0.1), running.pop()
    return "done"

send, pay = habitus.step("mail", "send")(work), habitus.step("mail", "pay", approval=True)(work)
first = time.time()
with ThreadPoolExecutor() as pool:
    results = list(pool.map(lambda step: step(), [send, send, pay]))
print(json.dumps([results, max(most), max(began) - first >= 1]))
"""
SUBSCRIBING = """
import asyncio, sys
from habitus.client.subscriber import Subscriber

async def main(tenant):
    async with Subscriber(tenant, tenant=tenant) as commands:
        for _ in range(3):
            command = await anext(commands)
            print(command.event_id, command.verdict)

asyncio.run(main(sys.argv[1]))
"""
TESTING = """
from datetime import timedelta
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.testing import LocalHabitus

with LocalHabitus("ada", policy=Policy(question_days=1)) as local:
    step = {"id": "sign", "type": "human_approval"}
    local.apply({"type": "step-started", "uow_id": "u", "step": step})
    print(len(local.questions()))
    local.advance(timedelta(days=2))
    print(local.verdicts(), local.questions(), local.rules(), len(local.events("tick")))
    try:
        local.save_rule({"rule_type": "auto_retry"})
    except Refusal as refusal:
        print(refusal.reason)
"""


@pytest.fixture(params=["its client", "today's client"])
def client(request, release):
    """The variables that choose it."""
    return release.variables if request.param == "its client" else {}


def test_its_plain_example_learns_to_recover(live, release, client):
    check_example_learns("plain_client", live, "plain-example", cwd=release.source, **client)


def test_its_langgraph_example_learns_on_todays_adapter(live, release):
    check_example_learns("langgraph_agent", live, "langgraph-example", cwd=release.source)


def test_its_temporal_example_learns_on_todays_adapter(live, release, tmp_path):
    with temporal_server(tmp_path) as address:
        there = {"cwd": release.source, "TEMPORAL_ADDRESS": address}
        check_example_learns("temporal_worker", live, "temporal-example", **there)


def test_its_kafka_example_is_answered(live, release):
    example = release.source / "examples/plain_kafka.py"
    assert run_python(example, **live.deployment.environment()).stdout.startswith("proceed - ")


def test_steps_are_approved_halted_and_skipped(live, client):
    live.send("rule-saved", rule=rule("conditional_skip", "forms_*", "skip"))
    where = {"HABITUS_API_URL": live.deployment.api_url, "HABITUS_TENANT": live.tenant}
    done = run_python("-P", "-c", STEPS, HABITUS_DEADLINE_SECONDS="30", **where, **client)
    assert json.loads(done.stdout) == {
        "asked": "paid",
        "remembered": "paid",
        "large": "Rejected",
        "empty": "Stopped",
        "ruled": "skipped",
        "raw": "proceed",
        "health": [True, False, 0, 0, 0],
    }


def test_steps_wait_for_a_shared_limit_and_a_shared_rate(live, client):
    live.send("rule-saved", rule=limit(enforced=True))
    live.send("rule-saved", rule=rate(seconds=0.5))
    where = {"HABITUS_API_URL": live.deployment.api_url, "HABITUS_TENANT": live.tenant}
    done = run_python("-P", "-c", HELD, HABITUS_DEADLINE_SECONDS="30", **where, **client)
    assert json.loads(done.stdout) == [["done"] * 3, 1, True]


def test_its_subscriber_reads_todays_commands(live, release):
    asked = live.approval("pay")
    live.answer(asked, "approve")
    failed = live.failed("crm.get", "500")
    done = release.run("-P", "-c", SUBSCRIBING, live.tenant, **live.deployment.environment())
    assert done.stdout.splitlines() == [
        f"{asked.id} ask",
        f"{asked.id} approve",
        f"{failed.id} fail",
    ]


def test_a_test_written_with_its_local_habitus_sees_the_same(release):
    then, now = (run("-P", "-c", TESTING).stdout for run in (release.run, run_python))
    assert then.startswith("1\n['ask', ") and now == then
