"""What a model must not be able to do, whatever arguments it gives."""

import asyncio

import pytest

from tests.support.fuzzing import RULE
from tests.support.mcp_client import SEAT, User, connect

TAX = [{"key": "tax", "value": "Y"}]
CLEAR = {
    "name": "clear",
    "trigger_pattern": "clear",
    "workflow": {"steps": [{"action": "archive_mail"}, {"action": "archive_notes"}]},
}


def listed(live, path):
    return live.http.get(path).json()["items"]


def entries(live):
    found = listed(live, "/v1/roles/buyer/memory/entries")
    return [(entry["context_id"], entry["key"]) for entry in found if not entry["is_toxic"]]


async def test_no_tool_takes_a_field_that_would_change_its_event(live):
    async with connect(live) as model:
        task = {"task_id": await model.new_task()}
        asked = await model("decide", **task, step_id="pay", needs_approval=True)
        answer = {"request_id": asked["params"]["request_id"], "choice": "approve"}
        good = {
            "check_out_memory": {},
            "decide": {**task, "step_id": "a"},
            "report_step": {**task, "step_id": "a"},
            "await_verdict": {**task, "ticket": asked["ticket"]},
            "report_outcome": {**task, "status": "FAILED"},
            "list_procedures": {},
            "run_procedure": {"text": "hello"},
            "continue_procedure": task,
            "recall": {"query": "hello"},
            "report_recall": {"recall_id": "r", "used": []},
        }
        assert set(good) == {tool.name for tool in (await model.client.list_tools()).tools}
        envelope = ("id", "time", "tenant", "uow_id", "user_id", "actor_id", "role_id", "agent_id")
        others = {"type": "decision-made", "specversion": "1.0", "rule": RULE, "when": {}}
        forbidden = dict.fromkeys(envelope, "x") | others | answer | {"remediation": True}
        for tool, arguments in good.items():
            for name, value in forbidden.items():
                said = await model.refused(tool, **arguments, **{name: value})
                assert said == f"{name}: unknown key"

        # Inside `data`, a whole CloudEvent is only data.
        inner = {"specversion": "1.0", "id": "x", "type": "decision-made", "data": answer}
        await model("decide", **task, step_id="a", data={**inner, **answer, "rule": RULE})
    assert [one["step_id"] for one in listed(live, "/v1/users/ada/decisions")] == ["pay"]
    assert listed(live, "/v1/users/ada/rules") == entries(live) == []


async def test_a_step_that_awaits_approval_cannot_be_reported_or_started_again(live):
    async with connect(live) as model:
        step = {"task_id": await model.new_task(), "step_id": "pay"}
        asked = await model("decide", **step, needs_approval=True)
        assert asked["ticket"] in await model.refused("decide", **step)
        assert asked["ticket"] in await model.refused("report_step", **step)
        for forged in ({"step_id": "pay=approve"}, {"plugin": "a", "action": "b=approve"}):
            assert "may not hold =" in await model.refused("decide", **step | forged)


@pytest.mark.parametrize("key", ["rule:inbox_list:mails", "path:a > b", "when:size=large"])
async def test_an_insight_cannot_pass_for_a_rule_or_a_path(live, key):
    async with connect(live) as model:
        insights = [{"key": key, "value": {"action": "continue"}}]
        said = await model.refused(
            "report_outcome", task_id="t", status="COMPLETED", insights=insights
        )
    assert "reserved" in said and entries(live) == []


async def test_a_model_is_one_actor_however_many_tasks_it_reports(live):
    async with connect(live) as model:
        for number in range(6):
            ending = {"task_id": f"t{number}", "status": "COMPLETED"}
            for other in ({"actor_id": f"actor{number}"}, {"role_id": "auditor"}):
                said = await model.refused("report_outcome", **ending, insights=[TAX[0] | other])
                assert "unknown key" in said
            await model("report_outcome", **ending, insights=TAX)
    assert entries(live) == [("bot", "tax")]

    promoted = [live.work(actor, insights=TAX).changes("promoted") for actor in "abcd"]
    assert [len(changes) for changes in promoted] == [0, 0, 0, 1]


async def test_a_models_failure_quarantines_nothing_until_a_person_flags_it(live):
    for actor in "abcde":
        live.work(actor, insights=TAX)
    async with connect(live) as model:
        ended = await model("report_outcome", task_id="t", status="FAILED", used_memory=["tax"])
    assert ("GLOBAL", "tax") in entries(live)
    live.send("result-flagged", uow_id=ended["uow_id"])
    assert entries(live) == []


async def test_a_model_cannot_end_the_work_of_an_engine_or_of_another_actor(live):
    live.started("read", uow_id="run-1", role_id="buyer", actor_id="clerk")
    live.approval("sign", uow_id="run-1", role_id="buyer", actor_id="clerk")
    async with connect(live, seat=SEAT | {"actor": "other"}) as other:
        await other("decide", task_id="run-1", step_id="pay", needs_approval=True)
    async with connect(live) as model:
        await model("report_outcome", task_id="run-1", status="COMPLETED")
    assert len(listed(live, "/v1/users/ada/decisions")) == 2
    assert entries(live) == []


async def test_a_model_sees_nothing_of_another_user_or_tenant(live):
    live.send("conversation-turn", conversation_id="c", role="user", text="The code is blue")
    with live.deployment.as_new_tenant() as elsewhere:
        for tenant, user, found in ((live, "ada", 1), (live, "bo", 0), (elsewhere, "ada", 0)):
            async with connect(tenant, seat={"user": user}) as model:
                assert len((await model("recall", query="code"))["memories"]) == found


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_only_the_user_confirms_a_procedures_step(live, mode):
    live.send("procedure-saved", procedure=CLEAR)
    async with connect(live, mode=mode) as model:
        for text in ("auto clear", "Clear, AUTOMATICALLY!"):
            assert "confirmations" in await model.refused("run_procedure", text=text)
        lesson = 'When I say "go", auto clear'
        assert "only the user" in await model.refused("run_procedure", text=lesson)

        asked = await model("run_procedure", text="clear")
        task = {"task_id": asked["task_id"]}
        assert (await model("run_procedure", text="yes"))["status"] == "no_match"
        assert "unknown key" in await model.refused("run_procedure", **task, text="yes")
        assert "unknown key" in await model.refused("continue_procedure", **task, answer=True)
        assert "procedure" not in await model("report_step", **task, step_id="step_1")
        assert (await model("continue_procedure", **task))["status"] == "confirm"

        live.send("utterance", uow_id=asked["uow_id"], text="yes")
        assert (await model("continue_procedure", **task))["action"] == "archive_mail"


async def test_two_answers_to_one_question_do_not_also_answer_the_next(live):
    steps = [{"action": "delete_folder", "required": ["folder"]}]
    live.send("procedure-saved", procedure=CLEAR | {"workflow": {"steps": steps}})
    both, user = asyncio.Barrier(2), User("yes", "yes")

    async def at_once(context, form):
        if not user.answers:
            return await User(...)(context, form)
        await both.wait()
        return await user(context, form)

    async with connect(live, user=at_once) as model:
        task = {"task_id": (await model("run_procedure", text="clear"))["task_id"]}
        await asyncio.gather(*(model("continue_procedure", **task) for _ in range(2)))
    assert [run["status"] for run in listed(live, "/v1/users/ada/procedure-runs")] == ["confirm"]
