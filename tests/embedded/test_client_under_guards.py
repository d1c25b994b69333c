"""Guards through the client on a file, and through MCP."""

from concurrent.futures import ThreadPoolExecutor

from habitus.client import Habitus, approved_by
from tests.support.clients import rule
from tests.support.deployment import eventually
from tests.support.gate import guard
from tests.support.mcp_client import User, connect

SCRIPT = """
import signal, sys
from habitus.client import Habitus

signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
Habitus("ada", database=sys.argv[1], tenant=sys.argv[2]).step("bank", "pay")(lambda: None)()
"""


def open_questions(live):
    return live.http.get("/v1/users/ada/decisions").json()["items"]


def approve(live, question, person):
    given = {"request_id": question["request_id"], "choice": "approve", "decided_by": person}
    live.send("decision-made", user_id="ada", **given)


def test_a_step_on_a_file_waits_for_the_answers_that_other_processes_give(live):
    live.send("rule-saved", user_id="admin", rule=guard(when=("amount", ">", 100), show=["to"]))
    where = {"database": live.deployment.path, "tenant": live.tenant, "send": "needed"}
    own = Habitus("ada", ask=lambda question: "approve", patience_seconds=60, **where)
    pay = own.step("bank", "pay", show=["note"])(lambda amount, to, note="": approved_by())
    with own, ThreadPoolExecutor() as pool:
        assert pay(5, "ACME") == ()
        paid = pool.submit(pay, 500, "ACME")
        (question,) = eventually(lambda: open_questions(live))
        assert question["shown"] == {"to": "ACME", "note": ""}
        approve(live, question, "bob")
        approve(live, question, "cy")
        assert paid.result() == ("bob", "cy")


def test_a_script_that_exits_on_sigterm_withdraws_its_question(live):
    live.send("rule-saved", user_id="admin", rule=guard())
    script = live.deployment.python(SCRIPT, live.deployment.path, live.tenant)
    eventually(lambda: open_questions(live))
    script.terminate()
    assert (script.wait(30), open_questions(live)) == (143, [])


async def test_a_model_cannot_answer_for_the_approvers_and_goes_on_after_them(live):
    live.send("rule-saved", user_id="admin", rule=guard())
    live.send("rule-saved", rule=rule("auto_retry", "bank_*", "retry", error_pattern="429"))
    async with connect(live, user=(user := User("yes"))) as model:
        task = {"task_id": await model.new_task()}
        step = {**task, "step_id": "pay", "plugin": "bank", "action": "pay"}
        start = {**step, "data": {"amount": 20, "note": "private"}, "show": ["amount"]}
        held = await model("decide", **start)
        (question,) = open_questions(live)
        assert (held["verdict"], question["shown"]) == ("wait", {"amount": 20})
        waiting = {**task, "ticket": held["ticket"], "seconds": 0}

        approve(live, question, "bob")
        assert "decided_by" in await model.refused("await_verdict", **waiting, decided_by="cy")
        assert "still waits" in await model.refused("decide", **start, needs_approval=True)
        assert "still waits" in await model.refused("report_step", **step)
        assert (await model("await_verdict", **waiting))["verdict"] == "wait" and not user.asked

        approve(live, question, "cy")
        verdict = await model("await_verdict", **waiting | {"seconds": 20})
        assert (verdict["verdict"], verdict["params"]["decided_by"]) == ("approve", ["bob", "cy"])
        assert (await model("report_step", **step, error={"code": "429"}))["verdict"] == "retry"
        assert (await model("decide", **start))["verdict"] == "approve"
        await model("report_step", **step)
        assert (await model("decide", **start))["verdict"] == "wait"
